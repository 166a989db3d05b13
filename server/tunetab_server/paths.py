"""Paths as users type them, and as other tools leave them in files."""

import os
from pathlib import Path
from typing import Any


def expand_home(path: str | Path) -> Path:
    """As a shell does it: `~name` is an ordinary name unless there is such a user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def without_paths(config: Any) -> Any:
    """Less the keys in which transformers notes where it found a model's files."""
    if not isinstance(config, dict):
        return config
    return {
        key: without_paths(value)
        for key, value in config.items()
        if not key.endswith(("name_or_path", "_file", "cache_dir"))
    }
