"""Finds the training data on disk: one file, or the data files in a folder."""

import os
from pathlib import Path
from typing import NoReturn

from tunetab.errors import TunetabError
from tunetab.text.files import SUFFIXES
from tunetab_server.commands._inputs import read_file
from tunetab_server.commands._run_folder import RunFolder
from tunetab_server.paths import expand_home
from tunetab_server.progress import tell

DATA_HELP = "the examples: a JSONL, JSON, CSV, TSV, text or Markdown file, or a folder of them"

_ABOUT_THE_DATA = ("readme", "license", "licence")
_NAMES_SHOWN = 20


def read_data(path: Path) -> bytes | dict[str, bytes]:
    """A folder's files go by their paths inside it, in an order that is the same everywhere."""
    folder = expand_home(path)
    if not folder.is_dir():
        return read_file(path, what="data file")
    found, others = _list_files(folder)
    if others:
        tell(f"Not read in {path}: {_list_names(others)}")
    if not found:
        raise TunetabError(f"The folder {path} holds no data file ({', '.join(SUFFIXES)}).")
    tell(f"Read in {path}: {_list_names(found)}")
    return {name: read_file(folder / name, what="data file") for name in found}


def _list_files(folder: Path) -> tuple[list[str], list[str]]:
    """The data files, and what else is there. Hidden names are in neither."""
    found: list[str] = []
    others: list[str] = []
    for parent, folders, files in os.walk(folder, onerror=_refuse):
        for name in [*folders, *files]:
            path = Path(parent, name)
            shown = path.relative_to(folder).as_posix()
            hidden = name.startswith(".")
            if path.is_dir():
                # A run may keep its logs among its data, and must still resume.
                if hidden or path.is_symlink() or RunFolder(path).job.exists():
                    folders.remove(name)
                    others += [] if hidden else [f"{shown}/"]
            elif not hidden:
                is_data = path.suffix.lower() in SUFFIXES
                (found if is_data and path.stem.lower() not in _ABOUT_THE_DATA else others).append(
                    shown
                )
    return sorted(found), sorted(others)


def _refuse(error: OSError) -> NoReturn:
    raise TunetabError(f"The folder {error.filename} cannot be read: {error.strerror}.") from error


def _list_names(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
