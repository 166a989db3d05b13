"""Reads the records of a JSON file with their line numbers. It knows nothing of their keys."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from tunetab.errors import TunetabError
from tunetab.text.limits import check_row_length
from tunetab.text.strict_json import parse_at

# Joining files leaves byte-order marks between rows, and cutting up an array leaves commas.
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")


class Record(NamedTuple):
    line: int  # where it starts, from 1
    value: Any
    # A table's row has only text in it, and a document's value is the whole file's text.
    kind: Literal["json", "cells", "document"] = "json"


def read_json_records(text: str, *, name: str) -> Iterator[Record]:
    """JSON Lines, or a JSON array of the same rows. A row may span several lines."""
    line, counted, position, in_array = 1, 0, 0, False
    while (position := _skip_gap(text, position)) < len(text):
        line += text.count("\n", counted, position)
        counted = position
        if text[position] == ("]" if in_array else "["):
            in_array, position = not in_array, position + 1
            continue
        try:
            value, position = parse_at(text, position)
        except json.JSONDecodeError as error:
            problem = error.msg.removesuffix(" at")
            near = text[max(position, error.pos - 12) : error.pos + 12].strip()
            raise TunetabError(
                f"{name}, line {line}: The row is not valid JSON ({problem} at line "
                f"{error.lineno}, column {error.colno}, near {near!r})."
            ) from error
        except ValueError as error:
            raise TunetabError(f"{name}, line {line}: The row cannot be read: {error}.") from error
        check_row_length(position - counted, name=name, line=line)
        yield Record(line, value)
    if in_array:
        raise TunetabError(f"{name} ends before the ] that closes its array, so it is cut short.")


def _skip_gap(text: str, position: int) -> int:
    gap = _BETWEEN_ROWS.match(text, position)
    return gap.end() if gap else position
