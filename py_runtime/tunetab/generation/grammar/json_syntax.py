"""How JSON spells characters, numbers and containers. Whitespace and digits are bounded."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

from tunetab.generation.grammar.expressions import EMPTY, NOTHING, UNBOUNDED, Expressions
from tunetab.generation.grammar.ranges import (
    LAST_CHARACTER,
    SURROGATES,
    Range,
    Ranges,
    clipped,
    complement,
    digit_ranges,
    singles,
    without,
)

MAX_INDENT = 40
DIGITS = 20  # The most on either side of the decimal point.
SCALE: int = 10**DIGITS

_SHORT_ESCAPES = dict(zip('"\\/\b\f\n\r\t', '"\\/bfnrt', strict=True))


class JsonSyntax:
    def __init__(self, build: Expressions) -> None:
        self.build = build
        self._characters: dict[Ranges, int] = {}
        indent = build.repeat(build.byte(singles(" \t")), 0, MAX_INDENT)
        space, new_line = build.literal(" "), build.sequence(build.literal("\n"), indent)
        self._gap = build.optional(build.choice(space, new_line))
        self._comma = build.sequence(build.literal(","), self._gap)
        self._colon = build.sequence(build.literal(":"), build.optional(space))
        self.any_character = self.character(complement([]))

    def character(self, ranges: Ranges) -> int:
        r"""One character of a string. \u spells only what is not printable ASCII."""
        if ranges not in self._characters:
            self._characters[ranges] = self._spellings(without(ranges, [SURROGATES]))
        return self._characters[ranges]

    def _spellings(self, ranges: Ranges) -> int:
        build = self.build
        letters = [v for k, v in _SHORT_ESCAPES.items() if clipped(ranges, ord(k), ord(k))]
        escapes = [build.byte(singles(letters))]
        escapes += map(self._hex_escape, clipped(without(ranges, [(0x20, 0x7E)]), 0, 0xFFFF))
        for low, high in clipped(ranges, 0x10000, LAST_CHARACTER):
            for (a, b), (c, d) in digit_ranges(low - 0x10000, high - 0x10000, base=1024, width=2):
                lead, trail = (0xD800 + a, 0xD800 + b), (0xDC00 + c, 0xDC00 + d)
                pair = self._hex_escape(lead), build.literal("\\"), self._hex_escape(trail)
                escapes.append(build.sequence(*pair))
        plain = build.character(without(ranges, [(0, 0x1F), *singles('"\\')]))
        return build.choice(plain, build.sequence(build.literal("\\"), build.choice(*escapes)))

    def _hex_escape(self, units: Range) -> int:
        build = self.build
        blocks = digit_ranges(*units, base=16, width=4)
        digits = build.choice(*(build.sequence(*map(self._digit, block)) for block in blocks))
        return build.sequence(build.literal("u"), digits)

    def _digit(self, values: Range) -> int:
        symbols = "0123456789abcdef"[values[0] : values[1] + 1]
        return self.build.byte(singles(symbols + symbols.upper()))

    def string(self, content: int) -> int:
        quote = self.build.literal('"')
        return self.build.sequence(quote, content, quote)

    def string_other_than(self, names: Iterable[str]) -> int:
        """Follows the names' trie until the string leaves it, or ends between two names."""
        build = self.build
        children: list[dict[str, int]] = [{}]  # A node comes before its children.
        taken = set()
        for name in names:
            node = 0
            for symbol in name:
                node = children[node].setdefault(symbol, len(children))
                if node == len(children):
                    children.append({})
            taken.add(node)
        anything = build.repeat(self.any_character)
        rests: dict[int, int] = {}
        for node, onward in reversed(list(enumerate(children))):
            rests[node] = build.choice(
                NOTHING if node in taken else EMPTY,
                build.sequence(self.character(complement(singles(onward))), anything),
                *(build.sequence(self.character(singles(s)), rests[n]) for s, n in onward.items()),
            )
        return self.string(rests[0])

    @cached_property
    def any_number(self) -> int:
        build, digit = self.build, self._digit((0, 9))
        sign = build.optional(build.byte(singles("+-")))
        return build.sequence(
            self.integer(1 - SCALE, SCALE - 1),
            build.optional(build.literal("."), build.repeat(digit, 1, DIGITS)),
            build.optional(build.byte(singles("eE")), sign, build.repeat(digit, 1, 2)),
        )

    def integer(self, low: int, high: int) -> int:
        build = self.build
        negative = self._natural(max(-high, 1), -low)
        # -0 is here for the sake of -0.5, and is an integer too.
        zero = build.literal("0") if low < 0 <= high else NOTHING
        signed = build.sequence(build.literal("-"), build.choice(zero, negative))
        return build.choice(signed, self._natural(max(low, 0), high))

    def decimal(self, low: int, high: int) -> int:
        """A number without exponent from low / SCALE to high / SCALE."""
        build = self.build
        signed = build.sequence(build.literal("-"), self._magnitude(max(-high, 1), -low))
        return build.choice(signed, self._magnitude(max(low, 0), high))

    def _natural(self, low: int, high: int) -> int:
        build, forms, widest = self.build, [], DIGITS
        if high >= SCALE - 1 and low < SCALE // 10:
            # All the lengths beyond that of `low` in one repeat: most integers have no bounds.
            widest = len(str(low))
            more = build.repeat(self._digit((0, 9)), widest, DIGITS - 1)
            forms.append(build.sequence(self._digit((1, 9)), more))
        for width in range(1, widest + 1):
            first, last = max(low, 10 ** (width - 1) if width > 1 else 0), min(high, 10**width - 1)
            for block in digit_ranges(first, last, base=10, width=width):
                runs = [(self._digit(digits), len(list(run))) for digits, run in groupby(block)]
                forms.append(build.sequence(*(build.repeat(d, n, n) for d, n in runs)))
        return build.choice(*forms)

    def _magnitude(self, low: int, high: int) -> int:
        if low > high:
            return NOTHING
        (first, above), (last, below) = divmod(low, SCALE), divmod(high, SCALE)
        spans = [
            (first, first, above, below if first == last else SCALE - 1),
            (first + 1, last - 1, 0, SCALE - 1),
            (max(last, first + 1), last, 0, below),
        ]
        return self.build.choice(
            *(
                self.build.sequence(self._natural(a, b), self._fraction(c, d))
                for a, b, c, d in spans
            )
        )

    def _fraction(self, low: int, high: int) -> int:
        """Digits that are left out count as zeros."""
        build, forms = self.build, []
        for block in digit_ranges(low, high, base=10, width=DIGITS):
            tail, may_stop = EMPTY, True
            for place in reversed(range(DIGITS)):
                tail = build.sequence(self._digit(block[place]), tail)
                may_stop &= block[place][0] == 0
                if may_stop and place:
                    tail = build.optional(tail)
            forms.append(tail)
        fraction = build.sequence(build.literal("."), build.choice(*forms))
        return build.optional(fraction) if low == 0 else fraction

    def constant(self, value: Any) -> int:
        if isinstance(value, list):
            return self.array(list(map(self.constant, value)), NOTHING, len(value), len(value))
        if isinstance(value, dict):
            return self.object([(k, self.constant(v), True) for k, v in value.items()], NOTHING)
        return self.build.literal(json.dumps(value, ensure_ascii=False))

    def array(self, leading: Sequence[int], other: int, low: int, high: int) -> int:
        if low > high:
            return NOTHING
        build, leading = self.build, (leading or [other])[:high]
        more = high if high == UNBOUNDED else high - len(leading)
        tail = build.repeat(build.sequence(self._comma, other), max(low - len(leading), 0), more)
        for index in reversed(range(1, len(leading))):
            tail = build.repeat(
                build.sequence(self._comma, leading[index], tail), int(index < low), 1
            )
        items = build.sequence(leading[0], tail) if leading else NOTHING
        return self._enclosed("[]", items, may_be_empty=low == 0)

    def member(self, key: int, value: int) -> int:
        return self.build.sequence(key, self._colon, value)

    def object(self, members: Sequence[tuple[str, int, bool]], other: int) -> int:
        """(name, value, required) members in this order, then any number of `other` members."""
        build = self.build
        tail = build.repeat(build.sequence(self._comma, other))
        openings = [build.sequence(other, tail)]
        for name, value, required in reversed(members):
            member = self.member(self.constant(name), value)
            if required:
                openings.clear()
            openings.append(build.sequence(member, tail))
            following = build.repeat(build.sequence(self._comma, member), int(required), 1)
            tail = build.sequence(following, tail)
        may_be_empty = not any(required for _, _, required in members)
        return self._enclosed("{}", build.choice(*openings), may_be_empty=may_be_empty)

    def _enclosed(self, brackets: str, content: int, *, may_be_empty: bool) -> int:
        build = self.build
        inside = build.repeat(build.sequence(content, self._gap), int(not may_be_empty), 1)
        return build.sequence(
            build.literal(brackets[0]), self._gap, inside, build.literal(brackets[1])
        )
