"""Picking and reordering equal blocks of columns, such as heads."""

from collections.abc import Sequence

import numpy as np

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.autograd import Gradients, record
from tunetab.graph.tensor import Tensor, new_tensor
from tunetab.graph.trace import declare_constant, launch
from tunetab.ops.quads import quad_count, quad_grid


def pick_blocks(x: Tensor, blocks: Sequence[int], *, size: int) -> Tensor:
    """The given distinct blocks of each row, in the given order."""
    count = x.width // size
    if size % 4 or x.width % size or len(set(blocks) & set(range(count))) != len(blocks):
        raise ValueError(f"rows of {x.width} have no blocks {blocks} of {size}")

    def run(x: Tensor, sources: Sequence[int], addend: Tensor | None = None) -> Tensor:
        y = new_tensor(x.rows, len(sources) * size)
        launch(
            load_kernel("pick_blocks", ADDEND=addend is not None),
            quad_grid(y),
            x=x,
            sources=declare_constant(np.array([sources]), "u32"),
            addend=addend,
            y=y,
            quads=quad_count(y),
            block=size // 4,
            x_blocks=x.width // size,
            y_blocks=len(sources),
        )
        return y

    def rule(dy: Tensor, gradients: Gradients) -> None:
        inverse = [blocks.index(i) if i in blocks else len(blocks) for i in range(count)]
        gradients.accumulate(x, lambda earlier: run(dy, inverse, earlier))

    y = run(x, blocks)
    if x.storage.remake:
        y.storage.remake = lambda saved: run(saved(x), blocks)
    record(y, [x], rule)
    return y
