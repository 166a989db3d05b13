"""A sequence in progress: its cache, and the programs that extend it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab.gpu.device import describe_bytes
from tunetab.graph.allocation import read_tensor
from tunetab.graph.program import Program
from tunetab.graph.tensor import Variable
from tunetab.graph.trace import declare_input, declare_output, tracing
from tunetab.models.cache import Cache, Piece
from tunetab.models.decoder import Decoder
from tunetab.models.layout import Layout
from tunetab.models.lora import Adapter
from tunetab.models.model import Model
from tunetab.ops.rows import select_rows

_PREFILL_ROWS = 512


class Context:
    def __init__(self, model: Model, n_ctx: int, adapter: Adapter | None) -> None:
        self.model = model
        self.n_ctx = n_ctx
        self.adapter = adapter
        self.tokens: list[int] = []
        self._adapter_scale = 1.0
        self._adapter_version = self._current_version
        self._cache = Cache(model, n_ctx)
        # By rows, and by whether the adapter is on: with it off, none of its kernels run.
        self._programs: dict[tuple[int, bool], Program] = {}

    @classmethod
    async def create(
        cls, model: Model, *, n_ctx: int = 2048, adapter: Adapter | None = None
    ) -> "Context":
        if n_ctx < 1:
            raise TunetabError(f"The context must hold at least 1 token, not {n_ctx}.")
        context = cls(model, n_ctx, adapter)
        try:
            await context._cache.memory.allocate()
        except OutOfMemoryError as error:
            size = describe_bytes(context._cache.memory.size)
            raise OutOfMemoryError(f"A context of {n_ctx} tokens needs {size}. {error}") from error
        return context

    @property
    def adapter_scale(self) -> float:
        """The adapter's strength: 0 is the base model. Changing it empties the cache."""
        return self._adapter_scale

    @adapter_scale.setter
    def adapter_scale(self, scale: float) -> None:
        if scale != self._adapter_scale:
            self._adapter_scale = scale
            self.tokens = []

    @property
    def _current_version(self) -> int:
        return self.adapter.version if self.adapter else 0

    def reuse_prefix(self, ids: Sequence[int]) -> int:
        """Rewinds to what is cached of `ids`, short of its last token, and gives that length."""
        kept = 0
        if self._adapter_version == self._current_version:
            for cached, wanted in zip(self.tokens, ids[:-1], strict=False):
                if cached != wanted:
                    break
                kept += 1
        if self.model.config.delta_net and kept < len(self.tokens):
            kept = 0  # a recurrent state cannot go back
        self.tokens = self.tokens[:kept]
        return kept

    async def advance(self, ids: Sequence[int]) -> NDArray[np.float32]:
        """Appends tokens, and gives the logits that follow the last one."""
        self._check(ids)
        wanted = [*self.tokens, *ids]
        if self._adapter_version != self._current_version:
            self._adapter_version = self._current_version
            self.tokens = []
        device = self.model.device
        scale = self._adapter_scale * (self.adapter.scale if self.adapter else 0)
        while len(self.tokens) < len(wanted):
            done = len(self.tokens)
            chunk = wanted[done : done + _PREFILL_ROWS]
            program = await self._program(1 if len(chunk) == 1 else _PREFILL_ROWS, scale != 0)
            inputs, variables = self._cache.rows([Piece(0, done, chunk)])
            inputs["last"] = np.array([len(chunk) - 1])
            program.run(inputs, variables | {"adapter_scale": scale})
            # Before the wait, which may be cancelled: a recurrent state has moved on regardless.
            self.tokens = wanted[: done + len(chunk)]
            logits = await read_tensor(device, program.plan.trace.outputs[0])
        return logits[0, : self.model.config.vocab_size].copy()

    def _check(self, ids: Sequence[int]) -> None:
        if not len(ids):
            raise TunetabError("There is no token to run the model on.")
        if len(self.tokens) + len(ids) > self.n_ctx:
            raise TunetabError(
                f"{len(self.tokens) + len(ids)} tokens do not fit a context of {self.n_ctx}."
            )
        self.model.config.check_token_ids(ids)

    async def _program(self, rows: int, adapted: bool) -> Program:
        if (rows, adapted) not in self._programs:
            decoder = Decoder(
                self.model,
                adapter=self.adapter if adapted else None,
                adapter_scale=Variable("adapter_scale"),
                cache=self._cache,
            )
            with tracing(self.model.device.adapter) as trace:
                x = decoder(Layout.declare(rows, max_positions=self.n_ctx, decoding=rows == 1))
                if rows > 1:
                    x = select_rows(x, declare_input("last", 1, 1, "u32"))
                declare_output(decoder.logits(x))
            self._programs[rows, adapted] = await Program.load(self.model.device, trace)
        return self._programs[rows, adapted]

    def dispose(self) -> None:
        for program in self._programs.values():
            program.dispose()
        self._programs.clear()
        self._cache.memory.dispose()
