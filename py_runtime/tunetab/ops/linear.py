"""Frozen linear layers, with LoRA and the residual folded into their products."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.autograd import Gradients, differentiating, record
from tunetab.graph.tensor import Tensor, ceil_div, new_like, new_tensor
from tunetab.graph.trace import Scalar, launch
from tunetab.ops import tuning
from tunetab.ops.dropout import Dropout, dropped
from tunetab.ops.product import NO_NORM, Columns, LowRankTerm, product
from tunetab.ops.side_by_side import MOST_LAYERS, products_side_by_side


class Layer(NamedTuple):
    weight: Tensor  # [outputs, inputs]
    # [rank, outputs]. Stored so, it enters the backward pass just as A enters the forward pass.
    b_transposed: Tensor | None = None
    # The residual stream, or a frozen bias of one row.
    addend: Tensor | None = None


class Lora(NamedTuple):
    a: Tensor  # [ranks, inputs]: the A of each adapted layer, in the layers' order
    scale: Scalar
    # Of A's input alone. The layers share one mask.
    dropout: Dropout | None = None


def linear(x: Tensor, layers: Sequence[Layer], lora: Lora | None = None) -> list[Tensor]:
    """x @ weight.T + scale * x @ A.T @ B.T + addend, for each of the layers that read x.

    Their A matrices are stacked, so x is read once for all of them, and once for their gradients.
    """
    trained = [lora.a] if lora else []
    decoding = x.rows.capacity <= tuning.FEW_ROWS and not differentiating(x, *trained)
    # Software adapters pay for arithmetic and for compiling, not for dispatches.
    fusing = decoding and tuning.uses_barriers()
    terms: list[LowRankTerm | None] = [None] * len(layers)
    if lora:
        x, low_rank = _project_down(x, lora, fusing=fusing)
        first = 0
        for index, layer in enumerate(layers):
            if b := layer.b_transposed:
                terms[index] = LowRankTerm(Columns(low_rank, first, b.rows.capacity), b)
                first += b.rows.capacity
        if first != low_rank.width:
            raise ValueError(f"A has {low_rank.width} rows, and the ranks add up to {first}")

    outputs = []
    for _, pairs in groupby(zip(layers, terms, strict=True), lambda pair: pair[0].weight.storage):
        group, shares = zip(*pairs, strict=True)
        lifts = {term.lift.storage for term in shares if term}
        plain = all(layer.addend is None for layer in group)
        if fusing and plain and 1 < len(group) <= MOST_LAYERS and len(lifts) <= 1:
            outputs += products_side_by_side(x, [layer.weight for layer in group], shares)
        else:
            outputs += [_layer(x, *pair, lora) for pair in zip(group, shares, strict=True)]
    return outputs


def _project_down(x: Tensor, lora: Lora, *, fusing: bool) -> tuple[Tensor, Tensor]:
    """x, and scale * dropout(x) @ A.T."""
    formula = x.storage.formula
    if formula and fusing and not lora.dropout:
        # Nothing reads the first x then, so the dispatch that made it is dropped.
        x, low_rank = new_like(x), new_tensor(x.rows, lora.a.rows.capacity)
        lanes = tuning.Lanes(256, 256)
        launch(
            load_kernel("product/input_and_low_rank", **formula.constants, **lanes.constants),
            (low_rank.width, x.rows),
            work=0,
            a=lora.a,
            input=x,
            low_rank=low_rank,
            depth=x.width // 4,
            rank=low_rank.width,
            scale=lora.scale,
            **NO_NORM | dict(formula.operands),
        )
        return x, low_rank

    seen = dropped(x, lora.dropout) if lora.dropout else x

    # Its gradient arrives already scaled. Without dropout, each layer passes its share on to x.
    def rule(d_low_rank: Tensor, gradients: Gradients) -> None:
        _add_gradient(gradients.of_parameter(lora.a), Columns.of(d_low_rank), gradients.saved(seen))
        if lora.dropout and seen.needs_gradient:
            gradients.add(seen, product(d_low_rank, lora.a, transposed=False))

    low_rank = product(seen, lora.a, transposed=True, scale=lora.scale)
    record(low_rank, [lora.a], rule)
    return x, low_rank


def _layer(x: Tensor, layer: Layer, term: LowRankTerm | None, lora: Lora | None) -> Tensor:
    weight, b_transposed, addend = layer
    y = product(x, weight, transposed=True, term=term, addend=addend)

    def rule(dy: Tensor, gradients: Gradients) -> None:
        gradients.add(addend, dy)
        back = None
        if lora and term and b_transposed:
            low_rank = term.low_rank
            # The layers fill one tensor between them, each its own columns.
            whole = gradients.take(low_rank.tensor) or new_like(low_rank.tensor)
            gradients.add(low_rank.tensor, whole)
            share = low_rank._replace(tensor=whole)
            product(dy, b_transposed, transposed=True, scale=lora.scale, into=share)
            back = None if lora.dropout else LowRankTerm(share, lora.a, low_rank.first)
            if b_transposed.needs_gradient:
                _add_gradient(gradients.of_parameter(b_transposed), low_rank, dy)
        gradients.accumulate(
            x, lambda earlier: product(dy, weight, transposed=False, term=back, addend=earlier)
        )

    record(y, [x, addend, b_transposed], rule)
    return y


def _add_gradient(gradient: Tensor, low_rank: Columns, x: Tensor) -> None:
    tile = tuning.low_rank_gradient_tile(x.rows.capacity, low_rank.width, x.width)
    kernel = load_kernel(
        "product/low_rank_gradient",
        THREADS=tile.threads,
        LANES=tile.lanes,
        BARRIERS=tile.lanes > 1,
        RANK_QUADS=tile.rank_quads,
        BATCH=tile.batch,
    )
    columns = 4 * tile.threads // tile.lanes
    launch(
        kernel,
        (ceil_div(low_rank.width, 4 * tile.rank_quads), ceil_div(x.width, columns)),
        work=2 * x.rows.capacity * low_rank.width * x.width,
        low_rank=low_rank.tensor,
        x=x,
        gradient=gradient,
        rows=x.rows,
        columns=x.width // 4,
        rank=low_rank.width // 4,
        low_rank_first=low_rank.first // 4,
        low_rank_step=low_rank.tensor.width // 4,
    )
