"""What a model holds inside for a prompt: embeddings, and the activations around a module."""

from collections.abc import Awaitable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tunetab.errors import TunetabError
from tunetab.formats.arrays import Floats
from tunetab.formats.peft import layer_and_module
from tunetab.generation.context import Context
from tunetab.generation.options import EmbeddingOptions
from tunetab.generation.passes import make_decoder
from tunetab.generation.sequence import CachedSequence
from tunetab.graph.allocation import read_tensor
from tunetab.graph.program import Program
from tunetab.graph.tensor import Count, Tensor, round_up
from tunetab.graph.trace import declare_output, tracing
from tunetab.models.cache import Piece
from tunetab.models.config import ModelConfig
from tunetab.models.layout import Layout, packed_rows

_POOLINGS = ("none", "mean", "first", "last")
_INT16_RANGE = 32760


class Activations(NamedTuple):
    module: str  # its whole path
    module_input: Floats  # [tokens, the module's inputs]
    layer_output: Floats  # [tokens, hidden]


def _first_rows(context: Context, tensor: Tensor, rows: int) -> Awaitable[Floats]:
    return read_tensor(context.model.device, replace(tensor, rows=Count(rows)))


async def hidden_states(context: Context, sequence: CachedSequence, *, count: int) -> Floats:
    """Catches up, and gives the last `count` states after the final norm. They must be pending."""
    norm, wanted = await context.passes.norm(), len(sequence.tokens) - count
    reads: list[tuple[int, Awaitable[Floats]]] = []

    def read(pieces: list[Piece]) -> None:
        (piece,) = pieces
        if piece.cached + len(piece.tokens) > wanted:
            norm.run({}, {"rows": len(piece.tokens)})
            states = _first_rows(context, norm.plan.trace.outputs[0], len(piece.tokens))
            reads.append((piece.cached, states))

    await context.catch_up([sequence], after_pass=read)
    states = np.empty((count, context.model.config.hidden_size), np.float32)
    for start, pending in reads:  # later ones overwrite those of an adapter that then changed
        rows, first = await pending, max(start, wanted)
        states[first - wanted : start + len(rows) - wanted] = rows[first - start :]
    return states


async def embed(context: Context, ids: Sequence[int], options: EmbeddingOptions) -> Floats:
    """[hidden], or [tokens, hidden] with no pooling."""
    kind, sequence = options.pooling_type, context.sequences[0]
    pooling = _POOLINGS[kind] if isinstance(kind, int) else kind
    context.assign(sequence, ids)
    if pooling != "last":
        sequence.keep_cached(0)
    states = await hidden_states(context, sequence, count=1 if pooling == "last" else len(ids))
    if pooling != "none":
        states = states.mean(axis=0, dtype=np.float64) if pooling == "mean" else states[0]
    return normalize(states, options.embd_normalize)


def normalize(vectors: Floats, order: int) -> Floats:
    """Along the last axis. A vector of zeros stays so."""
    if order < 0:
        return vectors.astype(np.float32)
    # Dividing by the largest magnitude first keeps a high power from overflowing.
    largest = np.abs(vectors).max(axis=-1, keepdims=True).astype(np.float64)
    scaled = vectors / np.where(largest == 0, 1, largest)
    if order == 0:
        return (_INT16_RANGE * scaled).astype(np.float32)
    norm = np.linalg.norm(scaled, order, axis=-1, keepdims=True)
    unit: Floats = (scaled / np.maximum(norm, 1)).astype(np.float32)
    return unit


def _module_path(config: ModelConfig, layer: int, module: str) -> str:
    if not isinstance(layer, int) or not -config.layers <= layer < config.layers:
        raise TunetabError(f"The model has no layer {layer!r}. It has 0 to {config.layers - 1}.")
    places = {layer_and_module(path): path for path in config.linear_shapes()}
    paths = {name: path for (n, name), path in places.items() if n == layer % config.layers}
    if module not in paths:
        raise TunetabError(f"Layer {layer} has no module {module!r}. It has {', '.join(paths)}.")
    return paths[module]


async def activations(
    context: Context, ids: Sequence[int], *, layer: int, module: str
) -> Activations:
    """Under the frozen base, in one pass that has no cache and stops at the layer."""
    model = context.model
    model.config.require_trainable()
    path = _module_path(model.config, layer, module)
    names = f"{path}.input", f"model.layers.{layer % model.config.layers}"
    seen: dict[str, Tensor] = {}
    with tracing(model.device.adapter) as trace:
        capacity = round_up(len(ids), max(context.options.n_batch, 2))
        decoder = make_decoder(model, context.options, observe=seen.__setitem__)
        decoder(Layout.declare(capacity, max_positions=len(ids)))
        outputs = [declare_output(seen[name]) for name in names]
    program = await Program.load(model.device, trace)
    try:
        program.run(*packed_rows([ids]))
        inputs, output = (_first_rows(context, tensor, len(ids)) for tensor in outputs)
        return Activations(path, (await inputs).copy(), (await output).copy())
    finally:
        program.dispose()
