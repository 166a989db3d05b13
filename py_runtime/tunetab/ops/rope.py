"""Rotary position embedding."""

import numpy as np
from numpy.typing import NDArray

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.autograd import Gradients, record
from tunetab.graph.tensor import Tensor, new_like
from tunetab.graph.trace import launch
from tunetab.ops.quads import quad_grid, quads_in_row


def rope_angles(frequencies: NDArray[np.float32], positions: int) -> NDArray[np.float32]:
    """[positions, cosines then sines]. Made here since WGSL specifies them only on [-pi, pi]."""
    # The angle is rounded to f32, as in the models' own training.
    angles = np.outer(np.arange(positions, dtype=np.float32), frequencies)
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=1)


def rope(x: Tensor, positions: Tensor, angles: Tensor, *, head_size: int) -> Tensor:
    """Turns the first `angles.width` values of each head, pairing their two halves."""
    if angles.width % 8 or angles.width > head_size or x.width % head_size:
        raise ValueError(f"cannot turn {angles.width} of each {head_size} in rows of {x.width}")

    def turn(x: Tensor, direction: float) -> Tensor:
        y = new_like(x)
        launch(
            load_kernel("rope"),
            quad_grid(x),
            x=x,
            positions=positions,
            angles=angles,
            y=y,
            rows=x.rows,
            width=quads_in_row(x),
            head=head_size // 4,
            pairs=angles.width // 8,
            direction=direction,
        )
        return y

    def rule(dy: Tensor, gradients: Gradients) -> None:
        gradients.add(x, turn(dy, -1.0))

    y = turn(x, 1.0)
    # Keeping x to remake y would save nothing, unless x can be remade too.
    if remake_x := x.storage.remake:
        y.storage.remake = lambda: turn(remake_x(), 1.0)
    record(y, [x], rule)
    return y
