"""Q4_K: a block is 8 groups, whose values are scale * level - minimum for levels 0 to 15.

Each group's scale and minimum are 6-bit multiples of two f16 steps that the block shares. The
search rounds a group on many grids and fits a line to each set of levels. The best lines set the
steps. Rounding to 6 bits undoes part of a fit, so the grids then compete again as they would be
stored, and the winner against its neighbouring multiples.
"""

from dataclasses import dataclass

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

_GROUPS = 8
_TOP_LEVEL = 15
_TOP_CODE = 63
# The grids tried: how many levels a group's range spans, and the level of its lowest value.
_GRIDS = [
    (span, (_TOP_LEVEL - span) / 2 + shift)
    for span in np.linspace(13.5, 16.5, 13).tolist()
    for shift in (-0.3, 0, 0.3)
]
# Changes to the codes of the scale and the minimum. The two move together more often than not.
_NEIGHBOURS = np.array([(0, 0), (0, -1), (0, 1), (-1, 0), (1, 0), (-1, -1), (1, 1)], np.float32)


def quantize_q4_k(values: Floats, emphasis: Floats | None) -> Bytes:
    x = as_columns(values)
    weights = importance(x, emphasis)
    weights *= ratio(1, weights.sum(axis=0))
    fits = _fit_lines(x, weights)
    steps = as_f16(fits.best_free().reshape(2, -1, _GROUPS).max(axis=2) / _TOP_CODE)
    group_steps = steps.repeat(_GROUPS, axis=1)
    codes = _best_neighbour(x, weights, fits.best_coded(group_steps), group_steps)
    scales, minimums = codes * group_steps
    levels = round_within((x + minimums) * ratio(1, scales), 0, _TOP_LEVEL).astype(np.uint8)
    paired = (levels[:, 0::2] | (levels[:, 1::2] << 4)).T.reshape(-1, _GROUPS * GROUP // 2)
    return np.hstack([f16_bytes(steps[0]), f16_bytes(steps[1]), _pack_codes(codes), paired])


@dataclass(frozen=True, kw_only=True)
class _Fits:
    """Weighted moments of each grid's levels, [grids, groups], which give any line's error."""

    mean_value: Floats
    mean_level: Floats
    variance: Floats
    covariance: Floats
    scales: Floats  # the best for these levels

    def best_free(self) -> Floats:
        """[2, groups]: the scale and the minimum with the least error."""
        minimums = np.maximum(self._minimums(self.scales), 0)
        best = self._errors(self.scales, minimums).argmin(axis=0)
        return np.stack([choose(self.scales, best), choose(minimums, best)])

    def best_coded(self, steps: Floats) -> Floats:
        """The same as multiples of `steps`. A minimum makes up for the rounding of its scale."""
        inverses = ratio(1, steps)
        scale_codes = round_within(self.scales * inverses[0], 0, _TOP_CODE)
        scales = scale_codes * steps[0]
        minimum_codes = round_within(self._minimums(scales) * inverses[1], 0, _TOP_CODE)
        best = self._errors(scales, minimum_codes * steps[1]).argmin(axis=0)
        return np.stack([choose(scale_codes, best), choose(minimum_codes, best)])

    def _minimums(self, scales: Floats) -> Floats:
        return scales * self.mean_level - self.mean_value

    def _errors(self, scales: Floats, minimums: Floats) -> Floats:
        """Less the variance of the values, which is the same for every line."""
        bias = self._minimums(scales) - minimums
        return scales * (scales * self.variance - 2 * self.covariance) + bias * bias


def _fit_lines(x: Floats, weights: Floats) -> _Fits:
    # A minimum cannot be negative, so the range always reaches down to 0.
    lowest = np.minimum(x.min(axis=0), 0)
    extent = x.max(axis=0) - lowest
    unit = (x - lowest) * ratio(1, extent)
    mean = (weights * x).sum(axis=0)
    centred = weights * (x - mean)

    levels, product = np.empty_like(x), np.empty_like(x)
    first, second, covariance = np.empty((3, len(_GRIDS), x.shape[1]), np.float32)
    for trial, (span, start) in enumerate(_GRIDS):
        np.multiply(unit, span, out=levels)
        # Counted from the middle, the levels' moments lose less to cancellation.
        levels += start - 8
        round_within(levels, -8, _TOP_LEVEL - 8)
        np.multiply(centred, levels, out=product).sum(axis=0, out=covariance[trial])
        np.multiply(weights, levels, out=product).sum(axis=0, out=first[trial])
        np.multiply(product, levels, out=product).sum(axis=0, out=second[trial])
    variance, mean_level = second - first * first, first + 8
    # With all values on one level, there is no slope to fit.
    scales = np.where(variance > 1e-3, ratio(covariance, variance), extent / _TOP_LEVEL)
    # Where the best line has a negative minimum, the best that is allowed goes through 0.
    through_zero = ratio(covariance + mean * mean_level, variance + mean_level * mean_level)
    return _Fits(
        mean_value=mean,
        mean_level=mean_level,
        variance=variance,
        covariance=covariance,
        scales=np.where(scales * mean_level < mean, through_zero, scales),
    )


def _best_neighbour(x: Floats, weights: Floats, near: Floats, steps: Floats) -> Floats:
    """`near`, `steps` and the result are [2, groups]: of the scale, then of the minimum."""
    codes = round_within(near + _NEIGHBOURS[:, :, None], 0, _TOP_CODE)
    scales, minimums = (codes * steps).swapaxes(0, 1)
    inverses = ratio(1, scales)
    shifted, error = np.empty_like(x), np.empty_like(x)
    errors = np.empty_like(scales)
    for trial in range(len(codes)):
        np.add(x, minimums[trial], out=shifted)
        round_within(np.multiply(shifted, inverses[trial], out=error), 0, _TOP_LEVEL)
        error *= scales[trial]
        error -= shifted
        error *= error
        np.multiply(error, weights, out=error).sum(axis=0, out=errors[trial])
    best = errors.argmin(axis=0)
    return np.stack([choose(codes[:, 0], best), choose(codes[:, 1], best)])


def _pack_codes(codes: Floats) -> Bytes:
    """Twelve bytes a block, as wgsl/weights/lib/k_scales.wgsl reads them."""
    early, late = np.split(codes.astype(np.uint8).reshape(2, -1, _GROUPS), 2, axis=2)
    scales, minimums = early | (late >> 4 << 6)
    return np.hstack([scales, minimums, (late[0] & 15) | (late[1] << 4)])
