"""Several layers' products on a few rows in one dispatch: decoding is bound by their count."""

from collections.abc import Sequence
from dataclasses import replace

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.tensor import Count, Tensor, ceil_div, new_tensor, tensor_size
from tunetab.graph.trace import Scalar, launch
from tunetab.ops.product import NO_NORM, LowRankTerm, input_of, narrow_variant

MOST_LAYERS = 4
# Every weight type packs this many values into whole blocks.
_WHOLE_BLOCKS = 256


def _values_between(first: Tensor, later: Tensor) -> int:
    return (later.offset - first.offset) * _WHOLE_BLOCKS // tensor_size(_WHOLE_BLOCKS, first.dtype)


def _spanning(tensors: Sequence[Tensor]) -> Tensor:
    first, last = tensors[0], tensors[-1]
    values = _values_between(first, last) + last.rows.capacity * last.width
    return replace(first, rows=Count(1), width=values)


def products_side_by_side(
    x: Tensor, weights: Sequence[Tensor], terms: Sequence[LowRankTerm | None]
) -> list[Tensor]:
    """x @ weight.T + term for each pair, with no gradient rule.

    The weights lie in one storage, in order, and so do the lifts. The terms' columns adjoin.
    """
    outputs = [new_tensor(x.rows, weight.rows.capacity) for weight in weights]
    present = [term for term in terms if term]
    variant = narrow_variant(x.rows.capacity, x.width, outputs[0].width, weights[0])
    operands: dict[str, Tensor | Scalar] = {
        f"{name}{index}": 0
        for name in ("columns", "rank", "weights", "lift")
        for index in range(MOST_LAYERS)
    }
    for index, (weight, term, y) in enumerate(zip(weights, terms, outputs, strict=True)):
        operands[f"y{index}"] = y
        operands[f"columns{index}"] = y.width // 4
        operands[f"weights{index}"] = _values_between(weights[0], weight) // 4
        if term:
            operands[f"rank{index}"] = term.low_rank.width // 4
            operands[f"lift{index}"] = _values_between(present[0].lift, term.lift) // 4
    source = input_of(x, fusing=not present)
    operands |= NO_NORM | dict(source.operands)
    kernel = load_kernel(
        "product/narrow",
        **variant.constants | {"SEVERAL": True},
        **source.constants,
        FORMAT=weights[0].dtype,
        LOW_RANK=bool(present),
        ADDEND=False,
        THIRD=len(weights) > 2,
        FOURTH=len(weights) > 3,
    )
    launch(
        kernel,
        (sum(ceil_div(y.width, variant.columns) for y in outputs), x.rows.scaled(per=variant.rows)),
        work=2 * x.rows.capacity * x.width * sum(y.width for y in outputs),
        weights=_spanning(weights),
        low_rank=present[0].low_rank.tensor if present else None,
        lift=_spanning([term.lift for term in present]) if present else None,
        rows=x.rows,
        depth=x.width // 4,
        low_rank_first=present[0].low_rank.first // 4 if present else 0,
        low_rank_step=present[0].low_rank.tensor.width // 4 if present else 0,
        **operands,
    )
    return outputs
