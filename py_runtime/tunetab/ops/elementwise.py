"""Arithmetic on the few values that a loss is made of: one for each token, example or pair."""

import math
from typing import Literal, get_args

import numpy as np

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.autograd import Gradients, record
from tunetab.graph.tensor import Tensor, new_like, require_shape
from tunetab.graph.trace import declare_constant, launch

Binary = Literal["add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "above"]
Unary = Literal["abs", "exp", "log", "sigmoid", "log_sigmoid", "log1m_exp"]

_CODES = {name.upper(): code for code, name in enumerate(get_args(Binary) + get_args(Unary))}


def unary(operation: Unary, x: Tensor) -> Tensor:
    return _apply(operation, x, x, sloped=1)


def binary(operation: Binary, x: Tensor | float, z: Tensor | float) -> Tensor:
    """Of two tensors of one shape, or of a tensor and a number. "above" gives 1 or 0."""
    return _apply(operation, x, z, sloped=0 if operation == "above" else 2)


def _apply(operation: str, x: Tensor | float, z: Tensor | float, *, sloped: int) -> Tensor:
    """The first `sloped` operands get a gradient."""
    shaped, *others = (operand for operand in (x, z) if isinstance(operand, Tensor))
    for other in others:
        require_shape("the second operand", other, *shaped.shape)
    count = shaped.rows.scaled(shaped.width)
    xs, zs = (
        operand if isinstance(operand, Tensor) else declare_constant(np.array([[operand]]))
        for operand in (x, z)
    )

    def run(dy: Tensor | None = None, operand: int = 0) -> Tensor:
        y = new_like(shaped)
        launch(
            load_kernel("loss/elementwise", BACKWARD=dy is not None, **_CODES),
            (count.scaled(per=64),),
            xs=xs,
            zs=zs,
            dy=dy,
            y=y,
            count=count,
            operation=_CODES[operation.upper()],
            operand=operand,
            x_step=int(xs is x),
            z_step=int(zs is z),
            nan=math.nan,
        )
        return y

    inputs = [xs, zs][:sloped]

    def rule(dy: Tensor, gradients: Gradients) -> None:
        for index, operand in enumerate(inputs):
            gradients.add(operand, run(dy, index))

    y = run()
    record(y, inputs, rule)
    return y
