"""A frozen linear layer, with LoRA and the residual folded into its product."""

from typing import NamedTuple

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.autograd import Gradients, record
from tunetab.graph.tensor import Tensor, ceil_div
from tunetab.graph.trace import Scalar, launch
from tunetab.ops import tuning
from tunetab.ops.product import LowRankTerm, product


class Lora(NamedTuple):
    """With B stored transposed, the backward pass is the forward pass with the two swapped."""

    a: Tensor  # [rank, inputs]
    b_transposed: Tensor  # [rank, outputs]
    scale: Scalar


def linear(
    x: Tensor, weight: Tensor, *, lora: Lora | None = None, addend: Tensor | None = None
) -> Tensor:
    """x @ weight.T + scale * x @ A.T @ B.T + addend, for weight [outputs, inputs].

    The addend is the residual stream, or a frozen bias of one row.
    """
    term = _term(x, lora.a, lora.b_transposed, lora.scale) if lora else None
    y = product(x, weight, transposed=True, term=term, addend=addend)

    def rule(dy: Tensor, gradients: Gradients) -> None:
        gradients.add(addend, dy)
        back = _term(dy, lora.b_transposed, lora.a, lora.scale) if lora else None
        if lora and term and back and lora.a.needs_gradient:
            _add_gradient(gradients.of_parameter(lora.b_transposed), term.low_rank, dy)
            _add_gradient(gradients.of_parameter(lora.a), back.low_rank, gradients.saved(x))
        gradients.accumulate(
            x, lambda earlier: product(dy, weight, transposed=False, term=back, addend=earlier)
        )

    record(y, [x, addend, lora.a if lora else None], rule)
    return y


def _term(x: Tensor, down: Tensor, lift: Tensor, scale: Scalar) -> LowRankTerm:
    return LowRankTerm(product(x, down, transposed=True, scale=scale), lift)


def _add_gradient(gradient: Tensor, low_rank: Tensor, x: Tensor) -> None:
    lanes, rank_quads = tuning.low_rank_gradient_tile()
    launch(
        load_kernel("product/low_rank_gradient", RANK_QUADS=rank_quads, **lanes.constants),
        (ceil_div(low_rank.width, 4 * rank_quads), ceil_div(x.width, 4 * lanes.rows)),
        work=2 * x.rows.capacity * low_rank.width * x.width,
        low_rank=low_rank,
        x=x,
        gradient=gradient,
        rows=x.rows,
        columns=x.width // 4,
        rank=low_rank.width // 4,
    )
