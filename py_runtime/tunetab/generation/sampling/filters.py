"""The samplers that narrow the candidates, and the draw. Any may raise `UndecidedError`."""

import math
from dataclasses import replace

import numpy as np

from tunetab.generation.sampling.candidates import (
    Bounds,
    Candidates,
    KnownTail,
    Scores,
    UndecidedError,
)
from tunetab.ops.sampling import MOST_CANDIDATES

# Equal logits put top-p exactly on an edge: 38 of 40 at 0.95. Both the GPU and the host lean this
# far to one side, which is more than float32 rounds, so that they keep the same tokens.
_LEAN = 2.0**-20
# Among more tokens than the GPU draws from, that could be a whole token's probability.
_HOST_LEAN = 2.0**-40
# A probability that is reported or fed back is known to this relative error, or not at all.
_PRECISION = 1e-4
MIROSTAT_SAMPLE = 100


def nucleus_share(top_p: float, top_k: int) -> float:
    lean = _LEAN if top_k <= MOST_CANDIDATES else _HOST_LEAN
    return top_p * (1 - lean) if top_p < 1 else 1.0


def widest_gap(min_p: float) -> float:
    """How far below the largest logit min-p reaches."""
    return -math.log(min_p) * (1 + _LEAN) if min_p else math.inf


def keep_typical(candidates: Candidates, share: float) -> Candidates:
    """The fewest tokens, by how near their surprise is to the entropy, that exceed `share`."""
    scores, tail = candidates.scores, candidates.tail
    if isinstance(tail, KnownTail):
        scores = np.concatenate([scores, tail.scores])
    elif tail:
        raise UndecidedError
    gaps = candidates.top - scores
    weights = np.exp(-gaps)
    total = weights.sum()
    # Surprise less entropy is a token's gap less the mean gap.
    mean = (weights * gaps).sum() / total
    distances = np.abs(gaps[: len(candidates)] - mean)
    order = np.argsort(distances, kind="stable")
    last = int(np.searchsorted(np.cumsum(weights[order]), share * total, side="right"))
    if tail and (last == len(order) or distances[order[last]] > gaps[len(order) :].min() - mean):
        raise UndecidedError
    return candidates.only(np.sort(order[: last + 1]))


def keep_likely(candidates: Candidates, *, share: float, min_p: float) -> Candidates:
    """Top-p, then min-p. Together, because min-p often makes top-p's exact cut irrelevant."""
    likely = candidates.at_least(candidates.top - widest_gap(min_p)) if min_p else candidates
    if share >= 1:
        return likely
    sums = np.cumsum(candidates.weights())
    needed = [share * total for total in candidates.total(sums[-1])]
    fewest, most = (int(last) + 1 for last in np.searchsorted(sums, needed))
    if likely.tail is None and fewest >= len(likely):
        return likely
    if fewest != most or most > len(likely):
        raise UndecidedError
    return likely.only(slice(most))


def exclude_top_choices(candidates: Candidates, threshold: float) -> Candidates:
    """XTC: of the tokens whose probability reaches the threshold, only the last stays."""
    weights = candidates.weights()
    reaching = _count_reaching(weights, threshold, candidates.total(weights.sum()))
    if candidates.tail and reaching == len(candidates):
        raise UndecidedError
    rest = slice(max(reaching - 1, 0), None)
    return replace(candidates.only(rest), tail=candidates.tail)


def mirostat_1(
    candidates: Candidates, temperature: float, mu: float, vocab_size: int
) -> Candidates:
    """Fits Zipf's law to the likeliest tokens, and keeps as many as give a surprise of `mu`."""
    if candidates.tail and len(candidates) < MIROSTAT_SAMPLE:
        raise UndecidedError
    if len(candidates) == 1:
        return candidates
    drops = -np.diff(candidates.scores[:MIROSTAT_SAMPLE]) / temperature
    steps = np.diff(np.log(np.arange(1, len(drops) + 2)))
    slope = float(steps @ drops / (steps @ steps))
    excess, log_vocab = slope - 1, math.log(vocab_size)
    ratio = excess / -math.expm1(-excess * log_vocab) if excess else 1 / log_vocab
    # In logarithms, because mu grows without limit on predictable text.
    scaled_log_count = math.log(ratio) + mu * math.log(2)
    if scaled_log_count >= slope * log_vocab:
        return candidates
    count = int(math.exp(scaled_log_count / slope)) if scaled_log_count > 0 else 1
    return candidates.at_most(count)


def mirostat_2(candidates: Candidates, temperature: float, mu: float) -> Candidates:
    """The tokens whose surprise is at most `mu` bits."""
    totals = candidates.total(candidates.weights(temperature).sum(), temperature)
    loose, strict = (
        candidates.at_least(candidates.top + temperature * (math.log(total) - mu * math.log(2)))
        for total in totals
    )
    if len(loose) != len(strict) or (loose.tail is None) != (strict.tail is None):
        raise UndecidedError
    return loose


def draw(candidates: Candidates, temperature: float, chance: float) -> int:
    """The place of the token on which `chance`, uniform in [0, 1), falls."""
    edges = np.cumsum(candidates.weights(temperature))
    targets = [chance * total for total in candidates.total(edges[-1], temperature)]
    first, last = np.searchsorted(edges, targets, side="right")
    if first != last or last == len(candidates):
        raise UndecidedError
    return int(first)


def probabilities(candidates: Candidates, temperature: float, count: int) -> Scores:
    """Of the first `count` tokens, or of all if they are fewer."""
    weights = candidates.weights(temperature)
    low, high = candidates.total(weights.sum(), temperature)
    if candidates.tail and (count > len(candidates) or high - low > _PRECISION * low):
        raise UndecidedError
    return weights[:count] / ((low + high) / 2)


def _count_reaching(weights: Scores, probability: float, totals: Bounds) -> int:
    most, fewest = (int(np.count_nonzero(weights >= probability * total)) for total in totals)
    if most != fewest:
        raise UndecidedError
    return most
