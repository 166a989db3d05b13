"""Runs the regular expressions of a tokenizer.json on Python's `re`, with the same matches.

The character classes come from unicode_classes.json, which records what `tokenizers` does
(tests/unicode_probe.py writes it). `unicodedata` would not do: its Unicode version changes
with Python's, so the command line and the tab would give different ids.
"""

import json
import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files

from tunetab.errors import TunetabError

_ASTRAL = re.compile("[\U00010000-\U0010ffff]")

# The syntax that means the same to Oniguruma, which `tokenizers` uses, and to `re`.
_CLASS = r"\\p\{[LMN]\}|\\s"
_ESCAPE = r"\\[rnt]|\\[^\w\s]"
_SET_MEMBERS = re.compile(rf"{_CLASS}|{_ESCAPE}|(?!&&|--)[^\\\[\]]")
_ELEMENT = re.compile(
    rf"""
      (?P<set>\[\^?(?:{_SET_MEMBERS.pattern})+\])
    | (?P<class>{_CLASS})
    | (?P<not_space>\\S)
    | (?P<group>\((?!\?))
    | \(\?i:'s\|'t\|'re\|'ve\|'m\|'ll\|'d\)  # case folding differs on other letters
    | \(\?[:=!]
    | \{{\d+(?:,\d*)?\}}(?![+?])
    | {_ESCAPE}
    | [^\\\[\](^$.{{}}]
    """,
    re.VERBOSE,
)


class UnsupportedTokenizerError(TunetabError):
    def __init__(self, feature: str) -> None:
        super().__init__(f"The model's tokenizer.json uses {feature}, which is not supported.")


@cache
def _classes() -> dict[str, str]:
    table = files("tunetab.text").joinpath("unicode_classes.json").read_bytes()
    return dict(json.loads(table))


@cache
def class_members(name: str, highest: int) -> str:
    """What goes between [ and ] to match a class, among code points up to `highest`."""
    spans = ([int(end, 16) for end in span.split("-")] for span in _classes()[name].split())
    return "".join(
        f"{re.escape(chr(first))}-{re.escape(chr(min(last, highest)))}"
        for first, last in spans
        if first <= highest
    )


class Pattern:
    """An expression compiled apart for ASCII, 16-bit and any text, each when first needed.

    `re` compiles wide classes slowly, and tries ranges above U+FFFF one by one on every miss.
    """

    def __init__(self, source_for: Callable[[int], str]) -> None:
        self._compiled = cache(lambda highest: re.compile(source_for(highest)))

    def compiled_for(self, text: str) -> re.Pattern[str]:
        if text.isascii():
            return self._compiled(0x7F)
        return self._compiled(0x10FFFF if _ASTRAL.search(text) else 0xFFFF)


def read_regex(source: str) -> Pattern:
    """The pattern has one group, around the whole match."""
    pattern = Pattern(lambda highest: f"({_translate(source, highest)})")
    try:
        matches_nothing = pattern.compiled_for("").match("")
    except re.error as error:
        raise UnsupportedTokenizerError(f"the expression {source!r} ({error})") from error
    if matches_nothing:
        raise UnsupportedTokenizerError(f"an expression that matches empty text ({source!r})")
    return pattern


def _translate(source: str, highest: int) -> str:
    def members(match: re.Match[str]) -> str:
        if match[0] not in _classes():
            return match[0]
        # No mark is ASCII, and a set may not be empty: U+0300 is a mark that cannot occur there.
        return class_members(match[0], highest) or "\u0300"

    parts, position = [], 0
    while position < len(source):
        element = _ELEMENT.match(source, position)
        if element is None:
            raise UnsupportedTokenizerError(
                f"the regular expression syntax at `{source[position : position + 24]}`"
            )
        match element.lastgroup:
            case "set":
                parts.append(f"[{_SET_MEMBERS.sub(members, element[0][1:-1])}]")
            case "class":
                parts.append(f"[{members(element)}]")
            case "not_space":
                parts.append("[^" + class_members(r"\s", highest) + "]")
            case "group":
                parts.append("(?:")
            case _:
                parts.append(element[0])
        position = element.end()
    return "".join(parts)
