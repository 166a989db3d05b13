"""Times prefill and decoding through the ordinary completion loop."""

import statistics
import time
from collections.abc import Awaitable, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np

from tunetab.errors import TunetabError
from tunetab.generation.completion import CompletionParams, CompletionResult

if TYPE_CHECKING:
    from tunetab.generation.generator import Generator

# An idle GPU drops its clock, and takes about this long to raise it.
WARM_UP_SECONDS = 0.5


class Spread(msgspec.Struct, frozen=True):
    mean: float
    deviation: float
    samples: list[float]

    @classmethod
    def of(cls, samples: Sequence[float]) -> Self:
        deviation = statistics.stdev(samples) if len(samples) > 1 else 0.0
        return cls(statistics.fmean(samples), deviation, list(samples))


class Speeds(msgspec.Struct, frozen=True, kw_only=True):
    """Rates are of all sequences together."""

    prefill_tokens_per_second: Spread
    first_token_ms: Spread
    decode_tokens_per_second: Spread
    decode_steps: int  # tokens in a repeat that followed a pass of their own


class BenchResult(Speeds, frozen=True, kw_only=True):
    model: str
    weight_bytes: int
    parameters: int
    pp: int
    tg: int
    pl: int


async def measure(
    generator: "Generator",
    params: CompletionParams,
    *,
    prompt_tokens: int,
    sequences: int,
    repeats: int,
    warm_up_seconds: float,
) -> Speeds:
    """A first run loads the programs; more follow until the GPU is warm; then those that count."""
    random = np.random.default_rng(0)

    def trial() -> Awaitable[tuple[float, float, float, int]]:
        prompts = random.integers(0, generator.config.vocab_size, (sequences, prompt_tokens))
        return _trial(generator, prompts.tolist(), params)

    await trial()
    warm_at = time.perf_counter() + warm_up_seconds
    while time.perf_counter() < warm_at:
        await trial()
    trials = [await trial() for _ in range(repeats)]
    prefill, first_token, decode, steps = zip(*trials, strict=True)
    return Speeds(
        prefill_tokens_per_second=Spread.of(prefill),
        first_token_ms=Spread.of(first_token),
        decode_tokens_per_second=Spread.of(decode),
        decode_steps=min(steps),
    )


async def _trial(
    generator: "Generator", prompts: list[list[int]], params: CompletionParams
) -> tuple[float, float, float, int]:
    await generator.reset()
    started, first_token = time.perf_counter(), 0.0
    results = []
    async with aclosing(generator.generate_batch(prompts, params)) as events:
        async for _, event in events:
            first_token = first_token or time.perf_counter() - started
            if isinstance(event, CompletionResult):
                results.append(event)
    timings = [result.timings for result in results]
    # A sequence's first token is drawn from the prefill's logits, so it does not count.
    steps = sum(timing.predicted_n - 1 for timing in timings)
    return (
        1000 * sum(t.prompt_n for t in timings) / max(t.prompt_ms for t in timings),
        1000 * first_token,
        1000 * steps / max(t.predicted_ms for t in timings),
        steps,
    )


async def bench(like: "Generator", *, pp: int, tg: int, pl: int, nr: int) -> BenchResult:
    for name, value in {"pp": pp, "tg": tg, "pl": pl, "nr": nr}.items():
        if not isinstance(value, int) or value < 1:
            raise TunetabError(f"{name} must be a whole number of at least 1, not {value!r}.")
    like.config.require_next_token("decoding speed (`tunetab bench` times its steps)")
    context, model = like.context, like.context.model
    options = msgspec.structs.asdict(context.options) | {"n_ctx": pp + tg, "n_parallel": pl}
    generator = await type(like).create(
        model, like.chat, context.adapter, adapter_scale=context.adapter_scale, **options
    )
    try:
        speeds = await measure(
            generator,
            CompletionParams(temperature=0, n_predict=tg + 1, ignore_eos=True),
            prompt_tokens=pp,
            sequences=pl,
            repeats=nr,
            warm_up_seconds=0 if model.device.adapter.software else WARM_UP_SECONDS,
        )
    finally:
        generator.dispose()
    return BenchResult(
        model=model.name,
        weight_bytes=model.memory.size,
        parameters=model.config.parameters,
        pp=pp,
        tg=tg,
        pl=pl,
        **msgspec.structs.asdict(speeds),
    )
