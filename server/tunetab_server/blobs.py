"""The store's content-addressed files, and a stored model as the engine reads it."""

import asyncio
import hashlib
import re
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tunetab.errors import TunetabError
from tunetab.formats.manifest import Blob, Manifest

SHA256 = re.compile("[0-9a-f]{64}")


class DamagedBlobError(TunetabError):
    pass


class Blobs:
    """A damaged file is deleted when it is found, so the model's next opening imports it again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._verified: dict[str, tuple[int, ...]] = {}
        self._hashing: dict[str, threading.Lock] = {}  # many clients may ask for a blob at once

    def path(self, sha256: str) -> Path:
        if not SHA256.fullmatch(sha256):
            raise FileNotFoundError(f"{sha256!r} is not a SHA-256")
        return self.folder / sha256

    def has_all(self, blobs: Iterable[Blob]) -> bool:
        try:
            return all(self.path(blob.sha256).stat().st_size == blob.size for blob in blobs)
        except FileNotFoundError:
            return False

    def read(self, blob: Blob, *, label: str) -> bytes:
        try:
            data = self.path(blob.sha256).read_bytes()
        except FileNotFoundError:
            raise DamagedBlobError(
                f"{label} is missing from {self.folder}. Try again, and it is imported afresh."
            ) from None
        self._require(blob.sha256, hashlib.sha256(data).hexdigest(), label=label)
        return data

    def verified_path(self, sha256: str) -> Path:
        """For serving, as a browser keeps a blob for good. Hashes once until the file changes."""
        path = self.path(sha256)
        status = path.stat()
        state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        with self._hashing.setdefault(sha256, threading.Lock()):
            if self._verified.get(sha256) != state:
                with path.open("rb") as file:
                    found = hashlib.file_digest(file, "sha256").hexdigest()
                self._require(sha256, found, label="A file of the model")
                self._verified[sha256] = state
        return path

    def _require(self, sha256: str, found: str, *, label: str) -> None:
        if found != sha256:
            self.path(sha256).unlink(missing_ok=True)
            raise DamagedBlobError(
                f"{label} is damaged: {self.path(sha256)} did not match its SHA-256 and was "
                "removed. Try again, and the model is imported afresh."
            )


@dataclass(frozen=True, kw_only=True)
class StoredModel:
    """A `ModelSource` on the disk."""

    key: str
    manifest: Manifest
    blobs: Blobs

    async def read_file(self, name: str) -> bytes:
        if name not in self.manifest.files:
            raise TunetabError(f"{self.manifest.name} has no {name}.")
        label = f"{name} of {self.manifest.name}"
        return await asyncio.to_thread(self.blobs.read, self.manifest.files[name], label=label)

    async def read_shard(self, index: int) -> bytes:
        label = f"Shard {index + 1} of {len(self.manifest.shards)} of {self.manifest.name}"
        return await asyncio.to_thread(self.blobs.read, self.manifest.shards[index], label=label)
