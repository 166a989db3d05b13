"""Finds the training data on disk: one file, or the data files in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from tunetab.errors import TunetabError
from tunetab.text.folders import choose_files
from tunetab.text.limits import check_size
from tunetab_server.commands._run_folder import RunFolder
from tunetab_server.paths import expand_home, read_file
from tunetab_server.progress import tell

DATA_HELP = "the examples: a JSONL, JSON, CSV, TSV, text or Markdown file, or a folder of them"


def read_data(path: Path) -> bytes | dict[str, bytes]:
    """A folder's files go by their paths inside it, in an order that is the same everywhere."""
    folder = expand_home(path)
    if not folder.is_dir():
        check_size(_size(folder), name=str(path))
        return read_file(path, what="data file")
    chosen = choose_files(_list_names(folder), folder=str(path))
    check_size(sum(_size(folder / name) for name in chosen.names), name=str(path))
    for note in chosen.notes:
        tell(note)
    return {name: read_file(folder / name, what="data file") for name in chosen.names}


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:  # reading it will say why
        return 0


def _list_names(folder: Path) -> Iterator[str]:
    """A folder that is not entered is named with a closing slash."""
    for parent, folders, files in os.walk(folder, onerror=_refuse):
        inside = Path(parent).relative_to(folder)
        for name in [*folders]:
            path = Path(parent, name)
            # A run may keep its logs among its data, and must still resume.
            if name.startswith(".") or path.is_symlink() or RunFolder(path).job.exists():
                folders.remove(name)
                yield f"{(inside / name).as_posix()}/"
        yield from ((inside / name).as_posix() for name in files)


def _refuse(error: OSError) -> NoReturn:
    raise TunetabError(f"The folder {error.filename} cannot be read: {error.strerror}.") from error
