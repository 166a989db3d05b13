"""Rotary position embedding."""

import numpy as np
from numpy.typing import NDArray

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.autograd import Gradients, record
from tunetab.graph.tensor import Tensor, new_like
from tunetab.graph.trace import launch


def rope_angles(frequencies: NDArray[np.float32], positions: int) -> NDArray[np.float32]:
    """[positions, cosines then sines]. Made here since WGSL specifies them only on [-pi, pi]."""
    # The angle is rounded to f32, as in the models' own training.
    angles = np.outer(np.arange(positions, dtype=np.float32), frequencies)
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=1)


def rope(x: Tensor, places: Tensor, angles: Tensor, *, head_size: int) -> Tensor:
    """Turns the first `angles.width` values of each head, pairing their two halves.

    The last column of `places` [rows, 4] is the position.
    """
    if angles.width % 2 or angles.width > head_size or x.width % head_size:
        raise ValueError(f"cannot turn {angles.width} of each {head_size} in rows of {x.width}")
    unit = 1 if angles.width % 8 or head_size % 4 else 4

    def turn(x: Tensor, direction: float) -> Tensor:
        y = new_like(x)
        launch(
            load_kernel("rope", QUADS=unit == 4),
            (x.rows.scaled(x.width, per=256 * unit),),
            x=x,
            places=places,
            angles=angles,
            y=y,
            rows=x.rows,
            width=x.width // unit,
            head=head_size // unit,
            pairs=angles.width // (2 * unit),
            direction=direction,
        )
        return y

    def rule(dy: Tensor, gradients: Gradients) -> None:
        gradients.add(x, turn(dy, -1.0))

    y = turn(x, 1.0)
    # Keeping x to remake y would save nothing, unless x can be remade too.
    if x.storage.remake:
        y.storage.remake = lambda saved: turn(saved(x), 1.0)
    record(y, [x], rule)
    return y
