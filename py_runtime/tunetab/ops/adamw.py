"""Gradient clipping and AdamW over flat tensors, with no round trip to the host."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.tensor import Tensor, Variable, ceil_div, new_tensor
from tunetab.graph.trace import launch
from tunetab.ops.quads import quad_count, quad_grid
from tunetab.ops.tuning import WHOLE_WORKGROUP

# The gradients that one workgroup of wgsl/optimizer/squares.wgsl sums.
_SQUARES_RUN = 4096


class Bank(NamedTuple):
    """Four tensors of one shape."""

    parameters: Tensor
    gradients: Tensor
    first_moments: Tensor
    second_moments: Tensor


def adamw_variables(
    step: int, *, lr: float, betas: tuple[float, float], eps: float, weight_decay: float
) -> dict[str, float]:
    """The variables of `clip_and_update`, but for `max_norm`. Steps count from 1."""
    return {
        "rate1": 1 - betas[0],
        "rate2": 1 - betas[1],
        "eps": eps,
        "step_size": lr / (1 - betas[0] ** step),
        "unbias": 1 / math.sqrt(1 - betas[1] ** step),
        "keep": 1 - lr * weight_decay,
    }


def clip_and_update(banks: Sequence[Bank], totals: Tensor, verdict: Tensor) -> None:
    """Updates the banks and zeroes their gradients.

    `verdict` is [1, 4]: the norm before clipping, the clipping factor, and a flag. The flag is set
    if the norm or the loss, `totals[0]`, is not finite; while it is set nothing is updated.
    """
    runs = [ceil_div(bank.gradients.size // 4, _SQUARES_RUN) for bank in banks]
    squares = new_tensor(1, sum(runs))
    for index, bank in enumerate(banks):
        launch(
            load_kernel("optimizer/squares", **WHOLE_WORKGROUP.constants),
            (runs[index],),
            gradients=bank.gradients,
            squares=squares,
            quads=quad_count(bank.gradients),
            first=sum(runs[:index]),
        )
    launch(
        load_kernel("optimizer/clip", **WHOLE_WORKGROUP.constants),
        (1,),
        squares=squares,
        totals=totals,
        verdict=verdict,
        count=sum(runs),
        max_norm=Variable("max_norm"),
    )
    kernel = load_kernel("optimizer/adamw")
    terms = {name: Variable(name) for name, kind in kernel.args.items() if kind == "f32"}
    for bank in banks:
        quads = quad_count(bank.parameters)
        launch(
            kernel,
            quad_grid(bank.parameters),
            work=0,
            verdict=verdict,
            quads=quads,
            **bank._asdict(),
            **terms,
        )


def update_average(parameters: Tensor, average: Tensor, verdict: Tensor) -> None:
    """Moves `average` the variable "average_rate" of the way, if `clip_and_update` updated."""
    launch(
        load_kernel("optimizer/average"),
        quad_grid(average),
        verdict=verdict,
        parameters=parameters,
        average=average,
        quads=quad_count(average),
        rate=Variable("average_rate"),
    )
