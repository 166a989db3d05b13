"""Where each row of a forward pass stands: its token, its position and the keys that it sees."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tunetab.graph.tensor import Count, Tensor
from tunetab.graph.trace import declare_input

Ids = Sequence[int] | NDArray[np.integer]
LayoutInputs = dict[str, NDArray[np.integer]]


@dataclass(frozen=True)
class Layout:
    tokens: Tensor
    positions: Tensor
    spans: Tensor  # see ops.attention
    max_positions: int

    @classmethod
    def declare(cls, rows: Count, *, max_positions: int) -> "Layout":
        """Program inputs, which `packed_inputs` or `continued_inputs` fill."""
        return cls(
            declare_input("tokens", rows, 1, "u32"),
            declare_input("positions", rows, 1, "u32"),
            declare_input("spans", rows, 4, "u32"),
            max_positions,
        )


def packed_inputs(segments: Sequence[Ids]) -> LayoutInputs:
    """Sequences laid end to end. Each starts at position 0 and sees only itself."""
    lengths = [len(segment) for segment in segments]
    ends = np.repeat(np.cumsum(lengths), lengths)
    starts = ends - np.repeat(lengths, lengths)
    rows = np.arange(len(ends))
    return {
        "tokens": np.concatenate(segments),
        "positions": rows - starts,
        "spans": np.stack([starts, rows + 1, rows, ends], axis=1),
    }


def continued_inputs(tokens: Ids, cached: int) -> LayoutInputs:
    """Tokens that follow the first `cached` rows of a cache."""
    positions = cached + np.arange(len(tokens))
    spans = np.zeros((len(tokens), 4), positions.dtype)
    spans[:, 1] = positions + 1
    return {"tokens": np.asarray(tokens), "positions": positions, "spans": spans}
