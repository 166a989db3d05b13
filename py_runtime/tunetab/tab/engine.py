"""The tab's device, and the one model and tokenizer that are loaded."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import TypeVar

from tunetab.errors import DeviceError
from tunetab.formats.manifest import Blob, Manifest
from tunetab.gpu.device import AdapterInfo, Device
from tunetab.models.model import Model, load_model
from tunetab.models.room import require_room
from tunetab.tab import events
from tunetab.tab.areas import Area
from tunetab.tab.catalog import Catalog
from tunetab.tab.host import Host, NotFoundError
from tunetab.tab.model_cache import CachedSource, ModelCache
from tunetab.text.chat import ChatFormat

_Result = TypeVar("_Result")


class Engine:
    """`loaded` is called when a model has been loaded, and so has passed through the cache."""

    def __init__(
        self, host: Host, catalog: Catalog, cache: ModelCache, *, loaded: Callable[[], None]
    ) -> None:
        self._loaded = loaded
        self._host = host
        self._catalog = catalog
        self._cache = cache
        self._device: Device | None = None
        self._model: Model | None = None
        self._largest_fitting = 0
        self._chat_format: tuple[dict[str, Blob], ChatFormat] | None = None
        self.newest_device: Device | None = None  # open or not: enough to plan for

    @property
    def adapter(self) -> AdapterInfo | None:
        """None until a device has opened."""
        return self.newest_device.adapter if self.newest_device else None

    @property
    def has_real_gpu(self) -> bool:
        return self.adapter is not None and not self.adapter.software

    @property
    def model_name(self) -> str | None:
        return self._model.name if self._model else None

    @property
    def allocated_bytes(self) -> int:
        return self._device.allocated_bytes if self._device else 0

    async def open_device(self) -> Device:
        """The open device, or a new one if that has been lost."""
        if self._device is not None:
            try:
                await self._device.check()
            except DeviceError:
                self.close_device()
            else:
                return self._device
        try:
            self._device = await self._host.open_device()
        except DeviceError as error:
            self._host.emit(events.Device(problem=str(error)))
            raise
        self.newest_device, adapter = self._device, self._device.adapter
        self._host.emit(
            events.Device(
                name=adapter.name, software=adapter.software, half_matrices=adapter.half_matrices
            )
        )
        return self._device

    def close_device(self) -> None:
        """After a DeviceError, nothing on the device can be trusted."""
        if self._device is not None:
            self._device.close()
        self._device = self._model = None

    async def require_room(self, name: str, weight_bytes: int) -> None:
        """With no device it lets everything pass, since data can still be checked."""
        if self._device is not None and weight_bytes > self._largest_fitting:
            await require_room(await self.open_device(), name, weight_bytes)
            self._largest_fitting = weight_bytes

    def unload_model(self) -> None:
        """Nothing may still be running on it."""
        if self._model is not None:
            self._model.dispose()
        self._model = None

    async def model(self, manifest: Manifest, area: Area) -> Model:
        """Loading another model frees the last: nothing may still be running on that."""
        device = await self.open_device()
        if self._model is not None:
            if (self._model.name, self._model.fingerprint) == (manifest.name, manifest.fingerprint):
                return self._model
            self.unload_model()

        async def load(source: CachedSource) -> Model:
            on_progress = area.begin("Loading the model", in_bytes=True)
            return await load_model(device, source, on_progress=on_progress)

        self._model = await self.read(manifest, area, load)
        self._loaded()
        return self._model

    async def chat_format(self, manifest: Manifest, area: Area) -> ChatFormat:
        async def load(source: CachedSource) -> ChatFormat:
            area.begin("Loading the tokenizer")
            return await ChatFormat.load(source)

        if self._chat_format is None or self._chat_format[0] != manifest.files:
            self._chat_format = manifest.files, await self.read(manifest, area, load)
        return self._chat_format[1]

    async def download(self, manifest: Manifest, area: Area) -> None:
        """Fills the cache, without using the GPU."""
        sizes = [shard.size for shard in manifest.shards]

        async def read_all(source: CachedSource) -> None:
            on_progress = area.begin("Saving the model in this browser", in_bytes=True)
            for name in manifest.files:
                await source.read_file(name)
            for index in range(len(sizes)):
                await source.read_shard(index)
                on_progress(sum(sizes[: index + 1]), sum(sizes))

        await self.read(manifest, area, read_all)

    async def read(
        self, manifest: Manifest, area: Area, read: Callable[[CachedSource], Awaitable[_Result]]
    ) -> _Result:
        """Calls `read` again if the server had lost the model."""
        with suppress(NotFoundError):
            async with aclosing(CachedSource(manifest, self._cache, area)) as source:
                return await read(source)
        # The server's store was emptied, or dropped a damaged file. An import brings it back.
        await self._catalog.import_again(manifest, area)
        async with aclosing(CachedSource(manifest, self._cache, area)) as source:
            return await read(source)
