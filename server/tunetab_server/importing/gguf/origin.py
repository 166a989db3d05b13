"""A GGUF file on the disk. Nothing here imports the `gguf` package until the file is read."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from tunetab.errors import TunetabError
from tunetab.formats.gguf_header import MAGIC
from tunetab_server.importing.origin import ModelFiles

SUFFIX = ".gguf"


def is_gguf(path: Path) -> bool:
    """By its name or, since caches name files by their hash, by its first bytes."""
    if path.suffix.lower() == SUFFIX:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


@dataclass(frozen=True)
class GgufOrigin:
    path: Path  # absolute

    def __post_init__(self) -> None:
        if not self.path.is_file():
            raise TunetabError(f"There is no file {self.path}.")

    @property
    def name(self) -> str:
        return str(self.path)

    def stamp(self) -> str:
        status = self.path.stat()
        state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return hashlib.sha256(ascii(state).encode()).hexdigest()

    def estimated_size(self) -> int:
        return self.path.stat().st_size

    def files(self) -> ModelFiles:
        from tunetab_server.importing.gguf.files import GgufFiles

        return GgufFiles(self.path)
