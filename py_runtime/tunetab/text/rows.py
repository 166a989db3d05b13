"""What each row of the data holds, before any model sees it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tunetab.errors import TunetabError
from tunetab.text.columns import MAPPING_ADVICE, Columns, assign_columns
from tunetab.text.conversations import Conversation, read_conversation
from tunetab.text.fields import MalformedError, list_keys, read_fields, read_json_text, read_text
from tunetab.text.files import progress_in_lines, read_records
from tunetab.text.limits import check_row_count, check_size
from tunetab.text.pairs import read_pair
from tunetab.text.records import Record
from tunetab.text.report import RowNote, count_of, list_notes
from tunetab.text.steps import Steps
from tunetab.text.strict_json import spelt_out

Data = bytes | Mapping[str, bytes]  # one file, or a folder's files by name

_MESSAGE = r"""\s*+\{\s*+(["'])(role|content|from|value)\1\s*+:"""
_MESSAGE_LIST, _MESSAGES = re.compile(rf"\s*+\[{_MESSAGE}"), re.compile(rf"\s*+\[?{_MESSAGE}")


class Place(NamedTuple):
    file: str  # empty unless the data is a folder
    line: int
    row: int  # its number in the file where rows share a line, else 0
    is_document: bool = False

    def note(self, reason: object) -> RowNote:
        prefix = f"Row {self.row}: " if self.row else ""
        return RowNote(self.line, f"{prefix}{reason}", self.file)


class Rows:
    """Refuses data with a malformed row. A well-formed row with nothing to offer is dropped."""

    def __init__(
        self,
        data: Data,
        columns: Columns,
        *,
        name: str,
        default_system: str = "",
    ) -> None:
        self.count = 0
        self.usable: list[tuple[Place, Conversation | str]] = []  # a string is raw text
        self.dropped: list[RowNote] = []
        self.notes: list[str] = []
        self._mapped = columns.mapped()
        self._default_system = default_system
        self._malformed: list[RowNote] = []
        self._parts: dict[tuple[str, ...], dict[str, str]] = {}  # by a row's keys
        self._keys_seen: dict[str, None] = {}
        self._name = name
        self._files = data if isinstance(data, Mapping) else {"": data}
        check_size(sum(map(len, self._files.values())), name=name)

    def find(self) -> Steps[list[tuple[Place, Record]]]:
        """Counts the rows. Its progress is in lines."""
        found: list[tuple[Place, Record]] = []
        progress = progress_in_lines(self._files)
        for file, content in sorted(self._files.items()):
            parsed, notes = read_records(content, self._mapped, name=file or self._name)
            records = []
            for record in parsed:
                records.append(record)
                check_row_count(len(found) + len(records), name=self._name)
                yield progress(file, record.line)
            self.notes += notes if records else [f"{file} has no rows."]
            found += _with_places(records, file)
        self.count = len(found)
        if not found:
            raise TunetabError(f"{self._name} has no rows.")
        return found

    def read(self, found: list[tuple[Place, Record]]) -> Iterator[int]:
        """Yields after each row how many are read."""
        found.reverse()  # so that each record is freed once it is read
        while found:
            self._add(*found.pop())
            yield self.count - len(found)
        self._refuse_faults(self._name)
        used = {key for parts in self._parts.values() for key in parts.values()}
        if unused := [key for key in self._keys_seen if key not in used]:
            self.notes.append(f"Columns not used: {list_keys(unused)}.")

    def _add(self, place: Place, record: Record) -> None:
        _, value, kind = record
        try:
            content = _read_raw(value) if place.is_document else self._read(value, kind)
            self.usable.append((place, content))
        except MalformedError as error:
            self._malformed.append(place.note(error))
        except TunetabError as error:
            self.dropped.append(place.note(error))

    def _read(self, value: object, kind: str) -> Conversation | str:
        fields = read_row_fields(value)
        if not fields:
            raise TunetabError("The row is empty.")
        keys = tuple(fields)
        if keys not in self._parts:
            self._keys_seen |= dict.fromkeys(keys)
            self._parts[keys] = assign_columns(keys, self._mapped)
        parts: dict[str, Any] = {part: fields[key] for part, key in self._parts[keys].items()}
        if "text" in parts:
            return _read_raw(parts["text"])
        if "completion" in parts:
            parts["completion"] = spelt_out(parts["completion"])
        read = read_pair if "rejected" in parts else read_conversation
        return read(
            _parse_cells(parts) if kind == "cells" else parts, default_system=self._default_system
        )

    def _refuse_faults(self, name: str) -> None:
        found = list_keys(self._keys_seen)
        for part, key in self._mapped.items():
            if key not in self._keys_seen:
                raise TunetabError(
                    f"columns.{part} is {key!r}, and {name} has no such column "
                    f"(its columns: {found})."
                )
        if malformed := self._malformed:
            alike = len({note.reason.split(": ", 1)[-1] for note in malformed}) == 1
            raise TunetabError(
                f"{name} has {count_of(len(malformed), 'malformed row')}:\n"
                + (list_notes(malformed, shown=1) if alike else list_notes(malformed))
            )
        if self._keys_seen and not self._parts:
            raise TunetabError(
                f"{name} has no row with both a prompt and an answer. Its columns are {found}. "
                f"{MAPPING_ADVICE}"
            )


def _with_places(records: list[Record], file: str) -> Iterator[tuple[Place, Record]]:
    rows_on_line = Counter(record.line for record in records)
    for number, record in enumerate(records, 1):
        row = number if rows_on_line[record.line] > 1 else 0
        yield Place(file, record.line, row, is_document=record.kind == "document"), record


def read_row_fields(value: object) -> dict[str, Any]:
    fields = read_fields(value, subject="The row")
    # OpenAI's preference rows keep their messages and tools one level down.
    if isinstance(inner := fields.get("input"), dict) and "messages" in inner:
        return read_fields(fields | inner | {"input": None}, subject="The row")
    return fields


def _parse_cells(parts: dict[str, Any]) -> dict[str, Any]:
    """A cell has no type, so messages in one are told from text by how it opens."""
    opening = _MESSAGES if "messages" in parts else _MESSAGE_LIST
    listed = [
        part
        for part in ("prompt", "chosen", "rejected", "completion")
        if opening.match(parts.get(part, ""))
    ]
    # After a prompt in plain words, the answer may well be a dialogue written in JSON.
    if listed == ["completion"]:
        return parts
    return parts | {part: read_json_text(parts[part], subject=f'"{part}"') for part in listed}


def _read_raw(value: object) -> str:
    text = read_text(value, subject='"text"')
    if not text.strip():
        raise TunetabError("The text is empty.")
    return text
