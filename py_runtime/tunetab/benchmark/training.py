"""Training speed through the ordinary trainer: packing, both passes, clipping and AdamW."""

import time
from collections.abc import Callable
from functools import partial
from typing import Annotated

import msgspec
import numpy as np

from tunetab.benchmark.profile import KernelTime, OnProgress, profile_kernels
from tunetab.errors import TunetabError
from tunetab.formats.bounds import Size
from tunetab.formats.settings import Settings
from tunetab.models.lora import initial_lora
from tunetab.models.model import Model
from tunetab.training.packing import Sample
from tunetab.training.sections import Precision
from tunetab.training.trainer import Trainer

# These updates let the driver finish compiling and the submissions find their size.
_WARM_UP = 3


class Workload(Settings, frozen=True, kw_only=True):
    """Every token is supervised. The defaults are the workload of docs/performance.md."""

    batch_size: Size = 4
    length: Size = 512
    # If given, lengths are spread evenly from this to `length`, as in real chat data.
    min_length: Size | None = None
    rank: Size = 16
    layers: list[int] | None = None
    modules: list[str] | None = None
    steps: Size = 8
    dtype: Precision = "f32"
    gradient_checkpointing: bool | None = None
    memory_limit_gib: Annotated[float, msgspec.Meta(gt=0)] | None = None


# A software adapter would take many minutes over the usual workload.
SOFTWARE_WORKLOAD = Workload(batch_size=1, length=64, steps=2)


class TrainingSpeed(msgspec.Struct, frozen=True, kw_only=True):
    workload: Workload
    tokens_per_second: float  # from an idle GPU to the last step's result
    losses: list[float]
    gpu_bytes: int  # of all buffers, the base weights included
    micro_batch_rows: int
    recomputed_blocks: int
    setup_seconds: float  # tracing, planning, compiling and binding
    checkpoint_seconds: float  # reading the state back and making its bytes
    kernels: list[KernelTime]  # of one micro-batch, if a profile was asked for


async def measure_training(
    model: Model, workload: Workload, *, profile: bool, on_progress: OnProgress
) -> TrainingSpeed:
    config, limit = model.config, workload.memory_limit_gib
    random = np.random.default_rng(0)
    lengths = np.linspace(
        workload.length, workload.min_length or workload.length, workload.batch_size
    )
    ids = [random.integers(0, config.vocab_size, round(n) + 1) for n in random.permutation(lengths)]
    batches = [[Sample(row[:-1], row[1:]) for row in ids]]
    tokens = sum(len(row) - 1 for row in ids)
    on_progress("Compiling the kernels", 0, 0)
    started = time.perf_counter()
    weights = initial_lora(
        config,
        rank=workload.rank,
        alpha=2 * workload.rank,
        layers=workload.layers,
        modules=workload.modules,
    )
    trainer = await Trainer.create(
        model,
        weights,
        max_length=round(max(lengths)),
        max_batch_tokens=tokens,
        dtype=workload.dtype,
        recompute=workload.gradient_checkpointing,
        memory_limit=None if limit is None else int(limit * 2**30),
    )
    try:
        setup_seconds = time.perf_counter() - started
        warm_up = 1 if model.device.adapter.software else _WARM_UP
        losses = await _train(trainer, batches, warm_up, partial(on_progress, "Warming up"))
        started = time.perf_counter()
        losses += await _train(trainer, batches, workload.steps, partial(on_progress, "Timing"))
        finished = time.perf_counter()
        # Dropped work looks like speed. The batch repeats, so real work lowers its loss.
        if not losses[-1] < losses[0]:
            raise TunetabError(f"The loss did not fall, so the timing means nothing: {losses}")
        (await trainer.create_checkpoint()).to_bytes()
        checkpoint_seconds = time.perf_counter() - finished
        _, inputs, variables = trainer.prepare(batches)[0]
        return TrainingSpeed(
            workload=workload,
            tokens_per_second=tokens * workload.steps / (finished - started),
            losses=losses,
            gpu_bytes=model.device.allocated_bytes,
            micro_batch_rows=trainer.plan.rows,
            recomputed_blocks=trainer.plan.recomputed_blocks,
            setup_seconds=setup_seconds,
            checkpoint_seconds=checkpoint_seconds,
            kernels=await profile_kernels(trainer.micro_batch, inputs, variables)
            if profile
            else [],
        )
    finally:
        trainer.dispose()


async def _train(
    trainer: Trainer, batches: list[list[Sample]], steps: int, on_step: Callable[[int, int], object]
) -> list[float]:
    """Each step's loss, with one step queued ahead as in a real run."""
    losses = []
    pending = [trainer.submit(batches)]
    for step in range(steps):
        on_step(step, steps)
        if step + 1 < steps:
            pending.append(trainer.submit(batches))
        losses.append((await pending[step]).loss)
    return losses
