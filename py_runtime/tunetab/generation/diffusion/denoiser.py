"""The passes over a canvas that follows a context's first sequence."""

from dataclasses import replace
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tunetab.errors import TunetabError
from tunetab.formats.arrays import Floats
from tunetab.generation.context import Context
from tunetab.generation.passes import make_decoder
from tunetab.graph.allocation import Allocation, read_tensor, write_tensor
from tunetab.graph.program import Inputs, Program, Variables
from tunetab.graph.tensor import Tensor, Variable, new_tensor
from tunetab.graph.trace import declare_input, declare_output
from tunetab.models.cache import Piece
from tunetab.models.layout import Ids, Layout, Rows
from tunetab.ops.canvas import Prediction, fill_canvas, predict
from tunetab.ops.product import product
from tunetab.ops.scaling import soft_capped
from tunetab.ops.vocabulary import chunk_columns

# A logit over any temperature in this range stays far within f32.
_TEMPERATURES = (1e-12, 1e12)
_LARGEST_LOGIT = 1e30  # given ones may be minus infinity


class SelfConditioning:
    """Stands for a step's prediction, which stays on the GPU until the next step replaces it."""


class CanvasStep(NamedTuple):
    argmax: NDArray[np.int64]
    entropies: Floats  # in nats, of softmax(logits / temperature)
    self_conditioning: SelfConditioning


# The last step's state, or logits [canvas, vocabulary] already divided by their temperature.
Conditioning = SelfConditioning | ArrayLike | None


