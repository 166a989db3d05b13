"""Paths as users type them, and as other tools leave them in files."""

import os
from pathlib import Path
from typing import Any

from tunetab.errors import TunetabError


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


def read_file(path: Path, *, what: str) -> bytes:
    try:
        return expand_home(path).read_bytes()
    except OSError as error:
        reason = "it is a folder" if path.is_dir() else error.strerror
        raise TunetabError(f"The {what} {path} cannot be read: {reason}.") from error
