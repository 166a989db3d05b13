"""The programs of one context. Each is traced when it is first needed, whatever the prompt."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunetab.generation.options import ContextOptions
from tunetab.graph.allocation import Allocation, write_tensor
from tunetab.graph.program import Program
from tunetab.graph.tensor import Count, Tensor, Variable, round_up
from tunetab.graph.trace import Trace, declare_input, declare_output, tracing
from tunetab.models.cache import Cache
from tunetab.models.decoder import Decoder
from tunetab.models.layout import Layout
from tunetab.models.lora import Adapter
from tunetab.models.model import Model
from tunetab.ops.rows import select_rows, store_rows
from tunetab.ops.tuning import FEW_ROWS


def make_decoder(model: Model, options: ContextOptions, **settings: Any) -> Decoder:
    return Decoder(
        model, rope_base=options.rope_freq_base, rope_scale=options.rope_freq_scale, **settings
    )


class Passes:
    """They hand over to each other, and to a sampler, in three tensors that outlive a run.

    An `adapter` of None gives the base model's program, in which no LoRA kernel runs.
    """

    def __init__(self, model: Model, cache: Cache, options: ContextOptions) -> None:
        self._model, self._cache, self._options = model, cache, options
        config, parallel = model.config, options.n_parallel
        self.memory = Allocation(model.device)
        self._hidden = self.memory.declare(options.n_batch, config.hidden_size)
        self.logits = self.memory.declare(parallel, round_up(config.vocab_size, 4))
        self.drawn = self.memory.declare(parallel, 1, "u32")
        # Row n of a result goes to row n of `_hidden` or `logits`.
        self._counting = self.memory.declare(max(options.n_batch, parallel), 1, "u32")
        self._programs: dict[tuple[object, ...], Program] = {}
        self._lender: Program | None = None  # of scratch buffers
        self._constants: list[tuple[NDArray[Any], Tensor, Allocation]] = []

    async def allocate(self) -> None:
        await self.memory.allocate()
        write_tensor(self._model.device, self._counting, np.arange(self._counting.rows.capacity))

    async def body(self, rows: int, adapter: Adapter | None) -> Program:
        """Extends the cache by `rows` given tokens, and keeps their last hidden states."""
        most = self._options.n_batch
        # On a GPU the tiled products take nearly as long over a few rows as over all of them.
        few = most if self._model.device.adapter.software else min(FEW_ROWS, most)
        capacity = 1 if rows == 1 else few if rows <= few else most
        if self._model.config.canvas_length:
            capacity = most  # beside the steps over a canvas, a short pass would save nothing
        trace = partial(self.trace_body, capacity, adapter)
        return await self.load(("body", capacity, adapter), trace, lends=capacity == most)

    async def head(self, rows: int) -> Program:
        """Logits of the hidden states that the input "picks" names, into the rows "targets"."""
        capacity = 1 if rows == 1 else self._options.n_parallel
        return await self.load(("head", capacity), partial(self._trace_head, capacity))

    async def norm(self) -> Program:
        """Its output is the hidden states after the final norm."""
        return await self.load(("norm",), self._trace_norm)

    async def step(self, rows: int, adapter: Adapter | None) -> Program:
        """From `drawn` to `logits`, for up to `rows` sequences."""
        capacity = 1 if rows == 1 else self._options.n_parallel
        trace = partial(self._trace_step, capacity, adapter)
        return await self.load(("step", capacity, adapter), trace)

    def _decoder(self, adapter: Adapter | None = None) -> Decoder:
        scale = Variable("adapter_scale")
        return make_decoder(
            self._model, self._options, adapter=adapter, adapter_scale=scale, cache=self._cache
        )

    def _keep(self, target: Tensor, x: Tensor) -> None:
        store_rows(target, replace(self._counting, rows=x.rows), x)

    def trace_body(self, capacity: int, adapter: Adapter | None) -> None:
        layout = Layout.declare(
            capacity, max_positions=self._cache.positions, decoding=capacity == 1
        )
        self._keep(self._hidden, self._decoder(adapter)(layout))

    def _trace_head(self, capacity: int) -> None:
        rows = Count(capacity, "rows")
        x = select_rows(self._hidden, declare_input("picks", rows, 1, "u32"))
        store_rows(self.logits, declare_input("targets", rows, 1, "u32"), self._decoder().logits(x))

    def _trace_norm(self) -> None:
        used = replace(self._hidden, rows=Count(self._options.n_batch, "rows"))
        declare_output(self._decoder().final_norm(used))

    def _trace_step(self, capacity: int, adapter: Adapter | None) -> None:
        layout = Layout.declare(capacity, max_positions=self._cache.positions, decoding=True)
        layout = replace(layout, tokens=replace(self.drawn, rows=layout.tokens.rows))
        decoder = self._decoder(adapter)
        self._keep(self.logits, decoder.logits(decoder(layout)))

    async def load(
        self, key: tuple[object, ...], trace_ops: Callable[[], None], *, lends: bool = False
    ) -> Program:
        """The program of that key, which shares constants and scratch buffers with the others."""
        if key not in self._programs:
            with tracing(self._model.device.adapter) as trace:
                trace_ops()
            await self._share_constants(trace)
            program = await Program.load(self._model.device, trace, sharing=self._lender)
            self._programs[key] = program
            if lends and self._lender is None:
                self._lender = program
        return self._programs[key]

    async def _share_constants(self, trace: Trace) -> None:
        """Points the trace at one copy of each table: RoPE's grows with the context."""
        for tensor, values in trace.constants:
            shared = await self._constant(tensor, values)
            tensor.storage.persistent, tensor.storage.buffer = True, shared.storage.buffer
        trace.constants.clear()

    async def _constant(self, like: Tensor, values: NDArray[Any]) -> Tensor:
        for known, tensor, _ in self._constants:
            if tensor.dtype == like.dtype and np.array_equal(known, values):
                return tensor
        memory = Allocation(self._model.device)
        tensor = memory.declare(like.rows, like.width, like.dtype)
        await memory.allocate()
        self._constants.append((values, tensor, memory))
        write_tensor(self._model.device, tensor, values)
        return tensor

    def unload(self) -> None:
        """Frees every program, since any may have borrowed from one that binds an old adapter."""
        for program in self._programs.values():
            program.dispose()
        self._programs.clear()
        self._lender = None

    def dispose(self) -> None:
        self.unload()
        while self._constants:
            self._constants.pop()[2].dispose()
        self.memory.dispose()
