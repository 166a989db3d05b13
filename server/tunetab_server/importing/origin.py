"""Where a model comes from, and the files that it has there."""

import json
from typing import BinaryIO, Protocol, TypeVar

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.nesting import shallow
from tunetab.text import chat_settings

CONFIG_FILE = "config.json"
# Copied into the store unchanged, when the model has them.
TEXT_FILES = chat_settings.FILE_NAMES
MAX_SMALL_FILE_BYTES = 256 << 20  # the largest published tokenizers are about 35 MB

Shape = TypeVar("Shape")


class ModelFiles(Protocol):
    """The top-level files of one revision of a model."""

    @property
    def name(self) -> str: ...

    @property
    def revision(self) -> str | None: ...

    @property
    def names(self) -> frozenset[str]: ...

    def size(self, name: str) -> int: ...

    def open(self, name: str) -> BinaryIO:
        """Reading forwards is cheap; any other seek may cost a new request."""


class Origin(Protocol):
    """A model that can be imported. Only `files` may use the network."""

    @property
    def name(self) -> str: ...

    def stamp(self) -> str | None:
        """Changes when an earlier import is out of date; None if an import stays valid."""

    def estimated_size(self) -> int | None:
        """About how many bytes an import will have."""

    def files(self) -> ModelFiles: ...


def refuse_gguf_folder(files: ModelFiles) -> None:
    if any(name.lower().endswith(".gguf") for name in files.names):
        raise TunetabError(
            f"{files.name} holds GGUF files. Give the path of one of them on this machine."
        )


def read_small_file(files: ModelFiles, name: str) -> bytes:
    if (size := files.size(name)) > MAX_SMALL_FILE_BYTES:
        raise TunetabError(
            f"{name} of {files.name} has {size:,} bytes; the limit is {MAX_SMALL_FILE_BYTES:,}."
        )
    with files.open(name) as file:
        data = file.read()
    try:
        # Here and once, since the tab parses these files at every start.
        return shallow(data) if name.endswith(".json") else data
    except ValueError as error:
        raise TunetabError(f"{name} of {files.name} cannot be read: {error}") from error


def read_json(files: ModelFiles, name: str, shape: type[Shape]) -> Shape:
    try:
        # The standard parser, because transformers writes Infinity and editors write a BOM.
        return msgspec.convert(json.loads(read_small_file(files, name)), shape)
    except (ValueError, msgspec.ValidationError) as error:
        raise TunetabError(f"{name} of {files.name} cannot be read: {error}") from error
