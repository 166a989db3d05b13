"""The token loop: draw from the logits, feed the token, and again, for a batch of sequences."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial
from typing import Generic, NamedTuple, Protocol, TypeVar, cast

from tunetab.generation.completion import TokenProb
from tunetab.generation.sampling.candidates import Candidates
from tunetab.generation.sampling.device import DeviceSampler
from tunetab.generation.sampling.sampler import Choice, ReadLogits, Sampler
from tunetab.gpu.device import start_reading


class CachedSequence(Protocol):
    @property
    def slot(self) -> int: ...

    @property
    def tokens(self) -> Sequence[int]: ...

    def confirm(self, token: int, /) -> None:
        """Names the token that the oldest unconfirmed step fed."""

    def rewind(self, length: int, /) -> None:
        """Drops the unconfirmed steps too."""


SequenceT = TypeVar("SequenceT", bound=CachedSequence)


class Stepper(Protocol[SequenceT]):
    """What the loop needs of a context. Row i of its logits and tokens is a step's sequence i."""

    @property
    def stale(self) -> bool: ...

    async def prepare_steps(self, count: int, /) -> None: ...

    def write_drawn(self, ids: list[int], /) -> None: ...

    def step(self, sequences: list[SequenceT], /) -> None: ...


class Drawn(NamedTuple):
    index: int  # type: ignore[assignment]  # of the run
    token: int
    probs: list[TokenProb] | None


class Run(Generic[SequenceT]):
    """One completion. It ends at an end token, after `most` tokens, or on `stop`."""

    def __init__(
        self, sequence: SequenceT, sampler: Sampler, *, most: int, negative: SequenceT | None = None
    ) -> None:
        self.sequences = [sequence] if negative is None else [sequence, negative]
        self.sampler = sampler
        self.remaining = most
        # The last token drawn. The sequences get it once the token after it is accepted, so that
        # what they hold does not depend on how far ahead the GPU ran.
        self.pending: int | None = None

    @property
    def finished(self) -> bool:
        return self.remaining <= 0

    def stop(self) -> None:
        self.remaining = 0

    def accept(self, choice: Choice) -> None:
        if self.pending is not None:
            for sequence in self.sequences:
                sequence.confirm(self.pending)
        self.pending = choice.token
        self.sampler.accept(choice)
        self.remaining = 0 if choice.token in self.sampler.lexicon.end_ids else self.remaining - 1


async def decode(
    context: Stepper[SequenceT], gpu: DeviceSampler, runs: Sequence[Run[SequenceT]]
) -> AsyncGenerator[Drawn, None]:
    """Draws until every run has finished, or until the context goes stale.

    On entry the logits of the runs' sequences, sorted by slot, are the context's first rows. On
    any exit, each sequence holds what it did then and all but the last of the tokens drawn for it.
    """
    try:
        batch = _Batch(context, gpu, dict(enumerate(runs)))
        await context.prepare_steps(len(batch.sequences))
        while True:
            ahead = all(run.sampler.runs_ahead for run in batch.runs.values())
            async with aclosing(batch.run_ahead() if ahead else batch.run_in_turns()) as tokens:
                async for drawn in tokens:
                    yield drawn
            # Rows close up when a run leaves, so nothing may be in flight across that change.
            live = {index: run for index, run in batch.runs.items() if not run.finished}
            if not live:
                return
            batch = _Batch(context, gpu, live)
            await context.prepare_steps(len(batch.sequences))
            if context.stale:
                return
            batch.feed_pending()
    finally:
        for run in runs:
            run.pending = None
            for sequence in run.sequences:
                sequence.rewind(len(sequence.tokens))


