"""Tells which format a data file has, and reads it as records."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePosixPath

from tunetab.errors import TunetabError
from tunetab.text.columns import count_known
from tunetab.text.records import Record, read_json_records
from tunetab.text.tables import find_header, read_table

_TABLES = (".csv", ".tsv")
_DOCUMENTS = (".txt", ".md", ".markdown")
SUFFIXES = (".jsonl", ".ndjson", ".json", *_TABLES, *_DOCUMENTS)
_BINARY = (
    ".xlsx",
    ".xls",
    ".ods",
    ".numbers",
    ".parquet",
    ".arrow",
    ".pdf",
    ".docx",
    ".zip",
    ".gz",
    ".png",
    ".jpg",
    ".jpeg",
)

_SAVE_AS_UTF8 = 'Save it with the encoding UTF-8 (in a spreadsheet, as "CSV UTF-8").'
_OPENING_FENCE = re.compile(r"(\s*+)```\w* *(?=\n)")
_JSON_ROWS = re.compile(r'[\s\[]*\{\s*"')


def read_records(
    data: bytes, mapped: dict[str, str], *, name: str, any_header: bool = False
) -> tuple[Iterable[Record], list[str]]:
    """The file's rows, and notes that are whole once those are read. A document is one row.

    With `any_header`, a table need not have a known column.
    """
    suffix = PurePosixPath(name).suffix.lower()
    if suffix in _BINARY:
        raise TunetabError(f"{name} is a {suffix} file. Save it as CSV, JSONL or text, in UTF-8.")
    text = _decode(data, name=name).replace("\r\n", "\n").replace("\r", "\n")
    bare = _without_fence(text)
    # Editors and spreadsheets put .txt on JSON and on tables, which must not pass for prose.
    if suffix not in (*_TABLES, *_DOCUMENTS) or (suffix == ".txt" and _JSON_ROWS.match(bare)):
        notes: list[str] = []
        records = read_json_records(
            bare, notes, name=name, is_column=lambda key: count_known([key], mapped) > 0
        )
        return records, notes
    if suffix in _TABLES or (suffix == ".txt" and _has_header(bare, mapped)):
        return read_table(bare, mapped, name=name, any_header=any_header)
    body = text.lstrip("\n")
    return [Record(1 + len(text) - len(body), body.rstrip(), "document")], []


def progress_in_lines(files: Mapping[str, bytes]) -> Callable[[str, int], tuple[int, int]]:
    """From a file and a line in it to the lines done and all lines, with the files in order."""
    before, total = {}, 0
    for name, data in sorted(files.items()):
        before[name], total = total, total + data.count(b"\n") + 1
    return lambda name, line: (min(before[name] + line - 1, total), total)


def _without_fence(text: str) -> str:
    """Rows copied out of a chat come in a Markdown code block. Their lines keep their numbers."""
    opening = _OPENING_FENCE.match(text)
    if not (opening and text.rstrip().endswith("\n```")):
        return text
    return opening[1] + text[opening.end() :].rstrip().removesuffix("```")


def _has_header(text: str, mapped: dict[str, str]) -> bool:
    """Further down, a line such as "input, output" is more likely prose, unless it has tabs."""
    header = find_header(text, mapped)
    return (
        header is not None and header.known > 1 and (header.line == 1 or header.separator == "\t")
    )


def _decode(data: bytes, *, name: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TunetabError(
            f"{name}, line {line}: The file is not UTF-8 text (byte "
            f"0x{error.object[error.start]:02X}). {_SAVE_AS_UTF8}"
        ) from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise TunetabError(
            f"{name}, line {line}: The file holds a NUL byte, so it is damaged or not UTF-8 text. "
            f"{_SAVE_AS_UTF8}"
        )
    return text
