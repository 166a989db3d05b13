"""A model in a local folder, laid out as `save_pretrained` leaves it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from tunetab.errors import TunetabError
from tunetab_server.importing.origin import CONFIG_FILE, TEXT_FILES


@dataclass(frozen=True, kw_only=True)
class FolderFiles:
    path: Path
    name: str
    revision: str | None = None

    @cached_property
    def names(self) -> frozenset[str]:
        if not self.path.is_dir():
            raise TunetabError(f"There is no folder {self.path}.")
        return frozenset(entry.name for entry in self.path.iterdir() if entry.is_file())

    def size(self, name: str) -> int:
        return (self.path / name).stat().st_size

    def open(self, name: str) -> BinaryIO:
        return (self.path / name).open("rb")


@dataclass(frozen=True)
class FolderOrigin:
    path: Path  # absolute

    @property
    def name(self) -> str:
        return str(self.path)

    def stamp(self) -> str:
        """Covers only what an import reads, so a run may write its results into the folder."""
        states = []
        for name in sorted(self.files().names):
            if name in (CONFIG_FILE, *TEXT_FILES) or ".safetensors" in name:
                status = (self.path / name).stat()
                # The change time catches a copy that kept the size and the modification time.
                states.append((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        return hashlib.sha256(ascii(states).encode()).hexdigest()

    def estimated_size(self) -> int:
        return sum(path.stat().st_size for path in self.path.glob("*.safetensors"))

    def files(self) -> FolderFiles:
        return FolderFiles(path=self.path, name=self.name)
