"""Reads CSV and TSV as people and spreadsheets save them. Every cell stays text."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from tunetab.errors import TunetabError
from tunetab.text.columns import MAPPING_ADVICE, count_known
from tunetab.text.fields import list_keys, plain_key
from tunetab.text.limits import (
    MOST_COLUMNS,
    MOST_ROW_CHARACTERS,
    MOST_ROWS,
    check_row_count,
    too_long_row,
)
from tunetab.text.records import Record
from tunetab.text.report import count_of

# The first stands for none: a file of one column need not quote its commas.
_SEPARATORS = "\0,;\t|"
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t ]*(?=\n|$)', re.IGNORECASE)
_LINE = re.compile(".*+\n|.+")
_ROWS_SEARCHED_FOR_HEADER = 30

csv.field_size_limit(2**31 - 1)  # by default a cell ends at 128 KiB, which a document exceeds

_Row = tuple[int, list[str]]  # the line on which it starts, and its cells


class Header(NamedTuple):
    line: int
    cells: list[str]
    separator: str
    known: int  # how many of its names say what a column is for


def find_header(text: str, mapped: dict[str, str]) -> Header | None:
    """The early row, under any separator, that names most of the columns that can be used."""
    best = None
    for separator in _separators(text):
        widest_above = 0
        with suppress(csv.Error):
            rows = _rows(text, separator, spaced=True, strict=False)
            for line, cells in islice(rows, _ROWS_SEARCHED_FOR_HEADER):
                known, width = count_known(cells, mapped), _width(cells)
                # One known word below a row as wide is more likely data than a header.
                plausible = known > 1 or widest_above < max(width, 2)
                if plausible and known > (best.known if best else 0):
                    best = Header(line, cells, separator, known)
                widest_above = max(widest_above, width)
    return best


def read_table(
    text: str, mapped: dict[str, str], *, name: str, any_header: bool = False
) -> tuple[list[Record], list[str]]:
    """The rows, and a note on each kind of line that is not one."""
    header = find_header(text, mapped) or _likely_header(text)
    if header is None:
        if text.strip():
            raise too_long_row(name=name, line=1)
        return [], []
    if not (header.known or any_header):
        raise TunetabError(
            f"{name} has no header that names a prompt, an answer, messages or text. Its "
            f"columns are {list_keys(header.cells)}. {MAPPING_ADVICE}"
        )
    keys = _read_keys(header, mapped, name=name)
    names = list(map(plain_key, header.cells))
    named = {*names, *mapped.values()}
    blank = {key: "" for key in keys if key in named}
    rows, notes = _read_body(text, header, name=name)
    check_row_count(len(rows), name=name)
    above = text.split("\n", header.line - 1)[:-1]
    if any(line.strip(' \t,;|"') and not _DECLARED_SEPARATOR.match(line) for line in above):
        notes.append(f"{name}: The header is on line {header.line}. What is above it is not read.")

    records = []
    for line, cells in rows:
        if _width(cells[len(keys) :]):
            raise TunetabError(
                f"{name}, line {line}: The row has {len(cells)} cells and the header has "
                f"{len(keys)}. Put double quotes around a cell that holds {header.separator!r}."
            )
        if list(map(plain_key, cells)) == names:
            notes.append(f"{name}: Line {line} repeats the header, and is not read.")
            continue
        filled = {key: cell for key, cell in zip(keys, cells, strict=False) if cell}
        records.append(Record(line, blank | filled, "cells"))

    used = [key for key in blank if count_known([key], mapped)]
    if padded := [line for line, row, _ in records if any(_is_padded(row[key]) for key in used)]:
        notes.append(
            f"{name}: Spaces at the ends of a cell are kept, in {count_of(len(padded), 'row')} "
            f"from line {padded[0]} on."
        )
    return records, notes


class _RowError(csv.Error):
    """A row breaks the rules of quoting, unless it is too long to tell."""

    def __init__(self, line: int, *, too_long: bool) -> None:
        self.line, self.too_long = line, too_long


def _read_body(text: str, header: Header, *, name: str) -> tuple[list[_Row], list[str]]:
    """The rows below the header, and a note if their quotes are text."""
    separator = header.separator
    header_text = text.split("\n", header.line)[header.line - 1]
    spaced = 0 < header_text.count(separator) == header_text.count(f"{separator} ")
    read = partial(_rows, text, separator, spaced=spaced, first_line=header.line)
    try:
        return list(islice(read(), 1, MOST_ROWS + 2)), []
    except _RowError as error:
        # TSV that a script joined with tabs has no quoting, and then every line is a whole row.
        if separator == "\t" and '"' not in header_text:
            with suppress(_RowError):
                rows = list(islice(read(quoted=False), 1, MOST_ROWS + 2))
                if all(len(cells) == len(header.cells) for _, cells in rows):
                    why = f"line {error.line} shows that they do not enclose cells"
                    return rows, [f"{name}: Double quotes are read as text, since {why}."]
        if error.too_long:
            raise too_long_row(name=name, line=error.line) from error
        raise TunetabError(
            f"{name}, line {error.line}: A cell opens with a double quote and does not end with "
            'one. Put the whole cell in quotes, and write each quote inside it twice ("").'
        ) from error


def _separators(text: str) -> str:
    declared = _DECLARED_SEPARATOR.match(text)
    return declared[1] if declared and declared[1] not in '" ' else _SEPARATORS


def _rows(
    text: str,
    separator: str,
    *,
    spaced: bool,
    strict: bool = True,
    quoted: bool = True,
    first_line: int = 1,
) -> Iterator[_Row]:
    """Those that are not empty."""
    line, length = first_line, 0

    def lines() -> Iterator[str]:
        """A row is measured before it is parsed: its cells may take twenty times the memory."""
        nonlocal length
        for found in islice(_LINE.finditer(text), first_line - 1, None):
            length += found.end() - found.start()
            if length > MOST_ROW_CHARACTERS:
                raise csv.Error
            yield found[0]

    reader = csv.reader(
        lines(),
        delimiter=separator,
        skipinitialspace=spaced,
        strict=strict,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    try:
        for cells in reader:
            if _width(cells):
                yield line, cells
            line, length = first_line + reader.line_num, 0
    except csv.Error as error:
        raise _RowError(line, too_long=length > MOST_ROW_CHARACTERS) from error


def _is_padded(cell: str) -> bool:
    return cell.strip(" ") not in (cell, "")


def _width(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _likely_header(text: str) -> Header | None:
    """Without a known name: the first row of the commonest width, under the best separator."""
    best, most = None, 0
    for separator in _separators(text):
        early = islice(_rows(text, separator, spaced=True, strict=False), _ROWS_SEARCHED_FOR_HEADER)
        rows: list[_Row] = []
        with suppress(_RowError):
            rows += early
        widths = [_width(cells) for _, cells in rows]
        for (line, cells), width in zip(rows, widths, strict=True):
            if (score := 1 + (width > 1) * widths.count(width)) > most:
                best, most = Header(line, cells, separator, known=0), score
    return best


def _read_keys(header: Header, mapped: dict[str, str], *, name: str) -> list[str]:
    """A column without a name of its own is called by its place, in brackets."""
    if _width(header.cells) > MOST_COLUMNS:
        raise TunetabError(f"{name} has more than {MOST_COLUMNS:,} columns, which is the limit.")
    keys: dict[str, None] = {}
    for number, key in enumerate(map(plain_key, header.cells), 1):
        if key in keys and count_known([key], mapped):
            raise TunetabError(f"{name}, line {header.line}: The header has {key!r} twice.")
        keys[key if key and key not in keys else f"(column {number})"] = None
    return list(keys)
