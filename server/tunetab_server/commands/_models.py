"""Opens a model from the store and puts it on the native device, showing the progress."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from tunetab.formats.manifest import ModelSource
from tunetab.formats.quantization.settings import Quantization
from tunetab.gpu.device import Device
from tunetab.models.model import Model, load_model
from tunetab.models.room import require_room
from tunetab_server.blobs import StoredModel
from tunetab_server.gpu_abort import explaining_gpu_abort
from tunetab_server.importing.locate import locate
from tunetab_server.progress import Progress, tell
from tunetab_server.store import ModelStore


def open_without_weights(name_or_path: str) -> ModelSource:
    """The config and tokenizer, which are enough to check a job before the long download."""
    return ModelStore().open(name_or_path, weights=False)


def open_with_weights(name_or_path: str, quantization: Quantization) -> StoredModel:
    store = ModelStore()
    plan = store.plan(locate(name_or_path), quantization)
    if plan.quantized:
        types = " and ".join(sorted(set(plan.quantized.values())))
        tell(f"Weights: {plan.size / 1e6:,.1f} MB, quantised to {types}")
    with Progress("Importing the model") as importing, Progress("Quantising") as quantizing:
        return store.open(
            name_or_path, importing, quantization=quantization, on_quantizing=quantizing
        )


async def require_room_for(device: Device, name_or_path: str, quantization: Quantization) -> None:
    """From the config alone, so before the long download."""
    origin = locate(name_or_path)
    await require_room(device, origin.name, ModelStore().plan(origin, quantization).size)


@asynccontextmanager
async def native_device(*, baseline: bool = False, name: str = "auto") -> AsyncIterator[Device]:
    # Imported here so that `data` runs where wgpu's library does not load.
    from tunetab.gpu.native import open_native_device

    device = await open_native_device(baseline=baseline, name=name)
    with explaining_gpu_abort(), closing(device):
        yield device


@asynccontextmanager
async def loaded_model(
    name_or_path: str, quantization: Quantization, *, device_name: str = "auto"
) -> AsyncIterator[Model]:
    async with native_device(name=device_name) as device:
        slow = " (a software adapter, so this will be slow)" if device.adapter.software else ""
        tell(f"Device: {device.adapter.name}{slow}")
        await require_room_for(device, name_or_path, quantization)
        source = open_with_weights(name_or_path, quantization)
        with Progress("Loading the model") as progress:
            model = await load_model(device, source, on_progress=progress)
        try:
            yield model
        finally:
            model.dispose()
