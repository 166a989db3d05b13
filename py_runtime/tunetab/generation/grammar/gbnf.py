"""Reads GBNF, llama.cpp's notation for grammars."""

import re

from tunetab.errors import TunetabError
from tunetab.generation.grammar.analysis import Analysis
from tunetab.generation.grammar.expressions import Expressions
from tunetab.generation.grammar.ranges import complement
from tunetab.generation.grammar.scanner import Scanner

MAX_CHARACTERS = 250_000

_BLANK = r"(?:\s|#[^\r\n]*+)*+"
_SPACE = re.compile(_BLANK)
_NAME = re.compile(r"[A-Za-z0-9_-]++")
_RULE_START = re.compile(rf"({_NAME.pattern}){_BLANK}::=")
_HEX_ESCAPE = re.compile(r"x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}")
_RANGE_DASH = re.compile(r"-(?!\])")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"} | {symbol: symbol for symbol in '\\"[]-^'}


def compile_gbnf(text: str) -> Analysis:
    if len(text) > MAX_CHARACTERS:
        raise TunetabError(f"The grammar is too large: it has over {MAX_CHARACTERS:,} characters.")
    return _Parser(text.removeprefix("\ufeff")).grammar()


class _Parser(Scanner):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._build = Expressions()
        self._rules: dict[str, int] = {}
        self._first_uses: dict[str, int] = {}
        self._definitions: dict[str, int] = {}

    def error(self, cause: str, position: int | None = None) -> TunetabError:
        lines = re.split(r"\r\n?|\n", self.text[: self.position if position is None else position])
        return TunetabError(f"Grammar line {len(lines)}, column {len(lines[-1]) + 1}: {cause}.")

    def grammar(self) -> Analysis:
        self.match(_SPACE)
        while self.peek():
            self._definition()
        for name, position in self._first_uses.items():
            if name not in self._definitions:
                raise self.error(f"the rule {name} is not defined", position)
        if "root" not in self._definitions:
            raise TunetabError("The grammar has no rule named root, which is where a text starts.")
        analysis = Analysis(self._build, self._rules["root"])
        if not analysis.productive[analysis.root]:
            endless = [name for name, rule in self._rules.items() if not analysis.productive[rule]]
            raise self.error(
                f"no text matches, since these rules can never finish: {', '.join(endless[:10])}",
                self._definitions["root"],
            )
        return analysis

    def _definition(self) -> None:
        found = self.match(_RULE_START)
        if not found:
            raise self.error("this ) closes nothing" if self.peek() == ")" else "expected name ::=")
        name, build = found[1], self._build
        if name in self._definitions:
            raise self.error(f"the rule {name} is defined twice", found.start())
        self._definitions[name] = found.start()
        rule = self._rule(name, found.start())
        # Direct left recursion is a loop: a ::= a x | y is y x*.
        starts, loops = [], []
        for parts in self._alternatives(0):
            if parts[:1] == [rule]:
                loops.append(build.sequence(*parts[1:]))
            else:
                starts.append(build.sequence(*parts))
        body = build.choice(*starts)
        build.define(
            rule, build.sequence(body, build.repeat(build.choice(*loops))) if loops else body
        )

    def _rule(self, name: str, position: int) -> int:
        if name not in self._rules:
            self._rules[name], self._first_uses[name] = self._build.declare(name), position
        return self._rules[name]

    def _alternatives(self, depth: int) -> list[list[int]]:
        """Reads up to a closing parenthesis or the next rule, so a rule may span lines."""
        self.check_nesting(depth)
        alternatives: list[list[int]] = [[]]
        while True:
            self.match(_SPACE)
            parts, start = alternatives[-1], self.position
            if self.peek() in ("", ")") or _RULE_START.match(self.text, start):
                return alternatives
            if self.take("|"):
                alternatives.append([])
            elif counts := self.counts():
                if not parts:
                    raise self.error("there is nothing before this to repeat", start)
                parts[-1] = self._build.repeat(parts[-1], *counts)
            else:
                parts.append(self._atom(depth))

    def _atom(self, depth: int) -> int:
        build, start = self._build, self.position
        if self.take('"'):
            codes = []
            while not self.take('"'):
                codes.append(self._character(start))
            return build.literal("".join(map(chr, codes)))
        if self.take("["):
            return self._character_class(start)
        if self.take("."):
            return build.character(complement([]))
        if self.take("("):
            alternatives = self._alternatives(depth + 1)
            if not self.take(")"):
                raise self.error("this ( is never closed", start)
            return build.choice(*(build.sequence(*parts) for parts in alternatives))
        if name := self.match(_NAME):
            return self._rule(name[0], start)
        if self.text.startswith(("<", "!<"), start):
            raise self.error(
                "tokens in angle brackets are not supported; put text in double quotes"
            )
        raise self.error(f"unexpected {self.peek()!r}")

    def _character_class(self, start: int) -> int:
        negated, ranges = self.take("^"), []
        while not self.take("]"):
            position = self.position
            low = self._character(start)
            high = self._character(start) if self.match(_RANGE_DASH) else low
            if low > high:
                raise self.error(
                    f"the range {chr(low)!r} to {chr(high)!r} runs backwards", position
                )
            ranges.append((low, high))
        if not ranges:
            raise self.error("this character class is empty", start)
        return self._build.character(complement(ranges) if negated else ranges)

    def _character(self, opening: int) -> int:
        start, escaped = self.position, self.take("\\")
        if escaped and (found := self.match(_HEX_ESCAPE)):
            return self.check_character(int(found[0][1:], 16), start)
        symbol = self.peek()
        if not symbol:
            raise self.error(f"this {self.text[opening]} is never closed", opening)
        if escaped and symbol not in _ESCAPES:
            known = r"\n \r \t \\ \" \[ \] \- \^ \xHH \uHHHH \UHHHHHHHH"
            raise self.error(f"\\{symbol} is not one of the escapes {known}", start)
        self.position += 1
        return self.check_character(ord(_ESCAPES[symbol] if escaped else symbol), start)
