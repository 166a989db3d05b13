"""Llama 3's RoPE settings, from the table of divisors that llama.cpp keeps in their place."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunetab.models.architecture import Rope

# The converter works in f32, and blending by a factor of 32 magnifies its rounding.
_TOLERANCE = 1e-5
_PUBLISHED_BAND, _PUBLISHED_POSITIONS = (1.0, 4.0), 8192


def recover_llama3_rope(divisors: NDArray[np.float32], *, theta: float) -> dict[str, Any] | None:
    """Entries of rope_parameters that divide each frequency by its divisor, if any do."""
    if not (np.isfinite(divisors) & (divisors >= 1 - _TOLERANCE)).all():
        return None
    if (divisors == 1).all():
        return {}
    plain = Rope(theta=theta, size=2 * len(divisors))
    frequencies, factor = plain.frequencies(), float(str(divisors.max()))
    for band, positions in _candidates(frequencies, divisors, factor):
        scaled = replace(plain, factor=factor, band=band, original_positions=positions)
        if np.allclose(scaled.frequencies() * divisors, frequencies, rtol=_TOLERANCE, atol=0):
            return {
                "rope_type": "llama3",
                "factor": factor,
                "low_freq_factor": band[0],
                "high_freq_factor": band[1],
                "original_max_position_embeddings": positions,
            }
    return None


def _candidates(
    frequencies: NDArray[np.float32], divisors: NDArray[np.float32], factor: float
) -> Iterator[tuple[tuple[float, float], int]]:
    """Round settings first, so that a published model gets its own back to the last digit."""
    for positions in (_PUBLISHED_POSITIONS, *(1 << power for power in range(4, 21))):
        yield _PUBLISHED_BAND, positions
    blended = (divisors > 1) & (divisors < divisors.max())
    turns = frequencies[blended].astype(np.float64) * _PUBLISHED_POSITIONS / (2 * math.pi)
    if len(set(turns)) >= 2:
        # Inside the band, the share of a frequency that is kept rises in line with its turns.
        kept = (factor / divisors[blended].astype(np.float64) - 1) / (factor - 1)
        slope = (kept[0] - kept[-1]) / (turns[0] - turns[-1])
        if slope > 0:
            low = float(turns[-1] - kept[-1] / slope)
            yield (low, low + float(1 / slope)), _PUBLISHED_POSITIONS
