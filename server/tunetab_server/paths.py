"""Paths as users type them."""

import os
from pathlib import Path


def expand_home(path: str | Path) -> Path:
    """As a shell does it: `~name` is an ordinary name unless there is such a user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
