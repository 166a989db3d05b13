"""A context-free grammar over bytes, as a table of shared expressions named by their index."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from tunetab.errors import TunetabError
from tunetab.generation.grammar.ranges import (
    SURROGATES,
    Range,
    clipped,
    digit_ranges,
    without,
)

MAX_EXPRESSIONS = 100_000
_MAX_USES = 3 * MAX_EXPRESSIONS  # A shared expression takes time whenever it is asked for.
MAX_NESTING = 64
MAX_COUNT = 2**32
UNBOUNDED = 2**62

NOTHING, EMPTY = range(2)  # Every table starts with these: no text at all, and the text "".

# The code points of each encoded length, and the bits that mark their first byte.
_UTF8_FORMS = ((0x80, 0x7FF, 2, 0xC0), (0x800, 0xFFFF, 3, 0xE0), (0x10000, 0x10FFFF, 4, 0xF0))


class Kind(Enum):
    BYTE = auto()
    SEQUENCE = auto()  # Two parts, a head and a tail, or none.
    CHOICE = auto()  # A rule is a choice too: only through one can a cycle pass.
    REPEAT = auto()


class Expression(NamedTuple):
    kind: Kind
    parts: tuple[int, ...] = ()
    byte_set: int = 0  # Bit b is set if a BYTE matches b.
    low: int = 1
    high: int = 1


class Expressions:
    def __init__(self) -> None:
        self.table = [Expression(Kind.CHOICE), Expression(Kind.SEQUENCE)]
        self.rule_names: dict[int, str] = {}
        self._indices: dict[Expression, int] = {}
        self._uses = 0

    def byte(self, ranges: Iterable[Range]) -> int:
        byte_set = 0
        for low, high in ranges:
            byte_set |= (2 << high) - (1 << low)
        return self._shared(Expression(Kind.BYTE, (), byte_set)) if byte_set else NOTHING

    def literal(self, text: str) -> int:
        return self.sequence(*(self.byte([(byte, byte)]) for byte in text.encode()))

    def character(self, ranges: Iterable[Range]) -> int:
        """One of these code points, in well-formed UTF-8."""
        ranges = without(ranges, [SURROGATES])
        forms = [self.byte(clipped(ranges, 0, 0x7F))]
        for first, last, width, mark in _UTF8_FORMS:
            marks = [mark, *[0x80] * (width - 1)]
            for low, high in clipped(ranges, first, last):
                for block in digit_ranges(low, high, base=64, width=width):
                    pairs = zip(marks, block, strict=True)
                    forms.append(
                        self.sequence(*(self.byte([(m | a, m | b)]) for m, (a, b) in pairs))
                    )
        return self.choice(*forms)

    def sequence(self, *parts: int) -> int:
        if NOTHING in parts:
            return NOTHING
        tail = EMPTY
        for part in reversed(parts):
            if part != EMPTY:
                tail = (
                    part if tail == EMPTY else self._shared(Expression(Kind.SEQUENCE, (part, tail)))
                )
        return tail

    def choice(self, *parts: int) -> int:
        distinct = tuple(sorted(set(parts) - {NOTHING}))
        if len(distinct) < 2:
            return distinct[0] if distinct else NOTHING
        return self._shared(Expression(Kind.CHOICE, distinct))

    def repeat(self, part: int, low: int = 0, high: int = UNBOUNDED) -> int:
        """Counts are kept as numbers and never unrolled."""
        if low > high:
            return NOTHING
        if high == 0:
            return EMPTY
        return (
            part
            if low == high == 1
            else self._shared(Expression(Kind.REPEAT, (part,), 0, low, high))
        )

    def optional(self, *parts: int) -> int:
        return self.repeat(self.sequence(*parts), 0, 1)

    def declare(self, name: str) -> int:
        """A rule that can be used before `define` gives its body."""
        rule = self._append(Expression(Kind.CHOICE))
        self.rule_names[rule] = name
        return rule

    def define(self, rule: int, body: int) -> None:
        self.table[rule] = Expression(Kind.CHOICE, (body,))

    def _shared(self, expression: Expression) -> int:
        self._uses += 1
        if self._uses > _MAX_USES:
            raise TunetabError(f"The grammar is too large: it uses parts over {_MAX_USES:,} times.")
        index = self._indices.get(expression)
        if index is None:
            index = self._indices[expression] = self._append(expression)
        return index

    def _append(self, expression: Expression) -> int:
        if len(self.table) >= MAX_EXPRESSIONS:
            raise TunetabError(f"The grammar is too large: it has over {MAX_EXPRESSIONS:,} parts.")
        self.table.append(expression)
        return len(self.table) - 1
