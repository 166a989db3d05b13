"""What logit bias, the penalties and DRY do to single tokens. The GPU applies it."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tunetab.errors import TunetabError
from tunetab.generation.completion import LARGEST_BIAS, CompletionParams
from tunetab.generation.sampling.candidates import Ids
from tunetab.generation.sampling.lexicon import Lexicon
from tunetab.generation.sampling.repetition import RepeatFinder
from tunetab.ops.sampling import EDIT

Edits = NDArray[np.void]  # of EDIT, with token ids as the places

_NO_IDS = np.empty(0, np.intp)


class LogitEdits:
    def __init__(self, params: CompletionParams, lexicon: Lexicon, prompt: Sequence[int]) -> None:
        self._params = params
        self._history = list(prompt)
        biases = _read_biases(params, lexicon)
        self._biased = np.array(list(biases), np.intp)
        self._biases = np.array(list(biases.values()), np.float64)
        strengths = params.penalty_repeat, params.penalty_freq, params.penalty_present
        self._penalizing = params.penalty_last_n != 0 and strengths != (1, 0, 0)
        self._repeats = None
        if params.dry_multiplier and params.dry_penalty_last_n:
            self._repeats = RepeatFinder(params, prompt, lexicon.tokenizer.token_bytes)
        self._of_biases = self._merged(_NO_IDS, _NO_IDS, {})

    @property
    def constant(self) -> bool:
        """Whether the edits are the same whatever is drawn."""
        return not self._penalizing and self._repeats is None

    def append(self, token: int) -> None:
        self._history.append(token)
        if self._repeats:
            self._repeats.append(token)

    def current(self) -> Edits:
        """While only the biases apply, it is the same array each time."""
        losses = self._repeats.losses() if self._repeats else {}
        if not self._penalizing:
            return self._merged(_NO_IDS, _NO_IDS, losses) if losses else self._of_biases
        start = 0 if self._params.penalty_last_n == -1 else -self._params.penalty_last_n
        seen, counts = np.unique(np.array(self._history[start:], np.intp), return_counts=True)
        return self._merged(seen, counts, losses)

    def _merged(self, seen: Ids, counts: Ids, losses: dict[int, float]) -> Edits:
        params = self._params
        touched = np.concatenate([self._biased, seen, np.array(list(losses), np.intp)])
        tokens, places = np.unique(touched, return_inverse=True)
        first_seen, first_repeating = len(self._biased), len(self._biased) + len(seen)
        biased, penalized = places[:first_seen], places[first_seen:first_repeating]
        edits = np.zeros(len(tokens), EDIT)
        edits["place"] = tokens
        edits["repeat"] = 1
        edits["repeat"][penalized] = params.penalty_repeat
        edits["loss"][penalized] = counts * params.penalty_freq + params.penalty_present
        edits["loss"][places[first_repeating:]] += np.array(list(losses.values()))
        edits["bias"][biased] = self._biases.clip(-LARGEST_BIAS, LARGEST_BIAS)
        edits["repeat"][biased[self._biases == -math.inf]] = 0
        return edits


def _read_biases(params: CompletionParams, lexicon: Lexicon) -> dict[int, float]:
    """Entries for one token add up, and a ban is minus infinity."""
    biases = dict.fromkeys(lexicon.end_ids if params.ignore_eos else (), -math.inf)
    for target, bias in params.logit_bias:
        for token in lexicon.tokenizer.encode(target) if isinstance(target, str) else [target]:
            if not 0 <= token < lexicon.vocab_size:
                raise TunetabError(
                    f"logit_bias names the token {token}, and this model's ids run from 0 to "
                    f"{lexicon.vocab_size - 1}."
                )
            biases[token] = biases.get(token, 0) + (-math.inf if bias is False else bias)
    if list(biases.values()).count(-math.inf) == lexicon.vocab_size:
        raise TunetabError("logit_bias bans every token.")
    return biases
