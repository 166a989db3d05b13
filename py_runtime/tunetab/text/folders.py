"""Decides which of a folder's files are training data, by their names alone."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from tunetab.errors import TunetabError
from tunetab.text.files import SUFFIXES

_ABOUT_THE_DATA = ("readme", "license", "licence", "dataset_info", "dataset_infos")
_TRAINING = {"train", "training"}
_HELD_OUT = {"test", "testing", "val", "valid", "validation", "dev", "eval"}
_NAMES_SHOWN = 20


class ChosenFiles(NamedTuple):
    names: list[str]  # in an order that is the same everywhere
    notes: list[str]  # what is read, and what is not


def choose_files(names: Iterable[str], *, folder: str) -> ChosenFiles:
    """`names` are paths inside the folder, with forward slashes. Hidden ones go unmentioned."""
    visible = sorted(name for name in names if not re.search(r"(^|/)(\.|__MACOSX/)", name))
    found = list(filter(_is_data, visible))
    others = sorted({*visible} - {*found})
    notes = [f"Not read in {folder}: {_list_names(others)}"] if others else []
    if not found:
        raise TunetabError(
            " ".join([f"The folder {folder} holds no data file ({', '.join(SUFFIXES)}).", *notes])
        )
    if held := _held_out(found):
        found = sorted({*found} - {*held})
        notes.append(f"Not trained on in {folder}, since named as test data: {_list_names(held)}")
    return ChosenFiles(found, [*notes, f"Read in {folder}: {_list_names(found)}"])


def _is_data(name: str) -> bool:
    path = PurePosixPath(name.lower())
    return not name.endswith("/") and path.suffix in SUFFIXES and path.stem not in _ABOUT_THE_DATA


def _held_out(names: list[str]) -> list[str]:
    """Those whose name is a training file's with a word such as "test" in place of "train"."""

    def pattern(name: str, words: set[str]) -> tuple[str, ...] | None:
        parts = re.findall("[a-z]+", name.lower().rpartition(".")[0])
        return tuple("" if x in words else x for x in parts) if words & {*parts} else None

    training = {pattern(name, _TRAINING) for name in names} - {None}
    return [name for name in names if pattern(name, _HELD_OUT) in training]


def _list_names(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
