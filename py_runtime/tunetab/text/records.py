"""Reads the records of a JSON file with their line numbers. It knows nothing of their keys."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from tunetab.errors import TunetabError

# Joining files leaves byte-order marks between rows, and cutting up an array leaves commas.
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")


class Record(NamedTuple):
    line: int  # where it starts, from 1
    value: Any
    # A table's row has only text in it, and a document's value is the whole file's text.
    kind: Literal["json", "cells", "document"] = "json"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON parsers keep the last of two equal keys, which would lose a turn without a word."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(keys, key=keys.count)!r} occurs twice")
    return fields


def read_json_records(text: str, *, name: str) -> Iterator[Record]:
    """JSON Lines, or a JSON array of the same rows. A row may span several lines."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    line, counted, position, in_array = 1, 0, 0, False
    while (position := _skip_gap(text, position)) < len(text):
        line += text.count("\n", counted, position)
        counted = position
        if text[position] == ("]" if in_array else "["):
            in_array, position = not in_array, position + 1
            continue
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            problem = error.msg.removesuffix(" at")
            near = text[max(position, error.pos - 12) : error.pos + 12].strip()
            raise TunetabError(
                f"{name}, line {line}: The row is not valid JSON ({problem} at line "
                f"{error.lineno}, column {error.colno}, near {near!r})."
            ) from error
        except ValueError as error:
            raise TunetabError(f"{name}, line {line}: The row is ambiguous: {error}.") from error
        except RecursionError as error:
            raise TunetabError(f"{name}, line {line}: The row is nested too deeply.") from error
        yield Record(line, value)
    if in_array:
        raise TunetabError(f"{name} ends before the ] that closes its array, so it is cut short.")


def _skip_gap(text: str, position: int) -> int:
    gap = _BETWEEN_ROWS.match(text, position)
    return gap.end() if gap else position
