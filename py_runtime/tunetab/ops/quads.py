"""Sizes for the kernels in which a thread handles one quad: four neighbouring values."""

from tunetab.graph.tensor import Count, Tensor


def quads_in_row(x: Tensor) -> int:
    if x.width % 4:
        raise ValueError(f"rows must hold a multiple of 4 values, not {x.width}")
    return x.width // 4


def quad_count(x: Tensor) -> Count:
    return x.rows.scaled(quads_in_row(x))


def quad_grid(x: Tensor) -> tuple[Count]:
    return (quad_count(x).scaled(per=256),)
