"""One benchmark from request to report, the same on both hosts."""

import time
from functools import partial
from typing import Any, Literal

import msgspec

from tunetab.benchmark.diffusion import (
    SOFTWARE_DIFFUSION,
    DiffusionSpeed,
    DiffusionWorkload,
    measure_diffusion,
)
from tunetab.benchmark.generation import (
    SOFTWARE_GENERATION,
    GenerationSpeed,
    GenerationWorkload,
    measure_generation,
)
from tunetab.benchmark.profile import OnProgress
from tunetab.benchmark.random_vocabulary import random_chat_format
from tunetab.benchmark.random_weights import RandomWeights
from tunetab.benchmark.training import SOFTWARE_WORKLOAD, TrainingSpeed, Workload, measure_training
from tunetab.formats.manifest import ModelSource, WeightType
from tunetab.formats.settings import with_settings
from tunetab.gpu.device import AdapterInfo, Device
from tunetab.models.config import read_config
from tunetab.models.model import load_model
from tunetab.models.room import require_room
from tunetab.progress import unreported
from tunetab.text.chat import ChatFormat

Task = Literal["train", "generate"]


class Request(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    config: dict[str, Any]
    types: dict[str, WeightType] = {}  # of the matrices, where they are not bf16
    task: Task = "train"
    settings: dict[str, Any] = {}  # changes to the default workload of the task and device
    profile: bool = False


class Report(msgspec.Struct, frozen=True, kw_only=True):
    adapter: AdapterInfo
    model: str
    random_weights: bool
    weight_bytes: int
    load_seconds: float
    training: TrainingSpeed | None = None
    generation: GenerationSpeed | None = None
    diffusion: DiffusionSpeed | None = None  # in place of `generation`


def read_workload(
    request: Request, *, software: bool
) -> Workload | GenerationWorkload | DiffusionWorkload:
    config = read_config(request.config)
    if request.task == "train":
        config.require_trainable()
        return with_settings(SOFTWARE_WORKLOAD if software else Workload(), request.settings)
    if config.canvas_length:
        return with_settings(
            SOFTWARE_DIFFUSION if software else DiffusionWorkload(), request.settings
        )
    default = SOFTWARE_GENERATION if software else GenerationWorkload()
    return with_settings(default, request.settings)


async def run_benchmark(
    device: Device,
    request: Request,
    source: ModelSource | None = None,
    *,
    on_progress: OnProgress = unreported,
) -> Report:
    """Without a source, the weights and the vocabulary are random."""
    workload = read_workload(request, software=device.adapter.software)
    weights = source or RandomWeights(request.name, request.config, request.types)
    await require_room(device, request.name, weights.manifest.download_size)
    started = time.perf_counter()
    model = await load_model(device, weights, partial(on_progress, "Loading the weights"))
    try:
        report = Report(
            adapter=device.adapter,
            model=request.name,
            random_weights=source is None,
            weight_bytes=model.memory.size,
            load_seconds=time.perf_counter() - started,
        )
        if isinstance(workload, Workload):
            training = await measure_training(
                model, workload, profile=request.profile, on_progress=on_progress
            )
            return msgspec.structs.replace(report, training=training)
        if source and "tokenizer.json" in source.manifest.files:
            chat = await ChatFormat.load(source)
        else:
            chat = random_chat_format(model.config.vocab_size)
        if isinstance(workload, DiffusionWorkload):
            diffusion = await measure_diffusion(
                model, chat, workload, profile=request.profile, on_progress=on_progress
            )
            return msgspec.structs.replace(report, diffusion=diffusion)
        generation = await measure_generation(
            model, chat, workload, profile=request.profile, on_progress=on_progress
        )
        return msgspec.structs.replace(report, generation=generation)
    finally:
        model.dispose()


async def answer_request(device: Device, payload: bytes) -> bytes:
    """JSON in and out, for a tab that the command line drives."""
    request = msgspec.json.decode(payload, type=Request)
    return msgspec.json.encode(await run_benchmark(device, request))
