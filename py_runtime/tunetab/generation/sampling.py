"""Chooses a token from logits, in llama.cpp's order: top-k, top-p, min-p, temperature, draw."""

import math
import random
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tunetab.errors import TunetabError
from tunetab.generation.completion import CompletionParams

Logits = NDArray[np.float32]
Indices = NDArray[np.intp]

_FIRST_NUCLEUS_GUESS = 256


class Sampler:
    def __init__(self, params: CompletionParams, *, banned: Iterable[int] = ()) -> None:
        self._params = params
        self._banned = list(banned)
        # Python's own generator gives the same numbers on every host and version.
        self._random = random.Random(None if params.seed == -1 else params.seed)

    def draw(self, logits: Logits) -> int:
        ids, probabilities = self.distribution(logits)
        edges = np.cumsum(probabilities)
        return int(ids[np.searchsorted(edges, self._random.random() * edges[-1], side="right")])

    def distribution(self, logits: Logits) -> tuple[Indices, NDArray[np.float64]]:
        """The ids that can be drawn, ascending, and the chance of each."""
        params = self._params
        if not np.isfinite(logits).all():
            raise TunetabError(
                "The model's logits hold NaN or infinity. If an adapter is in use, its training "
                "has probably diverged."
            )
        if self._banned:
            logits = logits.copy()
            logits[self._banned] = -np.inf
        if params.temperature <= 0:
            return np.array([logits.argmax()]), np.ones(1)

        ids = _largest(logits, params.top_k if params.top_k > 0 else len(logits))
        scores = logits[ids].astype(np.float64)
        scores -= scores.max()
        if params.top_p < 1:
            kept = _nucleus(scores, params.top_p)
            ids, scores = ids[kept], scores[kept]
        if params.min_p > 0:
            likely = scores >= math.log(params.min_p)
            ids, scores = ids[likely], scores[likely]
        weights = np.exp(scores / params.temperature)
        return ids, weights / weights.sum()


def _largest(values: NDArray[np.floating], count: int) -> Indices:
    """Indices in ascending order, so that a seed's draw does not hang on how numpy partitions."""
    if count >= len(values):
        return np.arange(len(values))
    return np.sort(np.argpartition(values, -count)[-count:])


def _nucleus(scores: NDArray[np.float64], mass: float) -> Indices:
    """The fewest likeliest entries that hold `mass`. Only a head large enough is sorted."""
    weights = np.exp(scores)
    needed = mass * weights.sum()
    count = _FIRST_NUCLEUS_GUESS
    head = _largest(weights, count)
    while count < len(weights) and weights[head].sum() < needed:
        count *= 8
        head = _largest(weights, count)
    head = head[np.argsort(-weights[head], kind="stable")]
    return np.sort(head[: np.searchsorted(np.cumsum(weights[head]), needed) + 1])
