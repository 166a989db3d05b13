"""Model files by SHA-256: fetched, checked and kept in the browser."""

import asyncio
import hashlib
from collections import Counter, defaultdict
from contextlib import suppress

import msgspec

from tunetab.formats.manifest import Blob, Manifest
from tunetab.tab.areas import Area
from tunetab.tab.download import download_blob
from tunetab.tab.host import (
    Buffer,
    Change,
    Database,
    Host,
    StorageError,
    StorageFullError,
)

DATABASE = "tunetab-models"
FORMAT_VERSION = 1
# Keys: a file's SHA-256, and that of a model's entry.
STORES = _BLOBS, _MODELS = "blobs", "models"
_SHARDS_AHEAD = 3


def describe_size(size: int) -> str:
    """In the decimal units that the page uses."""
    if size < 1e6:
        return f"{max(size / 1e3, min(size, 1)):.0f} kB"
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


class _Entry(msgspec.Struct):
    """Says whose the blobs are, also when the server no longer lists the model."""

    name: str
    weights: str  # the type of most of them
    blobs: list[Blob]


class CachedModel(msgspec.Struct, kw_only=True):
    id: str
    name: str
    weights: str
    size: int  # of what is held
    whole: bool


class ModelCache:
    """Only ever a shortcut: whatever it cannot read or keep comes from the server."""

    def __init__(self, host: Host, database: Database) -> None:
        self._host = host
        self._database = database
        self._reading = defaultdict[str, asyncio.Lock](asyncio.Lock)

    @classmethod
    async def open(cls, host: Host) -> "ModelCache":
        return cls(host, await host.open_database(DATABASE, FORMAT_VERSION, STORES))

    async def holds(self, manifest: Manifest) -> bool:
        blobs = {blob.sha256 for blob in [*manifest.shards, *manifest.files.values()]}
        return blobs <= set(await self._database.keys(_BLOBS))

    async def clear(self) -> None:
        held = [(store, key) for store in STORES for key in await self._database.keys(store)]
        await self._database.write([(store, key, None) for store, key in held])

    async def enter(self, manifest: Manifest) -> None:
        """Lists a model, before its blobs are kept."""
        sizes = Counter[str]()
        for tensor in manifest.tensors.values():
            sizes[tensor.dtype] += tensor.size
        weights = max(sizes, key=sizes.__getitem__, default="")
        blobs = [*manifest.shards, *manifest.files.values()]
        entry = msgspec.json.encode(_Entry(manifest.name, weights, blobs))
        with suppress(StorageError):
            key = hashlib.sha256(entry).hexdigest()
            await self._database.write([(_MODELS, key, entry)], durable=False)

    async def _entries(self) -> dict[str, _Entry]:
        entries = {}
        for key in await self._database.keys(_MODELS):
            if (buffer := await self._database.read(_MODELS, key)) is not None:
                with suppress(msgspec.DecodeError):
                    entries[key] = msgspec.json.decode(self._host.to_bytes(buffer), type=_Entry)
        return entries

    async def models(self) -> list[CachedModel]:
        """The largest first."""
        held, models = set(await self._database.keys(_BLOBS)), []
        for key, entry in (await self._entries()).items():
            if size := sum(blob.size for blob in set(entry.blobs) if blob.sha256 in held):
                whole = all(blob.sha256 in held for blob in entry.blobs)
                models.append(
                    CachedModel(
                        id=key, name=entry.name, weights=entry.weights, size=size, whole=whole
                    )
                )
        return sorted(models, key=lambda model: -model.size)

    async def delete(self, model_id: str) -> None:
        """With every blob that no other model uses."""
        others = (entry for key, entry in (await self._entries()).items() if key != model_id)
        used = {blob.sha256 for entry in others for blob in entry.blobs}
        changes: list[Change] = [(_MODELS, model_id, None)]
        changes += [(_BLOBS, x, None) for x in await self._database.keys(_BLOBS) if x not in used]
        await self._database.write(changes)

    async def read(self, blob: Blob, *, title: str, area: Area) -> Buffer:
        """`title` names the blob in messages. Of two reads at once, only the first downloads."""
        async with self._reading[blob.sha256]:
            return await self._read(blob, title, area)

    async def _read(self, blob: Blob, title: str, area: Area) -> Buffer:
        with suppress(StorageError):
            cached = await self._database.read(_BLOBS, blob.sha256)
            if cached is not None and await self._host.sha256(cached) == blob.sha256:
                return cached
        buffer = await download_blob(self._host, blob, title=title)
        try:
            # Not durable: a torn write fails its check on the next read.
            await self._database.write([(_BLOBS, blob.sha256, buffer)], durable=False)
        except StorageError as error:
            area.notify("warning", await self._why_not_kept(blob, error))
        return buffer

    async def read_bytes(self, blob: Blob, *, title: str, area: Area) -> bytes:
        return self._host.to_bytes(await self.read(blob, title=title, area=area))

    async def _why_not_kept(self, blob: Blob, error: StorageError) -> str:
        cause = str(error)
        if isinstance(error, StorageFullError):
            used, allowed = map(describe_size, await self._host.storage_use())
            cause = (
                f"This browser's storage has no room for {describe_size(blob.size)} more "
                f"({used} of {allowed} used)."
            )
        return f"{cause} The model still works, and will be fetched again next time."


class CachedSource:
    """A ModelSource whose shards stay outside Python's heap. Close it after use."""

    def __init__(self, manifest: Manifest, cache: ModelCache, area: Area) -> None:
        self.manifest = manifest
        self._cache = cache
        self._area = area  # where the user is waiting for it
        self._ahead: dict[int, asyncio.Task[Buffer]] = {}
        self._entered = False

    async def _enter(self) -> None:
        if not self._entered:
            self._entered = True
            await self._cache.enter(self.manifest)

    async def read_file(self, name: str) -> bytes:
        await self._enter()
        title = f"{name} of {self.manifest.name}"
        return await self._cache.read_bytes(self.manifest.files[name], title=title, area=self._area)

    async def read_shard(self, index: int) -> Buffer:
        """Also starts on the next shards, so that they are read and checked while this uploads."""
        await self._enter()
        shards = self.manifest.shards
        for wanted in range(index, min(index + 1 + _SHARDS_AHEAD, len(shards))):
            if wanted not in self._ahead:
                title = f"Part {wanted + 1} of {len(shards)} of {self.manifest.name}"
                reading = self._cache.read(shards[wanted], title=title, area=self._area)
                self._ahead[wanted] = asyncio.ensure_future(reading)
        return await self._ahead.pop(index)

    async def aclose(self) -> None:
        for task in self._ahead.values():
            task.cancel()
        await asyncio.gather(*self._ahead.values(), return_exceptions=True)
        self._ahead.clear()
