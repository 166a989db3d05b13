"""Dropout whose mask is computed from keys, and never stored."""

import zlib
from typing import NamedTuple

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.autograd import Gradients, record
from tunetab.graph.tensor import Tensor, new_like
from tunetab.graph.trace import launch
from tunetab.ops.quads import quad_grid, quads_in_row


class Dropout(NamedTuple):
    rate: float
    keys: Tensor  # [rows, 1] u32: equal keys give equal masks
    salt: int = 0

    def at(self, place: str) -> "Dropout":
        """With masks unrelated to those of any other place."""
        return self._replace(salt=zlib.crc32(place.encode()))


def dropped(x: Tensor, dropout: Dropout) -> Tensor:
    """x with each value zeroed at `dropout.rate`, and the others scaled to keep its mean."""

    def masked(values: Tensor, addend: Tensor | None = None) -> Tensor:
        y = new_like(values)
        launch(
            load_kernel("dropout", ADDEND=addend is not None),
            quad_grid(y),
            x=values,
            keys=dropout.keys,
            addend=addend,
            y=y,
            rows=y.rows,
            width=quads_in_row(y),
            salt=dropout.salt,
            threshold=int(dropout.rate * 2**32),
            boost=1 / (1 - dropout.rate),
        )
        return y

    def rule(dy: Tensor, gradients: Gradients) -> None:
        gradients.accumulate(x, lambda earlier: masked(dy, earlier))

    y = masked(x)
    y.storage.remake = lambda saved: masked(saved(x))
    record(y, [x], rule)
    return y
