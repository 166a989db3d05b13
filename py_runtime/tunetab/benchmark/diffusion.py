"""The time of a block-diffusion model's canvas step, through the ordinary completion loop."""

from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from tunetab.benchmark.profile import KernelTime, OnProgress, profile_kernels
from tunetab.formats.bounds import Size
from tunetab.formats.settings import Settings
from tunetab.generation.completion import CompletionParams
from tunetab.generation.generator import Generator
from tunetab.generation.options import ContextOptions
from tunetab.generation.speed import Spread
from tunetab.models.model import Model
from tunetab.ops.kv_cache import CacheType
from tunetab.text.chat import ChatFormat


class DiffusionWorkload(Settings, frozen=True, kw_only=True):
    prompt_length: Size = 512
    steps: Annotated[int, Meta(ge=1, le=1000)] = 16  # over one canvas, with no early stop
    cache_type: CacheType = "f32"
    n_batch: Size = ContextOptions().n_batch
    repeats: Size = 5


SOFTWARE_DIFFUSION = DiffusionWorkload(prompt_length=32, steps=2, repeats=1)


class DiffusionSpeed(msgspec.Struct, frozen=True, kw_only=True):
    workload: DiffusionWorkload
    canvas_length: int
    prefill_tokens_per_second: Spread
    step_ms: Spread  # with the readback and the sampler
    gpu_bytes: int  # of all buffers, the weights included
    kernels: list[KernelTime]  # of one step, if a profile was asked for


async def measure_diffusion(
    model: Model,
    chat: ChatFormat,
    workload: DiffusionWorkload,
    *,
    profile: bool,
    on_progress: OnProgress,
) -> DiffusionSpeed:
    generator = await Generator.create(
        model,
        chat,
        n_ctx=workload.prompt_length,
        n_batch=workload.n_batch,
        cache_type_k=workload.cache_type,
        cache_type_v=workload.cache_type,
    )
    # One token takes a whole canvas, and no mean entropy is below 0.
    params = CompletionParams(
        n_predict=1, seed=0, max_denoising_steps=workload.steps, confidence_threshold=0.0
    )
    random, vocab_size = np.random.default_rng(0), model.config.vocab_size
    try:
        denoiser, timings, kernels = await generator.denoiser(), [], []
        # The first run loads the programs and warms the GPU, and does not count.
        for done in range(workload.repeats + 1):
            on_progress("Timing canvas steps", done, workload.repeats + 1)
            await generator.reset()
            prompt = random.integers(0, vocab_size, workload.prompt_length).tolist()
            timings.append((await generator.complete(prompt, params)).timings)
        if profile:
            canvas = random.integers(0, vocab_size, denoiser.length)
            kernels = await profile_kernels(*await denoiser.stage(canvas, None, temperature=1.0))
        return DiffusionSpeed(
            workload=workload,
            canvas_length=denoiser.length,
            prefill_tokens_per_second=Spread.of([t.prompt_per_second for t in timings[1:]]),
            step_ms=Spread.of([t.predicted_ms / workload.steps for t in timings[1:]]),
            gpu_bytes=model.device.allocated_bytes,
            kernels=kernels,
        )
    finally:
        generator.dispose()
