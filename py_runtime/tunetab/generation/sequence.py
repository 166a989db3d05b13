"""One sequence of a context: its tokens, and how many of them the cache really holds."""

from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple

from tunetab.errors import TunetabError
from tunetab.generation.state_copy import StateCopy
from tunetab.gpu.device import Binding
from tunetab.models.cache import Cache

# A recurrent state is saved this many tokens before a prompt's end. A regenerate runs the last
# token again, and templates rewrite the last few (Qwen's empty think block) in the next turn.
PROMPT_MARGIN = 8
# And then after each this many tokens. Of those only the newest two stay, since the newest may
# lie among tokens that were in flight past a stop.
SAVE_INTERVAL = 64
_PASSING_STATES = 2


class _SavedState(NamedTuple):
    length: int
    of_prompt: bool
    copy: StateCopy


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


class CachedSequence:
    """`tokens` is the truth, and the cache holds its first `computed`. The next pass runs the rest.

    So whatever makes the cache useless only has to lower `computed`. While decoding, `computed`
    runs ahead of `tokens` by the steps whose token only the GPU knows yet.
    """

    def __init__(self, cache: Cache, slot: int, *, most_states: int) -> None:
        self.slot = slot
        self.tokens: list[int] = []
        self.computed = 0
        self._cache = cache
        self._recurrent = cache.recurrent_extents(slot)
        self._most_states = most_states if self._recurrent else 0
        self._saved: list[_SavedState] = []  # shortest first
        self._spare: list[StateCopy] = []

    @property
    def pending(self) -> list[int]:
        return self.tokens[self.computed :]

    def confirm(self, token: int) -> None:
        """Names the token of the oldest step that the GPU fed to itself."""
        self.tokens.append(token)

    def kept_at(self, length: int) -> int:
        """How much of the cache a rewind to `length` would keep."""
        if length >= self.computed or not self._recurrent:
            return min(length, self.computed)
        return max((state.length for state in self._saved if state.length <= length), default=0)

    def rewind(self, length: int) -> None:
        """A recurrent state cannot go back, so it returns to a saved one, or to the start."""
        if not isinstance(length, Integral) or not 0 <= length <= len(self.tokens):
            raise TunetabError(f"A sequence of {len(self.tokens)} tokens cannot go to {length!r}.")
        del self.tokens[length:]
        self.keep_cached(int(length))

    def keep_cached(self, length: int) -> None:
        """Gives up the cache beyond `length`, and keeps the tokens."""
        kept = self.kept_at(length)
        while self._saved and self._saved[-1].length > kept:
            self._spare.append(self._saved.pop().copy)
        if self._saved and kept < self.computed:
            self._saved[-1].copy.load(self._recurrent)
        self.computed = kept

    def extents(self, length: int) -> list[Binding]:
        """All that the cache holds of the sequence when it has `length` tokens."""
        return self._cache.attention_extents(self.slot, length) + self._recurrent

    def take_over(self, tokens: Sequence[int]) -> None:
        """After `extents` were filled from elsewhere with the state that `tokens` lead to."""
        shared = min(common_length(self.tokens, tokens), self.computed)
        while self._saved and self._saved[-1].length > shared:
            self._spare.append(self._saved.pop().copy)
        self.tokens, self.computed = list(tokens), len(tokens)

    def prompt_stop(self) -> int | None:
        """The length at which to call `save_state` on the way through a prompt."""
        stop = max(self.computed, len(self.tokens) - PROMPT_MARGIN)
        return stop if self._most_states and stop else None

    def save_state(self, *, of_prompt: bool) -> None:
        """Before a pass. Other than in a prompt, it saves only now and then."""
        since = self.computed - (self._saved[-1].length if self._saved else 0)
        if not self._most_states or since < (1 if of_prompt else SAVE_INTERVAL):
            return
        passing = [state for state in self._saved if not state.of_prompt]
        full = len(self._saved) == self._most_states
        if len(passing) >= _PASSING_STATES and (full or not of_prompt):
            self._give_up(passing[0])
        elif full:
            newest_prompt = [state for state in self._saved if state.of_prompt][-1:]
            others = [state for state in self._saved if of_prompt or state not in newest_prompt]
            if not others:
                return
            self._give_up(others[0])
        device = self._cache.memory.device
        copy = self._spare.pop() if self._spare else StateCopy(device, self._recurrent)
        self._saved.append(_SavedState(self.computed, of_prompt, copy))
        copy.save(self._recurrent)

    def _give_up(self, state: _SavedState) -> None:
        self._saved.remove(state)
        self._spare.append(state.copy)

    def dispose(self) -> None:
        self.keep_cached(0)
        while self._spare:
            self._spare.pop().dispose()
