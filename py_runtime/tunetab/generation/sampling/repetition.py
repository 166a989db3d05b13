"""DRY: a token that would extend a repeat of the latest tokens loses more, the longer it is."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tunetab.generation.completion import LARGEST_BIAS, CompletionParams
from tunetab.text.added_tokens import require_unicode


class RepeatFinder:
    def __init__(
        self, params: CompletionParams, prompt: Sequence[int], token_bytes: Callable[[int], bytes]
    ) -> None:
        self._params = params
        self._token_bytes = token_bytes
        require_unicode("".join(params.dry_sequence_breakers))
        self._breakers = [breaker.encode() for breaker in params.dry_sequence_breakers]
        self._longest_breaker = max(map(len, self._breakers), default=0)
        self._recent_text = b""
        self._since_breaker = 0  # whole tokens
        self._tokens = np.array(prompt, np.intp)
        # For each position, how many tokens ending there equal those that end the sequence.
        self._repeats = np.array(_prefix_matches(list(prompt)[::-1])[::-1], np.intp)
        for token in prompt:
            self._read(token)

    def append(self, token: int) -> None:
        self._tokens = np.concatenate([self._tokens, [token]])
        self._repeats = (np.concatenate([[0], self._repeats]) + 1) * (self._tokens == token)
        self._read(token)

    def _read(self, token: int) -> None:
        before = self._recent_text
        text = before + self._token_bytes(token)
        broken = any(
            text.find(breaker, max(0, len(before) - len(breaker) + 1)) >= 0
            for breaker in self._breakers
        )
        self._since_breaker = 0 if broken else self._since_breaker + 1
        self._recent_text = text[max(0, len(text) - self._longest_breaker) :]

    def losses(self) -> dict[int, float]:
        """By token, what its logit loses."""
        params, allowed = self._params, self._params.dry_allowed_length
        window = params.dry_penalty_last_n
        start = 0 if window == -1 else max(0, len(self._tokens) - window)
        (ends,) = (self._repeats[start:-1] >= allowed).nonzero()
        if not len(ends) or self._since_breaker < allowed:
            return {}
        lengths = np.minimum(np.minimum(self._repeats[start + ends], ends + 1), self._since_breaker)
        longest: dict[int, int] = {}
        for token, length in zip(
            self._tokens[start + ends + 1].tolist(), lengths.tolist(), strict=True
        ):
            if length >= longest.get(token, allowed):
                longest[token] = length
        tokens = [token for token in longest if not self._is_breaker(token)]
        excess = np.array([longest[token] - allowed for token in tokens], np.float64)
        logs = math.log(params.dry_multiplier) + excess * math.log(params.dry_base)
        losses = np.exp(np.minimum(logs, math.log(LARGEST_BIAS)))
        return dict(zip(tokens, losses.tolist(), strict=True))

    def _is_breaker(self, token: int) -> bool:
        text = self._token_bytes(token)
        return any(breaker in text for breaker in self._breakers)


def _prefix_matches(items: Sequence[int]) -> list[int]:
    """For each start, how far the items from there equal those from 0. Linear: the Z function."""
    count = len(items)
    matches = [count] * count
    known_start = known_end = 0  # the match that reaches furthest
    for start in range(1, count):
        length = min(matches[start - known_start], known_end - start) if start < known_end else 0
        while start + length < count and items[length] == items[start + length]:
            length += 1
        matches[start] = length
        if start + length > known_end:
            known_start, known_end = start, start + length
    return matches
