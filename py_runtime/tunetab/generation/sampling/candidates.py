"""The likeliest tokens in order, with what is known of all the others.

A sampler works on these instead of a whole vocabulary. When the others could change its answer it
raises `UndecidedError` and is given more, so the answer is always that of the whole vocabulary.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.intp]
Scores = NDArray[np.float64]

_FIRST_HEAD = 256
_HEAD_GROWTH = 8
# exp of more than this nears the end of float64.
_WIDEST_EXPONENT = 600


class UndecidedError(Exception):
    """The answer depends on tokens that are not listed."""


class Bounds(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True)
class BoundedTail:
    """Tokens whose logits stayed on the GPU: at most `count`, and none above `ceiling`."""

    count: int
    ceiling: float
    # By temperature t, the sum of exp((logit - reference) / t).
    masses: Mapping[float, Bounds]
    reference: float

    def mass(self, top: float, temperature: float) -> Bounds:
        most = self.count * math.exp((self.ceiling - top) / temperature)
        exponent = (self.reference - top) / temperature
        if temperature not in self.masses or exponent > _WIDEST_EXPONENT:
            return Bounds(0, most)
        low, high = self.masses[temperature]
        return Bounds(low * math.exp(exponent), min(most, high * math.exp(exponent)))

    def at_most(self, count: int) -> Self:
        return self if count >= self.count else replace(self.thinned(), count=count)

    def at_least(self, score: float) -> Self | None:
        if self.ceiling < score:
            return None
        masses = {
            t: Bounds(max(0, low - self.count * math.exp((score - self.reference) / t)), high)
            for t, (low, high) in self.masses.items()
        }
        return replace(self, masses=masses)

    def thinned(self) -> Self:
        """After any of the tokens may have been removed."""
        return replace(self, masses={t: Bounds(0, high) for t, (_, high) in self.masses.items()})

    def joined(self, scores: Scores) -> Self:
        """With better tokens added, given in descending order."""
        masses = {}
        for t, (low, high) in self.masses.items():
            added = float(np.exp((scores - self.reference) / t).sum())
            masses[t] = Bounds(low + added, high + added)
        count = self.count + len(scores)
        return replace(self, count=count, ceiling=float(scores[0]), masses=masses)


@dataclass(frozen=True)
class KnownTail:
    """Tokens whose logits the host has, but has not sorted."""

    scores: Scores

    @property
    def ceiling(self) -> float:
        return float(self.scores.max())

    def mass(self, top: float, temperature: float) -> Bounds:
        total = float(np.exp((self.scores - top) / temperature).sum())
        return Bounds(total, total)

    def at_most(self, count: int) -> "KnownTail":
        if count >= len(self.scores):
            return self
        return KnownTail(np.partition(self.scores, -count)[-count:])

    def at_least(self, score: float) -> "KnownTail | None":
        scores = self.scores[self.scores >= score]
        return KnownTail(scores) if len(scores) else None


@dataclass(frozen=True)
class Candidates:
    """Descending by score, ties by ascending id. The tail, if there is one, follows them all."""

    ids: Ids
    scores: Scores
    tail: BoundedTail | KnownTail | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def top(self) -> float:
        return float(self.scores[0])

    def weights(self, temperature: float = 1.0) -> Scores:
        """Proportional to the probabilities, with 1 for the first."""
        return np.exp((self.scores - self.top) / temperature)

    def total(self, listed: float, temperature: float = 1.0) -> Bounds:
        """The sum of all weights, given that of the listed ones."""
        low, high = self.tail.mass(self.top, temperature) if self.tail else (0, 0)
        return Bounds(listed + low, listed + high)

    def only(self, selection: slice | Ids) -> "Candidates":
        """These, and no tail."""
        return Candidates(self.ids[selection], self.scores[selection])

    def at_most(self, count: int) -> "Candidates":
        if count <= len(self) or self.tail is None:
            return self.only(slice(count))
        return replace(self, tail=self.tail.at_most(count - len(self)))

    def at_least(self, score: float) -> "Candidates":
        """Those that reach a score, and in any case the first."""
        count = max(1, int(np.count_nonzero(self.scores >= score)))
        if count < len(self) or self.tail is None:
            return self.only(slice(count))
        return replace(
            self, tail=self.tail.at_least(min(score, math.nextafter(self.top, math.inf)))
        )


def growing_heads(ids: Ids, logits: NDArray[np.float32]) -> Iterator[Candidates]:
    """Ever longer sorted heads of these tokens, ending with all of them. `ids` ascend."""
    count = _FIRST_HEAD
    while count < len(ids):
        last = np.partition(logits, -count)[-count]
        listed = logits > last
        listed[np.flatnonzero(logits == last)[: count - np.count_nonzero(listed)]] = True
        yield _sorted(ids[listed], logits[listed], KnownTail(logits[~listed].astype(np.float64)))
        count *= _HEAD_GROWTH
    yield _sorted(ids, logits, None)


def _sorted(ids: Ids, logits: NDArray[np.float32], tail: KnownTail | None) -> Candidates:
    order = np.argsort(-logits, kind="stable")
    return Candidates(ids[order], logits[order].astype(np.float64), tail)