class Denoiser:
    """A canvas's keys and values use the cache past the sequence's, which holds nothing yet."""

    def __init__(self, context: Context) -> None:
        """Only declares its tensors; `create` gives one that can run."""
        self._context, self._model, config = context, context.model, context.model.config
        if not config.canvas_length:
            raise TunetabError(f"{self._model.name} has no canvas: it writes a token at a time.")
        self.length = rows = config.canvas_length
        self.memory = Allocation(self._model.device)
        declare, hidden = self.memory.declare, config.hidden_size
        self._signal = declare(rows, hidden)
        self._last = Prediction(declare(rows, 2), declare(rows, 1, "u32"), declare(rows, hidden))
        self._state: SelfConditioning | None = None

    @classmethod
    async def create(cls, context: Context) -> Self:
        denoiser = cls(context)
        await denoiser.memory.allocate()
        return denoiser

    async def logits(self, canvas: Ids, conditioning: Conditioning) -> Floats:
        """[canvas, vocabulary], after soft-capping."""
        rows = await self._prepare(canvas, conditioning)
        program = await self._context.passes.load(("canvas logits",), self._trace_logits)
        program.run(*rows)
        chunks = [read_tensor(self._model.device, x) for x in program.plan.trace.outputs]
        logits = np.concatenate([await chunk for chunk in chunks], axis=1)
        return logits[:, : self._model.config.vocab_size]

    async def step(
        self,
        canvas: Ids,
        conditioning: Conditioning,
        *,
        temperature: float,
        keys: Ids | None = None,
    ) -> CanvasStep:
        """`canvas` may hold LAST_DRAWN, and `keys` fix what this step draws for each position."""
        program, inputs, variables = await self.stage(
            canvas, conditioning, temperature=temperature, keys=keys
        )
        program.run(inputs, variables)
        argmax, entropies = (await read_tensor(self._model.device, self._last.summary)).T
        if (argmax < 0).any():
            raise TunetabError(
                "The model's logits hold NaN or infinity. Its weights may be damaged."
            )
        self._state = SelfConditioning()
        return CanvasStep(argmax.astype(np.int64), entropies.copy(), self._state)

    async def stage(
        self,
        canvas: Ids,
        conditioning: Conditioning,
        *,
        temperature: float,
        keys: Ids | None = None,
    ) -> tuple[Program, Inputs, Variables]:
        """All of a step but its run."""
        low, high = _TEMPERATURES
        if not isinstance(temperature, Real) or not low <= float(temperature) <= high:
            raise TunetabError(f"The temperature must be {low:g} to {high:g}, not {temperature!r}.")
        inputs, variables = await self._prepare(canvas, conditioning)
        inputs["keys"] = np.zeros(self.length, np.uint32) if keys is None else np.asarray(keys)
        program = await self._context.passes.load(("canvas step",), self.trace_step)
        self._state = None
        return program, inputs, variables | {"temperature": temperature}

    async def _prepare(self, canvas: Ids, conditioning: Conditioning) -> Rows:
        sequence = self._context.sequences[0]
        if len(canvas) != self.length:
            raise TunetabError(f"A canvas has {self.length} tokens, not {len(canvas)}.")
        if not sequence.tokens:
            raise TunetabError("The context is empty. A canvas follows a prompt, so advance first.")
        await self._context.catch_up([sequence])
        await self._condition(conditioning)
        return self._context.cache.rows([Piece(0, len(sequence.tokens), canvas)], causal=False)

    async def _condition(self, conditioning: Conditioning) -> None:
        device, signal = self._model.device, self._signal
        if conditioning is None:
            write_tensor(device, signal, np.zeros((self.length, signal.width), np.float32))
        elif isinstance(conditioning, SelfConditioning):
            if conditioning is not self._state:
                raise TunetabError(
                    "Only the self-conditioning of this context's last step is kept."
                )
            device.copy([self._last.mean_embedding.binding], [signal.binding])
        else:
            inputs = self._chunked(conditioning)
            program = await self._context.passes.load(("given logits",), self._trace_given_logits)
            program.run(inputs, {})

    def _chunked(self, given: ArrayLike) -> Inputs:
        logits, shape = np.asarray(given), (self.length, self._model.config.vocab_size)
        if logits.dtype.kind not in "fiu" or logits.shape != shape or not (logits < np.inf).all():
            raise TunetabError(
                f"Self-conditioning takes a step's state, or logits of shape {shape} with no NaN "
                "or positive infinity."
            )
        table = self._model.embedding
        inputs: dict[str, Floats] = {"keys": np.zeros(self.length, np.float32)}
        for first, part in table.chunks(self._chunk_columns()):
            chunk = inputs[f"logits {first}"] = np.zeros((self.length, part.rows.capacity), "f4")
            real = logits[:, first : first + chunk.shape[1]].astype(np.float64)
            chunk[:, : real.shape[1]] = real.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
        return inputs

    def _chunk_columns(self) -> int:
        return chunk_columns(self._signal.rows, self._model.device.adapter)

    def _trace_hidden(self) -> Tensor:
        context = self._context
        decoder = make_decoder(self._model, context.options, cache=context.cache)
        layout = Layout.declare(self.length, max_positions=context.cache.positions, canvas=True)
        layout = replace(layout, tokens=fill_canvas(layout.tokens, self._last.drawn))
        return decoder.final_norm(decoder(layout, self._signal))

    def _trace_chunk(self, hidden: Tensor, embeddings: Tensor) -> Tensor:
        logits, cap = product(hidden, embeddings, transposed=True), self._model.config.logit_cap
        return logits if cap is None else soft_capped(logits, cap)

    def _trace_logits(self) -> None:
        hidden = self._trace_hidden()
        for _, embeddings in self._model.embedding.chunks(self._chunk_columns()):
            declare_output(self._trace_chunk(hidden, embeddings))

    def trace_step(self) -> None:
        hidden = self._trace_hidden()
        predict(
            lambda _, embeddings: self._trace_chunk(hidden, embeddings),
            self._model.embedding,
            declare_input("keys", self.length, 1, "u32"),
            temperature=Variable("temperature"),
            embedding_scale=self._model.config.embedding_scale,
            into=self._last,
        )

    def _trace_given_logits(self) -> None:
        rows = self.length
        predict(
            lambda first, part: declare_input(f"logits {first}", rows, part.rows.capacity),
            self._model.embedding,
            declare_input("keys", rows, 1, "u32"),
            temperature=1.0,
            embedding_scale=self._model.config.embedding_scale,
            into=Prediction(new_tensor(rows, 2), new_tensor(rows, 1, "u32"), self._signal),
        )

    def dispose(self) -> None:
        self.memory.dispose()
