"""One completion's chain of samplers, and its state: chance, history, grammar and Mirostat's mu."""

import math
import random
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tunetab.errors import TunetabError
from tunetab.generation.completion import CompletionParams, TokenProb
from tunetab.generation.sampling import filters
from tunetab.generation.sampling.candidates import (
    BoundedTail,
    Candidates,
    UndecidedError,
    growing_heads,
)
from tunetab.generation.sampling.device import Selection, check_token
from tunetab.generation.sampling.edits import LogitEdits
from tunetab.generation.sampling.lexicon import Lexicon
from tunetab.ops.sampling import BANNED, MOST_CANDIDATES, NO_TOKEN

ReadLogits = Callable[[], Awaitable[NDArray[np.float32]]]
Answer = TypeVar("Answer")

# Uniform numbers have no more bits than float32, so that the GPU and the host see the same ones.
_CHANCE_BITS = 24
# Temperatures are held within what float32 can divide by.
_COLDEST, _HOTTEST = 1e-30, 1e30
# A grammar is asked about this many candidates first. They usually settle the draw.
_FIRST_ASKED = 12


class Choice(NamedTuple):
    token: int
    probs: list[TokenProb] | None = None
    surprise: float | None = None  # in bits, for Mirostat


class Sampler:
    def __init__(self, params: CompletionParams, lexicon: Lexicon, prompt: Sequence[int]) -> None:
        self.params = params
        self.lexicon = lexicon
        self.edits = LogitEdits(params, lexicon, prompt)
        self.mu = 2 * params.mirostat_tau
        self._matcher = lexicon.matcher(params)
        vocab_size = lexicon.vocab_size
        self._top_k = min(params.top_k, vocab_size) if params.top_k > 0 else vocab_size
        self._nucleus = filters.nucleus_share(params.top_p, self._top_k)
        self._temperature = 1.0
        if params.temperature > 0:
            self._temperature = min(max(params.temperature, _COLDEST), _HOTTEST)
        # Python's own generator gives the same numbers on every host and version.
        self._random = random.Random(None if params.seed == -1 else params.seed)
        # For each token still to come: the draw's number, and XTC's.
        self._chances: list[tuple[float, float]] = []

        excluding = params.xtc_probability > 0 and params.xtc_threshold <= 0.5
        self._excluding = excluding and not params.mirostat
        self._drops_best = self._excluding or (params.typical_p < 1 and not params.mirostat)
        self._greedy = params.temperature < 0 or (params.temperature == 0 and not self._drops_best)

    @property
    def on_device(self) -> bool:
        """Whether the GPU can draw, given the edits and a grammar's mask."""
        plain = not self.params.mirostat and not self._drops_best and self._top_k <= MOST_CANDIDATES
        return (self._greedy or plain) and not self.params.n_probs

    @property
    def runs_ahead(self) -> bool:
        """Whether the GPU can draw token after token with no word from the host."""
        return self.on_device and self._matcher is None and self.edits.constant

    def cheap_mask(self) -> bytes | None:
        """For the GPU: empty without a grammar, and None if the host had better draw this token."""
        return b"" if self._matcher is None else self._matcher.cheap_mask()

    def adopt(self, token: int) -> Choice:
        """What the GPU drew, as a choice."""
        return self._end_of_grammar() if token == NO_TOKEN else Choice(check_token(token))

    @property
    def reports_softmax(self) -> bool:
        """Whether `n_probs` is about the model's own logits. See `softmax`."""
        params = self.params
        return params.n_probs > 0 and (params.temperature < 0 or not params.post_sampling_probs)

    def selection(self, row: int, negative_row: int, *, drawing: bool = True) -> Selection:
        """What to ask of the GPU, for it to draw or to list candidates."""
        params = self.params
        if not drawing and (self._matcher is not None or self.reports_softmax):
            count = MOST_CANDIDATES
        elif self._greedy:
            count = 1
        else:
            count = MOST_CANDIDATES if params.mirostat else min(self._top_k, MOST_CANDIDATES)
        return Selection(
            row=row,
            negative_row=negative_row,
            guidance=params.guidance_scale,
            count=count,
            top_p=self._nucleus,
            widest_gap=min(filters.widest_gap(params.min_p), -float(BANNED)),
            temperature=self._temperature,
        )

    def chance(self, ahead: int = 0) -> float:
        """The uniform number of the next draw, or of a later one. Looking uses nothing up."""
        while len(self._chances) <= ahead:
            uniform = self._random.getrandbits(_CHANCE_BITS) / 2**_CHANCE_BITS
            self._chances.append((uniform, self._random.random()))
        return self._chances[ahead][0]

    def accept(self, choice: Choice) -> None:
        self.chance()
        del self._chances[0]
        self.edits.append(choice.token)
        if self._matcher is not None and choice.token not in self.lexicon.end_ids:
            self._matcher.accept(choice.token)
        if choice.surprise is not None:
            self.mu -= self.params.mirostat_eta * (choice.surprise - self.params.mirostat_tau)

    async def choose(self, likeliest: Candidates, read_logits: ReadLogits) -> Choice:
        """The next token, from edited logits. They are read whole only if `likeliest` won't do."""
        if choice := _first_decided(self._choose_among, self._allowed_heads(likeliest)):
            return choice
        logits = await read_logits()
        allowed = logits != BANNED
        if self._matcher is not None:
            allowed &= self._matcher.mask()
        ids = np.flatnonzero(allowed)
        choice = _first_decided(self._choose_among, growing_heads(ids, logits[ids]))
        return choice or self._end_of_grammar()

    async def softmax(self, likeliest: Candidates, read_logits: ReadLogits) -> list[TokenProb]:
        """The `n_probs` likeliest tokens, with no sampler applied."""
        with suppress(UndecidedError):
            return self._report(likeliest)
        logits = await read_logits()
        return _first_decided(self._report, growing_heads(np.arange(len(logits)), logits)) or []

    def _allowed_heads(self, likeliest: Candidates) -> Iterator[Candidates]:
        if self._matcher is None:
            yield likeliest
            return
        ids, scores = likeliest.ids.tolist(), likeliest.scores
        allowed: list[int] = []
        for start, end in ((0, _FIRST_ASKED), (_FIRST_ASKED, len(ids))):
            allowed += [i for i in range(start, min(end, len(ids))) if self._matcher.allows(ids[i])]
            tail = likeliest.tail if isinstance(likeliest.tail, BoundedTail) else None
            if end < len(ids):
                tail = (tail or BoundedTail(0, 0, {}, 0)).joined(scores[end:])
            yield replace(likeliest.only(np.array(allowed, np.intp)), tail=tail and tail.thinned())

    def _end_of_grammar(self) -> Choice:
        """With nothing else to draw, a complete text ends even if its end tokens are banned."""
        for token in sorted(self.lexicon.end_ids):
            if self._matcher is not None and self._matcher.allows(token):
                return self._certain(token)
        raise TunetabError(
            "No token can come next: the grammar allows none that this model has and "
            "logit_bias leaves."
        )

    def _choose_among(self, candidates: Candidates) -> Choice:
        params, temperature, chance = self.params, self._temperature, self.chance()
        if not self._greedy:
            candidates = self._narrow(candidates)
        if params.temperature <= 0:
            return self._certain(int(candidates.ids[0]))
        place = filters.draw(candidates, temperature, chance)
        surprise = None
        if params.mirostat:
            surprise = -math.log2(filters.probabilities(candidates, temperature, place + 1)[place])
        probs = self._report(candidates, temperature) if params.n_probs else None
        return Choice(int(candidates.ids[place]), probs, surprise)

    def _narrow(self, candidates: Candidates) -> Candidates:
        params, temperature = self.params, self._temperature
        if params.mirostat == 1:
            return filters.mirostat_1(candidates, temperature, self.mu, self.lexicon.vocab_size)
        if params.mirostat == 2:
            return filters.mirostat_2(candidates, temperature, self.mu)
        candidates = candidates.at_most(self._top_k)
        if params.typical_p < 1:
            candidates = filters.keep_typical(candidates, params.typical_p)
        candidates = filters.keep_likely(candidates, share=self._nucleus, min_p=params.min_p)
        if self._excluding and self._chances[0][1] < params.xtc_probability:
            candidates = filters.exclude_top_choices(candidates, params.xtc_threshold)
        return candidates

    def _certain(self, token: int) -> Choice:
        return Choice(token, [self._token_prob(token, 1.0)] if self.params.n_probs else None)

    def _report(self, candidates: Candidates, temperature: float = 1.0) -> list[TokenProb]:
        probs = filters.probabilities(candidates, temperature, self.params.n_probs)
        return list(map(self._token_prob, candidates.ids.tolist(), probs.tolist()))

    def _token_prob(self, token: int, prob: float) -> TokenProb:
        text = self.lexicon.tokenizer.token_bytes(token).decode(errors="backslashreplace")
        return TokenProb(token_id=token, tok_str=text, prob=prob)


def _first_decided(
    decide: Callable[[Candidates], Answer], heads: Iterable[Candidates]
) -> Answer | None:
    for head in heads:
        if len(head):
            with suppress(UndecidedError):
                return decide(head)
    return None
