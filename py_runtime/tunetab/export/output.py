"""Where an export's files go, and the loop that streams them there."""

import asyncio
import hashlib
import time
import zipfile
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from tunetab.export.checksums import CHECKSUMS_FILE, checksum_list
from tunetab.progress import OnProgress, unreported


@dataclass(frozen=True)
class Stream:
    """A file that is too large to hold."""

    size: int
    chunks: Callable[[], AsyncIterator[bytes]]

    @classmethod
    def of(cls, content: "bytes | Stream") -> "Stream":
        if isinstance(content, Stream):
            return content

        async def whole() -> AsyncIterator[bytes]:
            yield content

        return cls(len(content), whole)


Files = dict[str, bytes | Stream]


class Output(Protocol):
    def create(self, name: str) -> IO[bytes]: ...

    def open(self, name: str) -> IO[bytes]:
        """A finished file, to read and seek in."""


@dataclass(frozen=True)
class FolderOutput:
    path: Path

    def create(self, name: str) -> IO[bytes]:
        return (self.path / name).open("xb")

    def open(self, name: str) -> IO[bytes]:
        return (self.path / name).open("rb")


@dataclass(frozen=True)
class ZipOutput:
    """Stored, not deflated: floats hardly compress, and only so can a reader seek."""

    archive: zipfile.ZipFile
    folder: str

    def create(self, name: str) -> IO[bytes]:
        entry = zipfile.ZipInfo(f"{self.folder}/{name}", time.localtime()[:6])
        entry.external_attr = 0o100644 << 16
        return self.archive.open(entry, "w", force_zip64=True)

    def open(self, name: str) -> IO[bytes]:
        return self.archive.open(f"{self.folder}/{name}")


def total_size(files: Mapping[str, bytes | Stream]) -> int:
    return sum(Stream.of(content).size for content in files.values())


async def write_files(
    files: Mapping[str, bytes | Stream],
    output: Output,
    *,
    checksums: str = CHECKSUMS_FILE,
    on_progress: OnProgress = unreported,
) -> None:
    """And then their checksums. It may be cancelled between any two chunks."""
    digests, done, total = {}, 0, total_size(files)
    for name, content in files.items():
        digest = hashlib.sha256()
        with output.create(name) as file:
            async for chunk in Stream.of(content).chunks():
                digest.update(chunk)
                file.write(chunk)
                done += len(chunk)
                on_progress(done, total)
                await asyncio.sleep(0)
        digests[name] = digest.hexdigest()
    with output.create(checksums) as file:
        file.write(checksum_list(digests))
