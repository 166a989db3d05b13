"""What `train`, `data` and `generate` read alike: settings, data, adapters and the model."""

import argparse
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from tunetab.errors import TunetabError
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.manifest import ModelSource
from tunetab.formats.peft import CONFIG_FILE, WEIGHTS_FILE, LoraWeights, read_peft
from tunetab.formats.quantization.quantize import QUANTIZERS
from tunetab.formats.quantization.settings import Quantization, QuantizeKwargs
from tunetab.generation.adapters import read_gguf_adapter
from tunetab.gpu.device import Device
from tunetab.models.config import ModelConfig
from tunetab.models.lora import check_lora
from tunetab.models.model import Model, load_model
from tunetab.models.room import require_room
from tunetab_server.blobs import StoredModel
from tunetab_server.importing.gguf.origin import is_gguf
from tunetab_server.importing.locate import locate
from tunetab_server.paths import expand_home
from tunetab_server.progress import Progress, tell
from tunetab_server.store import ModelStore

MODEL_HELP = "a Hugging Face id, a local folder or a .gguf file"


def add_set_option(parser: argparse.ArgumentParser, *, example: str) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="assignments",
        metavar="KEY=VALUE",
        help=f"change a setting, as in {example}; may be repeated",
    )


def add_quantize_options(parser: argparse.ArgumentParser) -> None:
    choices = ", ".join(["false", "true", *QUANTIZERS])
    parser.add_argument(
        "--quantize",
        nargs="?",
        const="true",
        metavar="TYPE",
        help=f"the type of the weights: {choices} (default: small models as stored, others q8_0)",
    )
    parser.add_argument(
        "--quantize-te", metavar="TYPE", help="that of the embedding (default: as the rest)"
    )
    parser.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave these tensors as stored, as in down_proj or layers.0; may be repeated",
    )


def read_quantize_options(args: argparse.Namespace) -> Quantization:
    return Quantization(
        quantize=args.quantize,
        quantize_te=args.quantize_te,
        quantize_kwargs=QuantizeKwargs(exclude=tuple(args.exclude)),
    )


def read_assignments(assignments: list[str]) -> dict[str, str]:
    changes = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise TunetabError(f"--set takes KEY=VALUE, not {assignment!r}.")
        changes[key.strip()] = value
    return changes


def read_file(path: Path, *, what: str) -> bytes:
    try:
        return expand_home(path).read_bytes()
    except OSError as error:
        reason = "it is a folder" if path.is_dir() else error.strerror
        raise TunetabError(f"The {what} {path} cannot be read: {reason}.") from error


def read_adapter(path: Path) -> LoraWeights:
    """From a PEFT folder, or from a run's checkpoint file."""
    path = expand_home(path)
    if not path.exists():
        raise TunetabError(f"The adapter {path} does not exist.")
    if path.name in (CONFIG_FILE, WEIGHTS_FILE):
        path = path.parent
    try:
        if not path.is_dir():
            return Checkpoint.from_bytes(path.read_bytes()).result
        if not (path / CONFIG_FILE).exists() and (path / "adapter" / CONFIG_FILE).exists():
            raise TunetabError(f"This is a run's folder. Its adapter is {path / 'adapter'}.")
        files = (path / CONFIG_FILE, path / WEIGHTS_FILE)
        return read_peft({file.name: file.read_bytes() for file in files if file.exists()})
    except TunetabError as error:
        raise TunetabError(f"{path}: {error}") from error


def read_adapter_for(path: Path, config: ModelConfig) -> LoraWeights:
    """Also from a LoRA GGUF file. Refuses an adapter for another model."""
    if is_gguf(expand_home(path)):
        return read_gguf_adapter(read_file(path, what="adapter"), config, name=str(path))
    weights = read_adapter(path)
    check_lora(config, weights)
    return weights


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
    try:
        yield device
    finally:
        device.close()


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