class _Batch(Generic[SequenceT]):
    """Runs that step together, until one of them finishes."""

    def __init__(
        self, context: Stepper[SequenceT], gpu: DeviceSampler, runs: dict[int, Run[SequenceT]]
    ) -> None:
        self.runs = runs
        self._context = context
        self._gpu = gpu
        owners = [(sequence, run) for run in runs.values() for sequence in run.sequences]
        owners.sort(key=lambda owner: owner[0].slot)
        self.sequences = [sequence for sequence, _ in owners]
        self._owners = [run for _, run in owners]
        rows = {sequence.slot: row for row, sequence in enumerate(self.sequences)}
        # Of each run, its own row and its negative's.
        self._rows = [
            (rows[run.sequences[0].slot], rows[run.sequences[-1].slot]) for run in runs.values()
        ]
        self._drawing: bool | None = None

    def _assign(self, *, drawing: bool) -> None:
        if drawing != self._drawing:
            self._drawing = drawing
            placed = zip(self.runs.values(), self._rows, strict=True)
            self._gpu.assign([run.sampler.selection(*at, drawing=drawing) for run, at in placed])

    @property
    def _may_step(self) -> bool:
        return not self._context.stale and not any(run.finished for run in self.runs.values())

    def feed_pending(self) -> None:
        self._context.write_drawn([cast(int, run.pending) for run in self._owners])
        self._context.step(self.sequences)

    async def run_ahead(self) -> AsyncGenerator[Drawn, None]:
        """The GPU draws and feeds itself, and the host learns the tokens later."""
        gpu, pace, runs = self._gpu, self._gpu.pace, self.runs.values()
        self._assign(drawing=True)
        gpu.set_edits([run.sampler.edits.current() for run in runs])
        pace.restart()
        unqueued = min(run.remaining for run in runs) - 1
        # The first token travels alone: it needs no step, and the user is waiting for it.
        flights = deque([self._queue_burst(1, ahead=0, stepping=False)])
        ahead = 1
        while not all(run.finished for run in runs):
            while len(flights) < pace.bursts_in_flight and unqueued > 0 and self._may_step:
                size = min(pace.burst, unqueued)
                flights.append(self._queue_burst(size, ahead=ahead))
                unqueued, ahead = unqueued - size, ahead + size
            if not flights:
                return
            steps = gpu.burst_tokens(await flights.popleft())
            pace.arrived(len(steps), at=time.perf_counter())
            ahead -= len(steps)
            for tokens in steps:
                for (index, run), token in zip(self.runs.items(), tokens, strict=True):
                    if not run.finished:
                        run.accept(choice := run.sampler.adopt(token))
                        yield Drawn(index, choice.token, None)

    def _queue_burst(
        self, size: int, *, ahead: int, stepping: bool = True
    ) -> asyncio.Future[bytes]:
        samplers = [run.sampler for run in self.runs.values()]
        self._gpu.begin_burst(
            [[sampler.chance(ahead + step) for sampler in samplers] for step in range(size)]
        )
        for _ in range(size):
            if stepping:
                self._context.step(self.sequences)
            self._gpu.draw()
        return start_reading(self._gpu.end_burst(size))

    async def run_in_turns(self) -> AsyncGenerator[Drawn, None]:
        """Each draw waits for the host to have seen the token before it."""
        gpu, runs = self._gpu, self.runs.values()
        on_device = all(run.sampler.on_device for run in runs)
        while not all(run.finished for run in runs):
            masks = [run.sampler.cheap_mask() for run in runs] if on_device else [None]
            stepped = False
            if None in masks:
                choices = await self._choose_on_host()
            else:
                self._assign(drawing=True)
                gpu.set_edits([run.sampler.edits.current() for run in runs])
                gpu.set_masks(cast(list[bytes], masks))
                flight = self._queue_burst(1, ahead=0, stepping=False)
                # The next step needs only the token, so it runs while the host prepares its draw.
                wanted = self._may_step and all(run.remaining > 1 for run in runs)
                if stepped := wanted and gpu.pace.bursts_in_flight > 1:
                    self._context.step(self.sequences)
                (tokens,) = gpu.burst_tokens(await flight)
                choices = [
                    None if run.finished else run.sampler.adopt(token)
                    for run, token in zip(runs, tokens, strict=True)
                ]
            for (index, run), choice in zip(self.runs.items(), choices, strict=True):
                if choice and not run.finished:
                    run.accept(choice)
                    yield Drawn(index, choice.token, choice.probs)
            if not stepped:
                if not self._may_step:
                    return
                self.feed_pending()

    async def _choose_on_host(self) -> list[Choice | None]:
        gpu, runs = self._gpu, self.runs.values()
        self._assign(drawing=False)
        gpu.set_masks([])
        readers = [partial(gpu.read_logits, own) for own, _ in self._rows]
        softmaxes = {}
        if any(run.sampler.reports_softmax for run in runs):
            unedited = await gpu.likeliest(edited=False)
            for run, likeliest, read in zip(runs, unedited, readers, strict=True):
                if run.sampler.reports_softmax:
                    softmaxes[run] = await run.sampler.softmax(likeliest, read)

        async def choose(run: Run[SequenceT], head: Candidates, read: ReadLogits) -> Choice | None:
            if run.finished:
                return None
            choice = await run.sampler.choose(head, read)
            return choice._replace(probs=softmaxes.get(run, choice.probs))

        gpu.set_edits([run.sampler.edits.current() for run in runs])
        choosing = list(map(choose, runs, await gpu.likeliest(), readers))
        # Side by side, so that their readbacks overlap. One alone is spared the cost of a task.
        return await asyncio.gather(*choosing) if len(choosing) > 1 else [await choosing[0]]
