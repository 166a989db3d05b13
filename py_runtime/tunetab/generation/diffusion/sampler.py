"""The entropy-bound sampler: denoises one canvas after another until the answer ends."""

import numpy as np
from numpy.typing import NDArray

from tunetab.formats.arrays import Floats
from tunetab.generation.answer import Answer
from tunetab.generation.completion import Canvas
from tunetab.generation.context import Context
from tunetab.generation.diffusion.denoiser import Denoiser
from tunetab.generation.diffusion.params import Schedule
from tunetab.generation.snapshot import Snapshot, start_from
from tunetab.ops.canvas import LAST_DRAWN


def accepted_positions(entropies: Floats, bound: float) -> NDArray[np.bool_]:
    """The surest positions, as many as have entropies within `bound` in sum, the largest aside.

    That sum bounds what they tell of each other, so they can be drawn independently.
    """
    order = np.argsort(entropies, kind="stable")
    ascending = entropies[order].astype(np.float64)
    accepted = np.empty(len(order), np.bool_)
    accepted[order] = np.cumsum(ascending) - ascending <= bound
    return accepted


class CanvasSampler:
    """Writes one answer."""

    def __init__(
        self, context: Context, denoiser: Denoiser, answer: Answer, schedule: Schedule
    ) -> None:
        self._context, self._denoiser = context, denoiser
        self._answer, self._schedule = answer, schedule
        self._random = np.random.default_rng(
            None if answer.params.seed == -1 else answer.params.seed
        )

    async def write(self, prefix: Snapshot | None) -> None:
        context, answer, sequence = self._context, self._answer, self._context.sequences[0]
        answer.begin(cached=start_from(prefix, context, sequence, answer.prompt))
        await context.catch_up([sequence])
        await context.model.device.check()
        answer.end_prefill()
        while not answer.finished:
            first = len(answer.drawn)
            for token in await self._denoise(first // self._denoiser.length):
                if not answer.finished:
                    answer.add(token, None)
            # As after any completion, the sequence ends up with all but the last token drawn.
            if kept := answer.drawn[first : -1 if answer.finished else None]:
                context.append(sequence, kept)

    def _uniform(self, count: int) -> NDArray[np.int64]:
        return self._random.integers(0, count, self._denoiser.length)

    async def _denoise(self, index: int) -> list[int]:
        schedule, vocab_size = self._schedule, self._context.model.config.vocab_size
        canvas, state = self._uniform(vocab_size), None
        draft: list[int] = []
        unchanged = 0
        for step in range(1, schedule.max_denoising_steps + 1):
            argmax, entropies, state = await self._denoiser.step(
                canvas, state, temperature=schedule.temperature(step), keys=self._uniform(2**32)
            )
            accepted = accepted_positions(entropies, schedule.entropy_bound)
            canvas = np.where(accepted, np.int64(LAST_DRAWN), self._uniform(vocab_size))
            before, draft = draft, argmax.tolist()
            unchanged = unchanged + 1 if draft == before else 0
            self._answer.show(
                Canvas(
                    index=index,
                    step=step,
                    most_steps=schedule.max_denoising_steps,
                    token_ids=draft,
                    texts=self._answer.preview(draft),
                    accepted=accepted.tolist(),
                )
            )
            stable = unchanged >= schedule.stability_threshold
            if stable and entropies.mean() < schedule.confidence_threshold:
                break
        return draft
