"""Reads the records of a JSON file with their line numbers."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from tunetab.errors import TunetabError
from tunetab.text.limits import check_row_count, too_long_row
from tunetab.text.report import count_of
from tunetab.text.strict_json import TooLongError, parse_at

# Joining files leaves byte-order marks between rows, and cutting up an array leaves commas.
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")
_BETWEEN_MEMBERS = re.compile(r"[\s,:]*")
_LIST_OF_OBJECTS = re.compile(r"\[\s*+\{")
_LAST_COMMA = re.compile(r",\s*+[]}]\Z")
_COMMENT = re.compile("(//|#).*")


class Record(NamedTuple):
    line: int  # where it starts, from 1
    value: Any
    # A table's row has only text in it, and a document's value is the whole file's text.
    kind: Literal["json", "cells", "document"] = "json"


def read_json_records(
    text: str, notes: list[str], *, name: str, is_column: Callable[[str], bool]
) -> Iterator[Record]:
    """JSON Lines, an array of the same rows, or an object around one. A row may span lines.

    What is not read is added to `notes`.
    """
    line, counted, position, in_array, comments = 1, 0, 0, False, 0
    if wrapped := _find_wrapped(text, is_column, name=name):
        key, position, end = wrapped
        text = text[:end]
        notes.append(f"{name}: The rows are those under {key[:40]!r}. Nothing else is read.")
    while (position := _skip(_BETWEEN_ROWS, text, position)) < len(text):
        if comment := _COMMENT.match(text, position):
            position, comments = comment.end(), comments + 1
            continue
        line += text.count("\n", counted, position)
        counted = position
        if text[position] == ("]" if in_array else "["):
            in_array, position = not in_array, position + 1
            continue
        try:
            value, position = parse_at(text, position)
        except json.JSONDecodeError as error:
            problem = error.msg.removesuffix(" at")
            if _LAST_COMMA.search(text, position, error.pos + 1):
                problem = "A comma follows the last item"
            near = text[max(position, error.pos - 12) : error.pos + 12].strip()
            raise TunetabError(
                f"{name}, line {line}: The row is not valid JSON ({problem} at line "
                f"{error.lineno}, column {error.colno}, near {near!r})."
            ) from error
        except TooLongError as error:
            raise too_long_row(name=name, line=line) from error
        except ValueError as error:
            raise TunetabError(f"{name}, line {line}: The row cannot be read: {error}.") from error
        yield Record(line, value)
    if in_array:
        raise TunetabError(f"{name} ends before the ] that closes its array, so it is cut short.")
    if comments:
        notes.append(f"{name}: Not read: {count_of(comments, 'comment')} between the rows.")


def _find_wrapped(
    text: str, is_column: Callable[[str], bool], *, name: str
) -> tuple[str, int, int] | None:
    """The key and span of the only list of objects in a file like {"data": [...]}."""
    position, lists = _skip(_BETWEEN_ROWS, text, 0), []
    if not text.startswith("{", position):
        return None
    position += 1
    with suppress(ValueError):
        while not text.startswith("}", position := _skip(_BETWEEN_MEMBERS, text, position)):
            key, position = parse_at(text, position)
            if not isinstance(key, str) or is_column(key):
                return None
            start = _skip(_BETWEEN_MEMBERS, text, position)
            if _LIST_OF_OBJECTS.match(text, start):
                position = _end_of_rows(text, start + 1, name=name)
                lists.append((key, start, position))
            else:
                _, position = parse_at(text, start)
        if len(lists) == 1 and not text[position + 1 :].strip():
            return lists[0]
    return None


def _end_of_rows(text: str, position: int, *, name: str) -> int:
    """Row by row, since together they may be longer than one may be."""
    rows = 0
    while not text.startswith("]", position := _skip(_BETWEEN_ROWS, text, position)):
        check_row_count(rows := rows + 1, name=name)
        _, position = parse_at(text, position)
    return position + 1


def _skip(gap: re.Pattern[str], text: str, position: int) -> int:
    found = gap.match(text, position)
    return found.end() if found else position
