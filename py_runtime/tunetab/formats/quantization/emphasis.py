"""Which columns of a matrix to keep most exactly, judged without any calibration text.

A few neurons of a trained MLP fire thousands of times harder than the rest, and most of what
rounding does to a model comes through their columns of down_proj. Those columns show in the
weights, because each holds a value tens of times the matrix's root mean square.
"""

from collections.abc import Iterable

import numpy as np

from tunetab.formats.arrays import Floats
from tunetab.formats.manifest import WeightType

# This and the sixth power were chosen by the Fisher information of SmolLM2-360M's columns.
_NOTABLE_PEAK = 8
# Beyond this, a group's other values would no longer steer its fit in f32.
_MOST_EMPHASIS = 4096


def has_emphasis(name: str, dtype: WeightType) -> bool:
    """Q8_0 has no search to steer."""
    return dtype != "q8_0" and name.endswith(".down_proj.weight")


def column_emphasis(pieces: Iterable[Floats]) -> Floats:
    """A factor for each column's squared error, from the matrix as pieces of [rows, columns]."""
    peaks = np.zeros(1)
    squares, count = np.zeros(1), 0
    # `quantize` refuses values that are not finite.
    with np.errstate(invalid="ignore"):
        for rows in pieces:
            peaks = np.maximum(peaks, np.abs(rows).max(axis=0))
            squares = squares + np.square(rows, dtype=np.float64).sum(axis=0)
            count += rows.size
        excess = peaks * peaks / (_NOTABLE_PEAK**2 * (squares.sum() / count or 1))
    return np.minimum(1 + excess * excess * excess, _MOST_EMPHASIS).astype(np.float32)
