r"""Reads a schema's `pattern`, a regular expression, as the content of a JSON string.

JSON Schema follows JavaScript, where \d and \w are ASCII, but Python's validators take them from
Unicode. A class here holds only the characters that match under both readings.
"""

import re
from functools import cache
from typing import NamedTuple

import numpy as np

from tunetab.errors import TunetabError
from tunetab.generation.grammar.expressions import UNBOUNDED
from tunetab.generation.grammar.json_syntax import JsonSyntax
from tunetab.generation.grammar.ranges import (
    LAST_CHARACTER,
    Range,
    Ranges,
    complement,
    merged,
    singles,
)
from tunetab.generation.grammar.scanner import Scanner

_CERTAIN = {
    "d": ((0x30, 0x39),),
    "w": ((0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)),
    "s": singles(" \t\n\v\f\r"),
}
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "v": "\v"}
_GROUP = re.compile(r"\((?:\?:|\?P?<\w+>|(?!\?))")
_SHORTHAND = re.compile(r"\\([dwsDWS])")
_HEX_ESCAPE = re.compile(r"x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}")
_RANGE_DASH = re.compile(r"-(?!\]|\\[dwsDWS])")
_DISPUTED_COUNTS = re.compile(r"\{(,|[0-9,]*\s)")  # Some engines take these as plain text.
_FINAL_ANCHOR = re.compile(r"\$(?=\||\Z)")


class PatternError(TunetabError):
    """Its message is a cause, for the schema's compiler to put a place to."""


class _Piece(NamedTuple):
    """An expression of `shortest` to `longest` characters, `low` to `high` times."""

    expression: int
    shortest: int = 1
    longest: int = 1
    low: int = 1
    high: int = 1


def compile_pattern(syntax: JsonSyntax, pattern: str, shortest: int, longest: int) -> int:
    """The strings of that many characters in which a search finds the pattern."""
    return _Parser(syntax, pattern).whole(shortest, longest)


