"""Rescaling every value alike. Neither op has a gradient rule."""

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.tensor import Count, Tensor, new_like, require_shape
from tunetab.graph.trace import launch
from tunetab.ops.quads import quad_count, quad_grid


def scaled(x: Tensor, factor: Tensor) -> Tensor:
    require_shape("the factor", factor, Count(1), 1)
    y = new_like(x)
    launch(load_kernel("scale"), quad_grid(x), x=x, factor=factor, y=y, quads=quad_count(x))
    return y


def soft_capped(x: Tensor, cap: float) -> Tensor:
    """cap * tanh(x / cap)."""
    y = new_like(x)
    launch(load_kernel("soft_cap"), quad_grid(x), x=x, y=y, quads=quad_count(x), cap=cap)
    return y
