"""Where each row of a forward pass stands: its token, its position and the rows that it sees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tunetab.graph.tensor import Count, Tensor
from tunetab.graph.trace import declare_input

Ids = Sequence[int] | NDArray[np.integer]


@dataclass(frozen=True)
class Layout:
    tokens: Tensor
    # Of each row: its row in a cache, its sequence's slot there, the rows of that sequence before
    # it in this run, and its position.
    places: Tensor
    spans: Tensor  # see ops.attention
    segments: Tensor  # see ops.delta_rule
    history_rows: Tensor  # where each row goes in a cached convolution's history, or NO_ROW
    max_positions: int
    # Every sequence has a single row.
    decoding: bool
    # The rows are a block-diffusion model's canvas, and all see each other.
    canvas: bool

    @classmethod
    def declare(
        cls, capacity: int, *, max_positions: int, decoding: bool = False, canvas: bool = False
    ) -> "Layout":
        """Program inputs, which `packed_rows` or `Cache.rows` fill."""
        rows = Count(capacity) if canvas else Count(capacity, "rows")
        return cls(
            declare_input("tokens", rows, 1, "u32"),
            declare_input("places", rows, 4, "u32"),
            declare_input("spans", rows, 4, "u32"),
            declare_input("segments", Count(capacity, "segments"), 4, "u32"),
            declare_input("history_rows", rows, 1, "u32"),
            max_positions,
            decoding,
            canvas,
        )


class Rows(NamedTuple):
    """A Layout's values for one run of a program."""

    inputs: dict[str, NDArray[np.integer]]
    variables: dict[str, float]


def packed_rows(segments: Sequence[Ids]) -> Rows:
    """Sequences laid end to end. Each starts at position 0 and sees only itself."""
    lengths = np.array([len(segment) for segment in segments])
    ends = np.cumsum(lengths)
    starts = ends - lengths
    rows = np.arange(ends[-1])
    first = np.repeat(starts, lengths)
    inputs = {
        "tokens": np.concatenate(segments),
        "places": np.stack([rows, 0 * rows, rows - first, rows - first], axis=1),
        "spans": np.stack([first, rows + 1, rows, np.repeat(ends, lengths)], axis=1),
        "segments": np.stack([starts, ends, 0 * ends, 0 * ends], axis=1),
    }
    return Rows(inputs, {"rows": len(rows), "segments": len(segments)})
