"""The samplers as their definitions read: float64, a whole vocabulary, one full sort a token."""

import math
import random
from collections import Counter

import numpy as np


def softmax(scores):
    weights = np.exp(scores - scores.max())
    return weights / weights.sum()


def chances(seed):
    """For each token, the draw's uniform number and XTC's."""
    generator = random.Random(seed)
    while True:
        yield generator.getrandbits(24) / 2**24, generator.random()


def dry_losses(history, params, token_bytes):
    window = params.dry_penalty_last_n
    recent = history if window == -1 else history[max(0, len(history) - window) :]
    breakers = [breaker.encode() for breaker in params.dry_sequence_breakers]

    def count_breakers(tokens):
        text = b"".join(map(token_bytes, tokens))
        return sum(text.startswith(b, start) for b in breakers for start in range(len(text)))

    every = count_breakers(history)
    limit = 0
    while limit < len(history) and count_breakers(history[: len(history) - limit - 1]) == every:
        limit += 1
    losses = {}
    for place in range(1, len(recent)):
        token = recent[place]
        length = max(
            n
            for n in range(min(place, limit) + 1)
            if recent[place - n : place] == recent[len(recent) - n :]
        )
        if length >= params.dry_allowed_length and not count_breakers([token]):
            loss = params.dry_multiplier * params.dry_base ** (length - params.dry_allowed_length)
            losses[token] = max(loss, losses.get(token, 0))
    return losses


def edited(logits, history, params, tokenizer, end_ids):
    scores = logits.astype(np.float64)
    for target, bias in params.logit_bias:
        for token in tokenizer.encode(target) if isinstance(target, str) else [target]:
            scores[token] += -math.inf if bias is False else bias
    if params.ignore_eos:
        scores[list(end_ids)] = -math.inf
    window = len(history) if params.penalty_last_n == -1 else params.penalty_last_n
    for token, count in Counter(history[max(0, len(history) - window) :]).items():
        scores[token] *= params.penalty_repeat if scores[token] <= 0 else 1 / params.penalty_repeat
        scores[token] -= count * params.penalty_freq + params.penalty_present
    if params.dry_multiplier:
        for token, loss in dry_losses(history, params, tokenizer.token_bytes).items():
            scores[token] -= loss
    return scores


def distribution(scores, params, *, mu=None, xtc_chance=0.0):
    """The ids that can be drawn, likeliest first, and their probabilities."""
    ids = np.argsort(-scores, kind="stable")
    ids = ids[scores[ids] > -math.inf]
    if params.temperature < 0 or (params.temperature == 0 and params.mirostat):
        return ids[:1], np.ones(1)
    if params.mirostat:
        p = softmax(scores[ids] / params.temperature)
        count = _zipf_count(p, mu, len(scores)) if params.mirostat == 1 else (p >= 2**-mu).sum()
        ids = ids[: max(1, count)]
    else:
        ids = _filtered(ids, scores, params, xtc_chance)
    if params.temperature == 0:
        return ids[:1], np.ones(1)
    return ids, softmax((scores[ids] - scores[ids[0]]) / params.temperature)


def _filtered(ids, scores, params, xtc_chance):
    if params.top_k > 0:
        ids = ids[: params.top_k]
    if params.typical_p < 1:
        p = softmax(scores[ids])
        order = np.argsort(np.abs(-np.log(p) + (p * np.log(p)).sum()), kind="stable")
        before = np.cumsum(p[order]) - p[order]
        ids = ids[np.sort(order[before <= params.typical_p])]
    if params.top_p < 1:
        # A sum that equals top_p but for rounding has reached it.
        ids = ids[: 1 + (np.cumsum(softmax(scores[ids])) < params.top_p - 1e-12).sum()]
    p = softmax(scores[ids])
    ids = ids[p >= params.min_p * p[0]]
    if xtc_chance < params.xtc_probability:
        ids = ids[max(0, (softmax(scores[ids]) >= params.xtc_threshold).sum() - 1) :]
    return ids


def _zipf_count(p, mu, vocab_size):
    ranks = range(1, min(100, len(p)))
    t = np.array([math.log((rank + 1) / rank) for rank in ranks])
    b = np.array([math.log(p[rank - 1] / p[rank]) for rank in ranks])
    s = (t * b).sum() / (t * t).sum()
    return int(min(vocab_size, ((s - 1) * 2**mu / (1 - vocab_size ** (1 - s))) ** (1 / s)))


def complete(logits, params, prompt, tokenizer, end_ids, *, allowed=None):
    """Tokens and their `n_probs` for logits [steps, vocabulary]. `allowed(drawn)` is a mask."""
    drawn, reports, mu = [], [], 2 * params.mirostat_tau
    for row, (uniform, xtc_chance) in zip(logits, chances(params.seed), strict=False):
        scores = edited(row, [*prompt, *drawn], params, tokenizer, end_ids)
        if allowed:
            scores[~allowed(drawn)] = -math.inf
        ids, p = distribution(scores, params, mu=mu, xtc_chance=xtc_chance)
        place = int((np.cumsum(p) <= uniform).sum())
        drawn.append(int(ids[place]))
        mu -= params.mirostat_eta * (-math.log2(p[place]) - params.mirostat_tau)
        if params.temperature < 0:
            ids = np.argsort(-row, kind="stable")
            p = softmax(row.astype(np.float64))[ids]
        reports.append(dict(zip(ids[: params.n_probs].tolist(), p.tolist(), strict=False)))
        if drawn[-1] in end_ids:
            break
    return drawn, reports
