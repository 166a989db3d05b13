"""The notation that GBNF and regular expressions share: repeat counts, and a place in a text."""

import re
from abc import ABC, abstractmethod

from tunetab.errors import TunetabError
from tunetab.generation.grammar.expressions import MAX_COUNT, MAX_NESTING, UNBOUNDED
from tunetab.generation.grammar.ranges import LAST_CHARACTER, SURROGATES

_OPERATORS = {"*": (0, UNBOUNDED), "+": (1, UNBOUNDED), "?": (0, 1)}
_COUNTS = re.compile(r"\{\s*(?=,?\s*[0-9])([0-9]{0,20})\s*(?:(,)\s*([0-9]{0,20})\s*)?\}")


class Scanner(ABC):
    def __init__(self, text: str) -> None:
        self.text, self.position = text, 0

    @abstractmethod
    def error(self, cause: str, position: int | None = None) -> TunetabError:
        """Names `position`, by default the current one."""

    def peek(self) -> str:
        """Empty at the end of the text."""
        return self.text[self.position : self.position + 1]

    def take(self, expected: str) -> bool:
        found = self.text.startswith(expected, self.position)
        self.position += found * len(expected)
        return found

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.position)
        if found:
            self.position = found.end()
        return found

    def counts(self) -> tuple[int, int] | None:
        """Reads *, +, ?, {m}, {m,}, {,n} or {m,n}, if one comes next."""
        start, symbol = self.position, self.peek()
        if symbol in _OPERATORS:
            self.position += 1
            return _OPERATORS[symbol]
        if symbol != "{":
            return None
        found = self.match(_COUNTS)
        if not found:
            raise self.error("a repeat count is written {m}, {m,} or {m,n}")
        low, high = int(found[1] or 0), int(found[3] or found[1] or 0)
        if max(low, high) > MAX_COUNT:
            raise self.error(f"a repeat count can be at most {MAX_COUNT:,}", start)
        if low > high:
            raise self.error(f"the repeat count {found[0]} runs backwards", start)
        return low, UNBOUNDED if found[2] and not found[3] else high

    def check_nesting(self, depth: int) -> None:
        if depth > MAX_NESTING:
            raise self.error(f"groups are nested more than {MAX_NESTING} deep")

    def check_character(self, code: int, position: int) -> int:
        if code > LAST_CHARACTER or SURROGATES[0] <= code <= SURROGATES[1]:
            raise self.error(f"U+{code:04X} is not a Unicode character", position)
        return code
