"""New files that appear under their names only when whole, and never in place of others."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tunetab.errors import TunetabError
from tunetab_server.disk import take_lock

# A killed process leaves its draft, which the next one with the same destination clears.
_DRAFT_SUFFIX = ".tunetab-partial"


def refuse_existing(paths: Iterable[Path]) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise TunetabError(f"{path} already exists. Move it away, or choose another --out.")


def refuse_filled(folder: Path) -> None:
    if not folder.is_dir() or any(not x.name.endswith(_DRAFT_SUFFIX) for x in folder.iterdir()):
        refuse_existing([folder])


@contextmanager
def new_files(beside: Path, *, size: int) -> Iterator[Path]:
    """What is written into the given folder moves into the folder of `beside`."""
    with _draft(beside, size) as draft:
        yield draft
        _flush(draft)
        # Should it be killed in between, the largest is the one worth having.
        files = sorted(draft.iterdir(), key=lambda path: -path.stat().st_size)
        refuse_existing(beside.with_name(file.name) for file in files)
        for file in files:
            file.rename(beside.with_name(file.name))


@contextmanager
def new_folder(path: Path, *, size: int) -> Iterator[Path]:
    """The given folder becomes `path`, which may exist if it is empty."""
    refuse_filled(path)
    if path.is_dir():  # it may be a mount, or someone's working directory
        with new_files(path / "files", size=size) as draft:
            yield draft
        return
    with _draft(path, size) as draft:
        yield draft
        _flush(draft)
        refuse_existing([path])
        draft.rename(path)


@contextmanager
def _draft(path: Path, size: int) -> Iterator[Path]:
    work = path.with_name(f".{path.name}{_DRAFT_SUFFIX}")
    lock = take_lock(work / "lock", writing=path, busy=f"Another tunetab is writing {path}.")
    draft = work / "files"
    try:
        shutil.rmtree(draft, ignore_errors=True)
        if size > (free := shutil.disk_usage(work).free):
            raise TunetabError(
                f"{path} needs {size / 1e6:,.0f} MB, and its disk has {free / 1e6:,.0f} MB free."
            )
        draft.mkdir()
        yield draft
    except OSError as error:
        raise TunetabError(f"{path} could not be written: {error.strerror}.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        lock.release()
        shutil.rmtree(work, ignore_errors=True)


def _flush(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
