"""A compiled grammar, and one generation's place in it."""

from collections.abc import Mapping
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunetab.errors import TunetabError
from tunetab.generation.grammar.analysis import Analysis
from tunetab.generation.grammar.automaton import DEAD, Automaton
from tunetab.generation.grammar.gbnf import compile_gbnf
from tunetab.generation.grammar.masks import Masks
from tunetab.generation.grammar.schema import compile_schema
from tunetab.generation.grammar.schema_document import schema_text
from tunetab.generation.grammar.vocabulary import Vocabulary

# Requests name their grammar by its source, and each should find the states of the last one.
_CACHED_GRAMMARS = 4
_CACHED_STATES = 100_000


class Grammar:
    """A set of texts. Reusable: what one generation works out about it serves the next."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._masks: Masks | None = None

    @staticmethod
    def from_gbnf(text: str) -> "Grammar":
        """A grammar in llama.cpp's notation, starting at the rule `root`."""
        if not isinstance(text, str):
            raise TunetabError(f"A grammar must be GBNF text, not {type(text).__name__}.")
        return _from_gbnf(text)

    @staticmethod
    def from_json_schema(schema: Mapping[str, Any] | bool | str) -> "Grammar":
        """JSON that is valid under a schema, which is given parsed or as JSON text."""
        return _from_json_schema(schema_text(schema))

    def matches(self, text: str) -> bool:
        automaton = Automaton(self._analysis)
        characters = (symbol.encode(errors="surrogatepass") for symbol in text)
        return automaton.complete[reduce(automaton.read, characters, automaton.start)]

    def matcher(self, vocabulary: Vocabulary) -> "Matcher":
        """Starts a text. Matchers are independent of one another."""
        masks = self._masks
        if not masks or masks.vocabulary is not vocabulary or len(masks.automaton) > _CACHED_STATES:
            masks = self._masks = Masks(Automaton(self._analysis), vocabulary)
        return Matcher(masks)


class Matcher:
    """Allows the tokens after which the text can still be completed, and stop tokens once it is."""

    def __init__(self, masks: Masks) -> None:
        self._masks, self._automaton, self._vocabulary = masks, masks.automaton, masks.vocabulary
        self._state = masks.automaton.start

    @property
    def complete(self) -> bool:
        """Whether the text so far is a whole text of the grammar."""
        return self._automaton.complete[self._state]

    def allows(self, token_id: int) -> bool:
        return self._after(token_id) != DEAD

    def mask(self) -> NDArray[np.bool_]:
        """`allows` for every token, in an array that the caller may change."""
        mask = self._masks.of(self._state)
        if not self.complete and not mask.any():
            raise TunetabError("The model has no token for what the grammar needs next.")
        return mask

    def cheap_mask(self) -> bytes | None:
        """`mask` as `np.packbits` packs it, or None if asking `allows` is likely to be quicker."""
        return self._masks.packed_if_cheap(self._state)

    def accept(self, token_id: int) -> None:
        """Appends a token. One that is not allowed is refused and changes nothing."""
        state = self._after(token_id)
        if state == DEAD:
            raise TunetabError(f"The grammar does not allow token {token_id} here.")
        self._state = state

    def _after(self, token_id: int) -> int:
        text = self._vocabulary.text(int(token_id))
        if text:
            return self._automaton.read(self._state, text)
        return self._state if token_id in self._vocabulary.stop_ids and self.complete else DEAD


@lru_cache(_CACHED_GRAMMARS)
def _from_gbnf(text: str) -> Grammar:
    return Grammar(compile_gbnf(text))


@lru_cache(_CACHED_GRAMMARS)
def _from_json_schema(text: str) -> Grammar:
    return Grammar(compile_schema(text))
