"""Prefill and decoding speed through the ordinary completion loop, under several samplers."""

from dataclasses import replace
from typing import Annotated, Any, Literal, get_args

import msgspec
import numpy as np
from msgspec import Meta

from tunetab.benchmark.profile import KernelTime, OnProgress, profile_kernels
from tunetab.formats.bounds import Size
from tunetab.formats.peft import LoraWeights
from tunetab.formats.settings import Settings
from tunetab.generation.completion import CompletionParams, read_completion_params
from tunetab.generation.context import Context
from tunetab.generation.generator import Generator
from tunetab.generation.options import ContextOptions
from tunetab.generation.speed import WARM_UP_SECONDS, Speeds, measure
from tunetab.models.cache import Piece
from tunetab.models.config import ModelConfig
from tunetab.models.lora import initial_lora
from tunetab.models.model import Model
from tunetab.ops.kv_cache import CacheType
from tunetab.text.chat import ChatFormat

Variant = Literal["greedy", "default", "dry", "json", "adapter"]

# Strings are short, so that a model with random weights keeps meeting the JSON around them.
_RECORD = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 40},
        "count": {"type": "integer", "minimum": 0, "maximum": 999},
        "sold": {"type": "boolean"},
    },
    "required": ["name", "count", "sold"],
    "additionalProperties": False,
}
_FEWEST_RECORD_TOKENS = 8


class GenerationWorkload(Settings, frozen=True, kw_only=True):
    """The defaults are the workload of docs/performance.md."""

    prompt_length: Size = 512
    decode_length: Size = 128
    variants: Annotated[tuple[Variant, ...], Meta(min_length=1)] = get_args(Variant)
    parallel: Size = 1
    cache_type: CacheType = "f32"
    n_batch: Size = ContextOptions().n_batch
    n_checkpoints: Annotated[int, Meta(ge=0)] = ContextOptions().n_checkpoints
    rank: Size = 16
    warm_up_seconds: Annotated[float, Meta(ge=0)] = WARM_UP_SECONDS
    repeats: Size = 5


# A software adapter would take many minutes over the usual workload.
SOFTWARE_GENERATION = GenerationWorkload(
    prompt_length=32, decode_length=4, warm_up_seconds=0, repeats=1
)


class GenerationSpeed(msgspec.Struct, frozen=True, kw_only=True):
    workload: GenerationWorkload
    variants: dict[str, Speeds]
    gpu_bytes: int  # the most of all buffers, the base weights included
    kernels: dict[str, list[KernelTime]]  # by pass, if a profile was asked for


def _params(variant: Variant, tokens: int) -> CompletionParams:
    records = {"type": "array", "items": _RECORD, "minItems": tokens // _FEWEST_RECORD_TOKENS + 1}
    changes: dict[Variant, dict[str, Any]] = {
        "greedy": {"temperature": 0},
        "default": {},
        "dry": {"dry_multiplier": 0.8},
        "json": {"json_schema": records},
        "adapter": {"temperature": 0},
    }
    # One more, since the first token comes from the prefill.
    always = {"n_predict": tokens + 1, "ignore_eos": True, "seed": 0}
    return read_completion_params(always | changes[variant])


def _trained_lora(config: ModelConfig, rank: int) -> LoraWeights:
    """On every linear layer, with B not zero."""
    weights, random = initial_lora(config, rank=rank, alpha=2 * rank), np.random.default_rng(0)
    pairs = {
        path: (a, np.float32(0.01) * random.standard_normal(b.shape, np.float32))
        for path, (a, b) in weights.pairs.items()
    }
    return replace(weights, pairs=pairs)


async def measure_generation(
    model: Model,
    chat: ChatFormat,
    workload: GenerationWorkload,
    *,
    profile: bool,
    on_progress: OnProgress,
) -> GenerationSpeed:
    generator = await Generator.create(
        model,
        chat,
        n_ctx=workload.prompt_length + workload.decode_length,
        n_batch=workload.n_batch,
        n_parallel=workload.parallel,
        n_checkpoints=workload.n_checkpoints,
        cache_type_k=workload.cache_type,
        cache_type_v=workload.cache_type,
    )
    variants: dict[str, Speeds] = {}
    kernels: dict[str, list[KernelTime]] = {}
    gpu_bytes = 0
    try:
        for done, variant in enumerate(workload.variants):
            on_progress(f"Timing generation: {variant}", done, len(workload.variants))
            adapted = variant == "adapter"
            await generator.use_adapter(
                _trained_lora(model.config, workload.rank) if adapted else None
            )
            variants[variant] = await measure(
                generator,
                _params(variant, workload.decode_length),
                prompt_tokens=workload.prompt_length,
                sequences=workload.parallel,
                repeats=workload.repeats,
                warm_up_seconds=workload.warm_up_seconds,
            )
            gpu_bytes = max(gpu_bytes, model.device.allocated_bytes)
            suffix = " with the adapter" if adapted else ""
            if profile and f"prefill{suffix}" not in kernels:
                timed = await _profile(generator.context, workload)
                kernels[f"prefill{suffix}"], kernels[f"decode step{suffix}"] = timed
    finally:
        generator.dispose()
    return GenerationSpeed(
        workload=workload, variants=variants, gpu_bytes=gpu_bytes, kernels=kernels
    )


async def _profile(
    context: Context, workload: GenerationWorkload
) -> tuple[list[KernelTime], list[KernelTime]]:
    """One prefill pass, and one step halfway through decoding. It spoils the cache."""
    tuning = context.tuning
    ids = context.sequences[0].tokens[: min(workload.prompt_length, workload.n_batch)]
    halfway = workload.prompt_length + workload.decode_length // 2
    passes = [
        (await context.passes.body(len(ids), tuning.adapter), [Piece(0, 0, ids)]),
        (
            await context.passes.step(workload.parallel, tuning.adapter),
            [Piece(slot, halfway, [0]) for slot in range(workload.parallel)],
        ),
    ]
    timed = []
    for program, pieces in passes:
        inputs, variables = context.cache.rows(pieces)
        timed.append(
            await profile_kernels(program, inputs, variables | {"adapter_scale": tuning.scale})
        )
    context.forget()
    return timed[0], timed[1]
