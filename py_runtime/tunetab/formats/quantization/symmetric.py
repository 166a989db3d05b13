"""Q8_0 and Q5_0: a block is one group, whose values are a scale times a signed level."""

import numpy as np

from tunetab.formats.arrays import Bytes, Floats
from tunetab.formats.quantization.groups import (
    GROUP,
    as_columns,
    as_f16,
    choose,
    f16_bytes,
    importance,
    ratio,
    round_within,
)

# The levels at which Q5_0's search tries to put a group's largest value. They end at -16 and 15.
_PEAK_LEVELS = np.linspace(-17, -14, 19).tolist()
_BELOW_A_HALF = np.nextafter(np.float32(0.5), np.float32(0))


def quantize_q8_0(values: Floats, emphasis: Floats | None) -> Bytes:
    """The bytes that llama.cpp writes. There is no search, so `emphasis` has no say."""
    x = as_columns(values)
    scales = np.abs(x).max(axis=0) / 127
    levels = x * ratio(1, scales)
    # The conversion truncates, so this rounds halves away from zero.
    levels += np.copysign(_BELOW_A_HALF, levels)
    return np.hstack([f16_bytes(scales), levels.astype(np.int8).view(np.uint8).T])


def quantize_q5_0(values: Floats, emphasis: Floats | None) -> Bytes:
    x = as_columns(values)
    scales = as_f16(_best_scales(x, emphasis))
    levels = (round_within(x * ratio(1, scales), -16, 15) + 16).astype(np.uint8)
    top = np.packbits(levels >> 4, axis=0, bitorder="little")
    low = (levels[: GROUP // 2] & 15) | (levels[GROUP // 2 :] << 4)
    return np.hstack([f16_bytes(scales), top.T, low.T])


def _best_scales(x: Floats, emphasis: Floats | None) -> Floats:
    """Rounds on each of several grids, fits a scale to those levels, and keeps the best fit."""
    highest, lowest = x.max(axis=0), x.min(axis=0)
    unit = x * ratio(1, np.where(highest > -lowest, highest, lowest))
    weights = importance(unit, emphasis)
    weighted = weights * x
    levels, product = np.empty_like(x), np.empty_like(x)
    cross, square = np.empty((2, len(_PEAK_LEVELS), x.shape[1]), np.float32)
    for trial, peak_level in enumerate(_PEAK_LEVELS):
        round_within(np.multiply(unit, peak_level, out=levels), -16, 15)
        np.multiply(weighted, levels, out=product).sum(axis=0, out=cross[trial])
        levels *= levels
        np.multiply(weights, levels, out=product).sum(axis=0, out=square[trial])
    scales = ratio(cross, square)
    # A least-squares fit takes scale * cross off the squared error.
    return choose(scales, (scales * cross).argmax(axis=0))
