"""What the quantisers share.

They hold a group of 32 values as a column, [32, groups], so that every numpy call runs along long
rows. They use only correctly rounded operations in a fixed order, never BLAS or einsum, because a
checkpoint is bound to its model's bytes and has to find the same ones on another machine.
"""

import numpy as np
from numpy.typing import NDArray

from tunetab.formats.arrays import Bytes, Floats

GROUP = 32


def as_columns(values: Floats) -> Floats:
    return np.ascontiguousarray(values.reshape(-1, GROUP).T)


def importance(x: Floats, emphasis: Floats | None) -> Floats:
    """How much each value's squared error counts: large weights matter more to a model."""
    weights = np.abs(x)
    weights += np.sqrt((x * x).mean(axis=0))
    return weights if emphasis is None else weights * as_columns(emphasis)


def ratio(top: Floats | float, bottom: Floats) -> Floats:
    """0 where `bottom` is too near 0 to divide by, as in a group of zeros."""
    divisor = np.where(np.abs(bottom) < 1e-30, np.float32(np.inf), bottom)
    return np.divide(top, divisor, dtype=np.float32)


def round_within(values: Floats, lowest: int, highest: int) -> Floats:
    """In place."""
    np.rint(values, out=values)
    values.clip(lowest, highest, out=values)
    return values


def choose(candidates: Floats, best: NDArray[np.intp]) -> Floats:
    """[candidates, groups] to [groups]."""
    return candidates[best, np.arange(len(best))]


def as_f16(scales: Floats) -> Floats:
    return scales.astype(np.float16).astype(np.float32)


def f16_bytes(scales: Floats) -> Bytes:
    """[blocks] to [blocks, 2]."""
    return scales.astype("<f2").view(np.uint8).reshape(-1, 2)
