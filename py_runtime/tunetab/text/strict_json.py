"""JSON without repeated keys, and shallow enough for the code that walks it."""

import json
from collections import Counter
from typing import Any

from tunetab.text.limits import MOST_NESTING

_TOO_DEEP = f"it is nested more than {MOST_NESTING} levels deep"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON parsers keep the last of two equal keys, which would lose a turn without a word."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:40]!r} occurs twice")
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def parse_at(text: str, start: int) -> tuple[Any, int]:
    """The value and where it ends. Raises ValueError, for bad syntax a JSONDecodeError."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError as error:
        raise ValueError(_TOO_DEEP) from error
    if text.count("[", start, end) + text.count("{", start, end) > MOST_NESTING:
        _check_depth(value)
    return value, end


def parse(text: str) -> Any:
    text = text.strip()
    value, end = parse_at(text, 0)
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def _check_depth(value: object) -> None:
    level: list[Any] = [value] if isinstance(value, list | dict) else []
    for _ in range(MOST_NESTING):
        level = [
            inner
            for each in level
            for inner in (each.values() if isinstance(each, dict) else each)
            if isinstance(inner, list | dict)
        ]
    if level:
        raise ValueError(_TOO_DEEP)