class _Parser(Scanner):
    def __init__(self, syntax: JsonSyntax, text: str) -> None:
        super().__init__(text)
        self._syntax, self._build = syntax, syntax.build

    def error(self, cause: str, position: int | None = None) -> PatternError:
        at = self.position if position is None else position
        return PatternError(f"at character {at + 1}, {cause}")

    def whole(self, shortest: int, longest: int) -> int:
        anything = [_Piece(self._syntax.any_character, low=0, high=UNBOUNDED)]
        alternatives: list[int] = []
        while not alternatives or self.take("|"):
            before = [] if self.take("^") else anything
            pieces = self._pieces(0)
            after = [] if self.match(_FINAL_ANCHOR) else anything
            alternatives.append(self._fitted([*before, *pieces, *after], shortest, longest))
        if self.peek():
            raise self.error("this ) closes nothing")
        return self._build.choice(*alternatives)

    def _fitted(self, pieces: list[_Piece], shortest: int, longest: int) -> int:
        whole = self._joined(pieces)
        if shortest <= whole.shortest and whole.longest <= longest:
            return whole.expression
        if whole.longest < shortest or longest < whole.shortest:
            return self._build.choice()
        varying = [i for i, p in enumerate(pieces) if p.shortest * p.low != p.longest * p.high]
        piece = pieces[varying[0]]
        if len(varying) > 1 or piece.shortest != piece.longest:
            raise PatternError(
                "it cannot be combined with minLength or maxLength, since its length varies in "
                "more than one way; give each repeat a count such as {1,20} instead"
            )
        fixed = whole.shortest - piece.shortest * piece.low
        low = max(piece.low, -((fixed - shortest) // piece.shortest))
        high = piece.high if longest == UNBOUNDED else (longest - fixed) // piece.shortest
        pieces[varying[0]] = piece._replace(low=low, high=min(high, piece.high))
        return self._joined(pieces).expression

    def _joined(self, pieces: list[_Piece]) -> _Piece:
        build = self._build
        return _Piece(
            build.sequence(*(build.repeat(p.expression, p.low, p.high) for p in pieces)),
            sum(piece.shortest * piece.low for piece in pieces),
            min(sum(piece.longest * piece.high for piece in pieces), UNBOUNDED),
        )

    def _pieces(self, depth: int) -> list[_Piece]:
        self.check_nesting(depth)
        pieces = []
        while self.peek() not in ("", "|", ")"):
            if depth == 0 and _FINAL_ANCHOR.match(self.text, self.position):
                break
            piece = self._atom(depth)
            if _DISPUTED_COUNTS.match(self.text, self.position):
                raise self.error("a repeat count is written {m}, {m,} or {m,n}, without spaces")
            if counts := self.counts():
                self.take("?")  # A lazy repeat matches the same strings.
                piece = piece._replace(low=counts[0], high=counts[1])
            pieces.append(piece)
        return pieces

    def _atom(self, depth: int) -> _Piece:
        start, symbol = self.position, self.peek()
        if self.match(_GROUP):
            options = [self._joined(self._pieces(depth + 1))]
            while self.take("|"):
                options.append(self._joined(self._pieces(depth + 1)))
            if not self.take(")"):
                raise self.error("this ( is never closed", start)
            return _Piece(
                self._build.choice(*(option.expression for option in options)),
                min(option.shortest for option in options),
                max(option.longest for option in options),
            )
        if symbol == "(":
            raise self.error("lookahead, lookbehind and flags are not supported")
        if symbol in "^$":
            raise self.error(f"{symbol} is supported only at an end of the pattern, outside groups")
        if symbol in "*+?{":
            raise self.error("there is nothing before this to repeat")
        if self.take("."):
            ranges = complement(singles("\n\r\u2028\u2029"))
        elif self.take("["):
            ranges = self._character_class(start)
        elif shorthand := self.match(_SHORTHAND):
            ranges = _shorthand(shorthand[1], certain=True)
        else:
            ranges = singles(chr(self._character()))
        return _Piece(self._syntax.character(ranges))

    def _character_class(self, start: int) -> Ranges:
        negated = self.take("^")
        if self.peek() == "]":
            raise self.error("a character class cannot be empty or start with an unescaped ]")
        ranges: list[Range] = []
        while not self.take("]"):
            position = self.position
            if not self.peek():
                raise self.error("this [ is never closed", start)
            if shorthand := self.match(_SHORTHAND):
                ranges += _shorthand(shorthand[1], certain=not negated)
                continue
            low = self._character()
            high = self._character() if self.match(_RANGE_DASH) else low
            if low > high:
                raise self.error("this range runs backwards", position)
            ranges.append((low, high))
        return complement(ranges) if negated else merged(ranges)

    def _character(self) -> int:
        start, escaped = self.position, self.take("\\")
        if escaped and (found := self.match(_HEX_ESCAPE)):
            return self.check_character(int(found[0][1:], 16), start)
        symbol = self.peek()
        if not symbol:
            raise self.error("the pattern ends too soon")
        self.position += 1
        if escaped and symbol.isalnum():
            if symbol not in _CONTROLS:
                raise self.error(f"\\{symbol} is not supported", start)
            symbol = _CONTROLS[symbol]
        return ord(symbol)


@cache
def _shorthand(letter: str, *, certain: bool) -> Ranges:
    """The characters in the class under every reading, or under at least one."""
    if letter.isupper():
        return complement(_shorthand(letter.lower(), certain=not certain))
    if certain:
        return _CERTAIN[letter]
    codes = np.arange(LAST_CHARACTER + 1, dtype="<u4")
    everything = codes.tobytes().decode("utf-32-le", errors="surrogatepass")
    # JavaScript alone counts the byte order mark as a space.
    runs = re.finditer(r"[\s\ufeff]+" if letter == "s" else rf"\{letter}+", everything)
    return tuple((run.start(), run.end() - 1) for run in runs)
