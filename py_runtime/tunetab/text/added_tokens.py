"""Finds added tokens in text, and quotes the ones that must stay text."""

import re
from collections.abc import Iterable
from itertools import groupby

from tunetab.errors import TunetabError

# Valid text holds no surrogate, so a quoted character, stored as U+D800 plus each of its UTF-8
# bytes, can pass through a chat template and never be mistaken for anything that the user wrote.
_QUOTE_BASE = 0xD800
_SURROGATES = re.compile("[\ud800-\udfff]+")


def _longest_of(tokens: list[str]) -> str:
    """A trie, since Gemma's 6,000 tokens as plain alternatives are tried one by one."""
    branches = [
        re.escape(first) + _longest_of([token[1:] for token in group])
        for first, group in groupby(filter(None, tokens), lambda token: token[0])
    ]
    may_end = tokens[0] == ""
    if not branches or (len(branches) == 1 and not may_end):
        return "".join(branches)
    return f"(?:{'|'.join(branches)}){'?' if may_end else ''}"


class TokenFinder:
    """Matches the leftmost token, and the longest of those that start there."""

    def __init__(self, tokens: Iterable[str]) -> None:
        ordered = sorted(set(tokens))
        self._pattern = re.compile(f"({_longest_of(ordered)})") if ordered else None

    def split(self, text: str) -> list[str]:
        """Text, token, text, ..., text."""
        return self._pattern.split(text) if self._pattern else [text]

    def search(self, text: str) -> re.Match[str] | None:
        return self._pattern.search(text) if self._pattern else None

    def quote(self, text: str) -> str:
        """Hides the first character of every token in `text`, until `unquote`."""
        # Tokens may overlap, so one pass can leave some.
        while self._pattern and self._pattern.search(text):
            text = self._pattern.sub(_quote_first, text)
        return text


def _quote_first(token: re.Match[str]) -> str:
    return "".join(chr(_QUOTE_BASE + byte) for byte in token[0][0].encode()) + token[0][1:]


def unquote(text: str) -> str:
    if text.isascii():
        return text
    return _SURROGATES.sub(lambda run: bytes(ord(c) - _QUOTE_BASE for c in run[0]).decode(), text)


def require_unicode(text: str) -> None:
    if not text.isascii() and (broken := _SURROGATES.search(text)):
        raise TunetabError(
            f"The text holds half of a character (the lone surrogate U+{ord(broken[0][0]):04X})."
        )
