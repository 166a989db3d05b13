"""JSON without repeated keys, and shallow enough for the code that walks it."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from tunetab.formats.json_keys import without_repeats
from tunetab.text.limits import MOST_NESTING, MOST_ROW_CHARACTERS

# An unclosed string matches too, or each escaped quote in it would start another scan.
_DOUBLE_QUOTED, _SINGLE_QUOTED = (rf"{q}[^{q}\\]*+(?:\\.[^{q}\\]*+)*+{q}?+" for q in "\"'")
_TO_BRACKET = re.compile(rf'(?:[^"\[\]{{}}]++|{_DOUBLE_QUOTED})*+([\[\]{{}}])')
# The last is the gap between two objects, where a numpy array has no comma.
_PYTHON_SPELLING = re.compile(rf"{_DOUBLE_QUOTED}|{_SINGLE_QUOTED}|True|False|None|}}(?=\s+{{)")


_USUAL_LINE = 1 << 14


class TooLongError(ValueError):
    """The value is longer than a row may be."""


class _Decimal(float):
    spelling: str


def _read_decimal(spelling: str) -> float:
    number = _Decimal(spelling)
    number.spelling = spelling
    return number


def spelt_out(value: object) -> object:
    """A number as the text that the file has for it, so 1.50 keeps its 0. Else the value."""
    if isinstance(value, _Decimal):
        return value.spelling
    return str(value) if type(value) is int else value


_DECODER = json.JSONDecoder(object_pairs_hook=without_repeats, parse_float=_read_decimal)


def parse_at(text: str, start: int) -> tuple[Any, int]:
    """The value and where it ends. Raises ValueError, for bad syntax a JSONDecodeError."""
    # Most rows fill a short line, whose brackets are too few to need following.
    line = text[start : max(start, text.find("\n", start, start + _USUAL_LINE))]
    if 0 < line.count("{") + line.count("[") <= MOST_NESTING:
        with suppress(json.JSONDecodeError):
            value, length = _DECODER.raw_decode(line)
            return value, start + length
    excess = _excess_at(text, start)
    if excess is None:
        return _DECODER.raw_decode(text, start)
    too_long = excess == start + MOST_ROW_CHARACTERS
    try:
        _DECODER.raw_decode(text[:excess], start)
    except json.JSONDecodeError as error:
        # Rows that lack their closing brackets only seem to go on. A cut at the length limit may
        # fall inside a string or a word, where the error is placed at its start.
        if error.pos < excess - too_long * len(r"\ud83c\udf75") and "Unterminated" not in error.msg:
            raise
    if too_long:
        raise TooLongError(f"it is longer than {MOST_ROW_CHARACTERS:,} characters")
    raise ValueError(f"it is nested more than {MOST_NESTING} levels deep")


def parse(text: str) -> Any:
    text = text.strip()
    value, end = parse_at(text, 0)
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def parse_cell(text: str) -> Any:
    """JSON, or the same as Python prints it, which is how pandas saves lists in a table."""
    try:
        return parse(text)
    except json.JSONDecodeError:
        with suppress(ValueError, SyntaxError):
            return parse(_PYTHON_SPELLING.sub(_as_json, text))
        raise


def _as_json(found: re.Match[str]) -> str:
    return "}," if found[0] == "}" else json.dumps(ast.literal_eval(found[0]))


def _excess_at(text: str, position: int) -> int | None:
    """Where the value gets too deep or too long.

    Checked before parsing: in Pyodide, a parser that overflows the stack ends Python, and a value
    may take twenty times the memory of its text.
    """
    if not text.startswith(("[", "{"), position):
        return None
    depth, limit = 0, position + MOST_ROW_CHARACTERS
    while found := _TO_BRACKET.match(text, position, limit):
        position = found.end()
        depth += 1 if found[1] in "[{" else -1
        if not 0 < depth <= MOST_NESTING:
            return position if depth else None
    return limit if limit < len(text) else None
