"""Decides what the name of a model refers to."""

import os
import re
from dataclasses import dataclass

from tunetab.errors import TunetabError
from tunetab_server.importing.folder import FolderOrigin
from tunetab_server.importing.gguf.origin import GgufOrigin, is_gguf
from tunetab_server.importing.origin import ModelFiles, Origin
from tunetab_server.paths import expand_home

_ID_PART = r"(?!.*(?:--|\.\.))\w(?:[\w.-]{0,94}\w)?"
_HUB_ID = re.compile(rf"{_ID_PART}/{_ID_PART}(?<!\.git)", re.ASCII)


def is_hub_id(name: str) -> bool:
    return _HUB_ID.fullmatch(name) is not None


@dataclass(frozen=True)
class HubOrigin:
    """A model on the Hugging Face Hub. Its name is never looked up on the disk."""

    name: str

    def __post_init__(self) -> None:
        if not is_hub_id(self.name):
            raise TunetabError(f"{self.name!r} is not a Hugging Face model id (owner/name).")

    def stamp(self) -> None:
        """An import stays at its revision: it opens offline, and checkpoints keep matching."""

    def estimated_size(self) -> None:
        """Unknown without a request."""

    def files(self) -> ModelFiles:
        # Importing huggingface_hub is slow, and a model that is in the store does not need it.
        from tunetab_server.importing.hub import list_files

        return list_files(self.name)


def locate(name_or_path: str | os.PathLike[str]) -> Origin:
    """A folder wins over a Hub id of the same spelling. Only for names that the user typed."""
    name = os.fspath(name_or_path)
    path = expand_home(name)
    if name and path.is_dir():
        return FolderOrigin(path.resolve())
    if is_gguf(path):
        # The file keeps its own name, though in a Hugging Face cache it is a link to a hash.
        return GgufOrigin(path.parent.resolve() / path.name)
    if path.is_file():
        raise TunetabError(
            f"{name} is a file. Give a GGUF file, or the folder that holds config.json and the "
            "safetensors weights."
        )
    if isinstance(name_or_path, str) and is_hub_id(name):
        return HubOrigin(name)
    raise TunetabError(f"{name!r} is neither a folder nor a Hugging Face model id (owner/name).")
