"""Sequences in progress: their cache, and the passes that extend it. It knows only token ids."""

import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import NamedTuple, Self

import numpy as np

from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab.formats.arrays import Floats
from tunetab.formats.settings import read_settings
from tunetab.generation.options import DEFAULT_CONTEXT, ContextOptions
from tunetab.generation.passes import Passes
from tunetab.generation.sequence import CachedSequence, common_length
from tunetab.gpu.device import describe_bytes, start_reading
from tunetab.graph.allocation import read_tensor, write_tensor
from tunetab.graph.program import Program
from tunetab.graph.tensor import Count
from tunetab.models.cache import Cache, Piece
from tunetab.models.lora import Adapter
from tunetab.models.model import Model


class Tuning(NamedTuple):
    """What a cache's values depend on that can change while the context lives."""

    adapter: Adapter | None = None
    version: int = 0
    scale: float = 0.0


def check_scale(scale: object) -> float:
    if not isinstance(scale, Real) or not math.isfinite(scale):
        raise TunetabError(f"An adapter's scale must be a finite number, not {scale!r}.")
    return float(scale)


class Context:
    """One caller at a time; a `Generator` sees to that. Any wait in here may be cancelled."""

    def __init__(self, model: Model, options: ContextOptions) -> None:
        self.model = model
        self.options = options
        self.n_ctx = options.n_ctx or min(DEFAULT_CONTEXT, model.config.max_positions)
        self.cache = Cache(
            model,
            self.n_ctx + (model.config.canvas_length or 0),  # a canvas can follow a full context
            sequences=options.n_parallel,
            key_type=options.cache_type_k,
            value_type=options.cache_type_v,
        )
        self.passes = Passes(model, self.cache, options)
        self.logits, self.drawn = self.passes.logits, self.passes.drawn
        self.sequences: list[CachedSequence] = []
        self._adapter: Adapter | None = None
        self._adapter_scale = 1.0
        self._cached_under = Tuning()
        self._stepper: tuple[Program, Tuning] | None = None

    @classmethod
    async def create(
        cls, model: Model, *, adapter: Adapter | None = None, **options: object
    ) -> Self:
        """`options` are those of `ContextOptions`."""
        context = cls(model, read_settings(ContextOptions, options))
        context.adapter = adapter
        try:
            await context._allocate()
        except BaseException:
            context.dispose()
            raise
        return context

    async def _allocate(self) -> None:
        try:
            await self.cache.memory.allocate()
            await self.passes.allocate()
        except OutOfMemoryError as error:
            size = describe_bytes(self.cache.memory.size + self.passes.memory.size)
            tokens = self.n_ctx * self.options.n_parallel
            raise OutOfMemoryError(f"A context of {tokens} tokens needs {size}. {error}") from error
        # Only the first sequence holds a conversation that is worth going back in.
        most = [self.options.n_checkpoints] + [0] * (self.options.n_parallel - 1)
        self.sequences = [
            CachedSequence(self.cache, slot, most_states=count) for slot, count in enumerate(most)
        ]

    @property
    def adapter(self) -> Adapter | None:
        return self._adapter

    @adapter.setter
    def adapter(self, adapter: Adapter | None) -> None:
        if not isinstance(adapter, Adapter | None):
            raise TunetabError(
                f"An adapter is an Adapter or LoraWeights, not {type(adapter).__name__}. "
                "read_peft makes the weights from a PEFT folder's files."
            )
        here = self.model.device, self.model.fingerprint
        if adapter is not None and (adapter.device, adapter.model_fingerprint) != here:
            raise TunetabError(
                "The adapter was put on the GPU for another model. Give its weights instead."
            )
        if self._adapter not in (None, adapter):
            self.passes.unload()
        self._adapter = adapter

    @property
    def adapter_scale(self) -> float:
        """The adapter's strength: 0 is the base model."""
        return self._adapter_scale

    @adapter_scale.setter
    def adapter_scale(self, scale: float) -> None:
        self._adapter_scale = check_scale(scale)

    @property
    def tuning(self) -> Tuning:
        adapter = self._adapter
        if adapter is None or not self._adapter_scale * adapter.scale:
            return Tuning()
        return Tuning(adapter, adapter.version, self._adapter_scale * adapter.scale)

    @property
    def stale(self) -> bool:
        """Whether the adapter, its weights or its scale changed since the cache was filled."""
        return self._cached_under != self.tuning

    def refresh(self) -> None:
        if self.stale:
            self.forget()

    def forget(self) -> None:
        """Empties the cache. The sequences keep their tokens, which the next pass runs again."""
        for sequence in self.sequences:
            sequence.keep_cached(0)
        self._cached_under = self.tuning

    def reusable(self, sequence: CachedSequence, ids: Sequence[int]) -> int:
        """How much of `ids` is cached, short of the last token, whose logits are not kept."""
        self.refresh()
        return sequence.kept_at(common_length(sequence.tokens, ids[:-1]))

    def assign(self, sequence: CachedSequence, ids: Sequence[int]) -> int:
        """Makes `ids` the sequence's tokens, and gives how many of them need no pass."""
        self._check(ids, after=0)
        sequence.rewind(self.reusable(sequence, ids))
        sequence.tokens = list(ids)
        return sequence.computed

    def append(self, sequence: CachedSequence, ids: Sequence[int]) -> None:
        self._check(ids, after=len(sequence.tokens))
        sequence.tokens += map(int, ids)

    def _check(self, ids: Sequence[int], *, after: int) -> None:
        if not len(ids):
            raise TunetabError("There is no token to run the model on.")
        if after + len(ids) > self.n_ctx:
            raise TunetabError(f"{after + len(ids)} tokens do not fit a context of {self.n_ctx}.")
        self.model.config.check_token_ids(ids)

    async def feed(self, sequence: CachedSequence, ids: Sequence[int], *, row: int = 0) -> None:
        """Appends tokens, and queues the passes that leave the next logits in `logits[row]`."""
        self.append(sequence, ids)
        await self.catch_up([sequence], logit_rows={sequence.slot: row})

    async def advance(self, ids: Sequence[int]) -> Floats:
        """Appends tokens to the first sequence, and gives the logits that follow."""
        await self.feed(self.sequences[0], ids)
        logits: Floats = (await self.read_logits())[0]
        return logits

    async def catch_up(
        self,
        sequences: Iterable[CachedSequence],
        *,
        logit_rows: Mapping[int, int] | None = None,
        prompts: bool = False,
        after_pass: Callable[[list[Piece]], None] | None = None,
    ) -> None:
        """Queues passes over the tokens that the cache lacks, several sequences to a pass.

        `logit_rows` names, by slot, the rows of `logits` to fill; no other sequence runs the head.
        """
        ordered, rows = sorted(sequences, key=lambda sequence: sequence.slot), logit_rows or {}
        queued = 0
        while True:
            self.refresh()
            pieces = self._next_pieces(ordered, prompts=prompts)
            if not pieces:
                return
            ends = np.cumsum([len(piece.tokens) for piece in pieces]).tolist()
            picks = {
                end - 1: rows[slot]
                for end, (slot, cached, tokens) in zip(ends, pieces, strict=True)
                if slot in rows and cached + len(tokens) == len(self.sequences[slot].tokens)
            }
            tuning = self.tuning
            if queued >= self.options.n_batch:
                await self.model.device.check()  # a short queue lets a cancellation take effect
                queued = 0
            body = await self.passes.body(ends[-1], tuning.adapter)
            head = await self.passes.head(len(picks)) if picks else None
            if self.tuning != tuning:
                continue
            self._run(body, pieces, tuning)
            queued += ends[-1]
            if head:
                inputs = {"picks": np.array([*picks]), "targets": np.array([*picks.values()])}
                head.run(inputs, {"rows": len(picks)})
            if after_pass:
                after_pass(pieces)

    def _next_pieces(self, sequences: list[CachedSequence], *, prompts: bool) -> list[Piece]:
        pieces, room = [], self.options.n_batch
        for sequence in sequences:
            start, end = sequence.computed, min(len(sequence.tokens), sequence.computed + room)
            if start >= end:
                continue
            stop = sequence.prompt_stop() if prompts else None
            if stop == start:
                sequence.save_state(of_prompt=True)
            elif stop is not None:
                end = min(end, stop)
            pieces.append(Piece(sequence.slot, start, sequence.tokens[start:end]))
            room -= end - start
        return pieces

    def _run(self, program: Program, pieces: list[Piece], tuning: Tuning) -> None:
        for piece in pieces:
            self.sequences[piece.slot].save_state(of_prompt=False)
        inputs, variables = self.cache.rows(pieces)
        program.run(inputs, variables | {"adapter_scale": tuning.scale})
        for piece in pieces:
            self.sequences[piece.slot].computed += len(piece.tokens)

    async def prepare_steps(self, count: int) -> None:
        """Gets `step` ready for up to `count` sequences, under the adapter as it is now."""
        tuning = self.tuning
        self._stepper = await self.passes.step(count, tuning.adapter), tuning

    def write_drawn(self, ids: Sequence[int]) -> None:
        write_tensor(self.model.device, self.drawn, np.array(ids))

    def step(self, sequences: Sequence[CachedSequence]) -> None:
        """Queues one token for each sequence, from its row of `drawn` to its row of `logits`."""
        if self._stepper is None:
            raise ValueError("step() comes after prepare_steps()")
        program, tuning = self._stepper
        if any(len(s.tokens) > s.computed or s.computed >= self.n_ctx for s in sequences):
            raise ValueError("a sequence that is full, or has tokens to catch up on, cannot step")
        if tuning != self._cached_under or self.stale:
            # The cache becomes a mixture, which no adapter's values will ever match.
            self._cached_under = Tuning(version=-1)
        self._run(program, [Piece(s.slot, s.computed, [0]) for s in sequences], tuning)

    def read_logits(self, rows: int = 1) -> Awaitable[Floats]:
        """[rows, vocabulary], as they stand after the work queued so far."""
        pending = read_tensor(self.model.device, replace(self.logits, rows=Count(rows)))

        async def collect() -> Floats:
            return (await pending)[:, : self.model.config.vocab_size].copy()

        return start_reading(collect())

    def dispose(self) -> None:
        for sequence in self.sequences:
            sequence.dispose()
        self.passes.dispose()
        self.cache.memory.dispose()
