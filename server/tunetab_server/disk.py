"""Writing that survives a kill, and that two processes never do at once."""

import os
from pathlib import Path

from filelock import FileLock, Timeout

from tunetab.errors import TunetabError


def write_atomically(path: Path, data: bytes, *, draft: Path | None = None) -> None:
    """The draft's name is fixed, so that drafts left by killed runs do not pile up."""
    path.parent.mkdir(exist_ok=True)
    draft = draft or path.with_name(".draft")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def take_lock(path: Path, *, writing: Path, busy: str) -> FileLock:
    """Refuses with `busy` if another process has it. The system frees that of a killed one."""
    lock = FileLock(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout as error:
        raise TunetabError(busy) from error
    except OSError as error:
        raise TunetabError(f"{writing} cannot be written: {error.strerror}.") from error
    return lock
