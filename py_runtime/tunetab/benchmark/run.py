"""One benchmark from request to report, the same on both hosts."""

import time
from typing import Any

import msgspec

from tunetab.benchmark.random_weights import RandomWeights
from tunetab.benchmark.training import SOFTWARE_WORKLOAD, TrainingSpeed, Workload, measure_training
from tunetab.formats.manifest import ModelSource, WeightType
from tunetab.formats.settings import with_settings
from tunetab.gpu.device import AdapterInfo, Device
from tunetab.models.model import load_model


class Request(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    config: dict[str, Any]
    types: dict[str, WeightType] = {}  # of the matrices, where they are not bf16
    settings: dict[str, Any] = {}  # changes to the device's default Workload
    profile: bool = False


class Report(msgspec.Struct, frozen=True, kw_only=True):
    adapter: AdapterInfo
    model: str
    random_weights: bool
    weight_bytes: int
    load_seconds: float
    training: TrainingSpeed


async def run_benchmark(
    device: Device, request: Request, source: ModelSource | None = None
) -> Report:
    """Without a source, the weights are random."""
    default = SOFTWARE_WORKLOAD if device.adapter.software else Workload()
    workload = with_settings(default, request.settings)
    weights = source or RandomWeights(request.name, request.config, request.types)
    started = time.perf_counter()
    model = await load_model(device, weights)
    try:
        return Report(
            adapter=device.adapter,
            model=request.name,
            random_weights=source is None,
            weight_bytes=model.memory.size,
            load_seconds=time.perf_counter() - started,
            training=await measure_training(model, workload, profile=request.profile),
        )
    finally:
        model.dispose()


async def answer_request(device: Device, payload: bytes) -> bytes:
    """JSON in and out, for a tab that the command line drives."""
    request = msgspec.json.decode(payload, type=Request)
    return msgspec.json.encode(await run_benchmark(device, request))
