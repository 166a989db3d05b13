"""A file's columns and what each is taken for, so that a page can offer to map them."""

from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from tunetab.errors import TunetabError
from tunetab.text.columns import Columns, assign_columns, likely_parts
from tunetab.text.fields import MalformedError
from tunetab.text.files import progress_in_lines, read_records
from tunetab.text.limits import MOST_ROWS, check_size
from tunetab.text.rows import Data, read_row_fields
from tunetab.text.steps import Steps
from tunetab.text.tools import as_json

_SAMPLE_LENGTH = 120


class Column(NamedTuple):
    name: str  # as `Columns` takes it
    part: str | None  # a field of `Columns`, or None where the column is not used
    sample: str  # the start of its first value


class Survey(NamedTuple):
    columns: list[Column]  # none for a document
    is_clear: bool  # False: the columns need mapping, and their parts are only suggestions


def survey_columns(data: Data, *, name: str, columns: Columns | None = None) -> Steps[Survey]:
    """Needs no model. Raises TunetabError only for a file that no mapping would make readable."""
    mapped = (columns or Columns()).mapped()
    samples: dict[str, str] = {}
    shapes: dict[tuple[str, ...], None] = {}
    files = data if isinstance(data, Mapping) else {name: data}
    check_size(sum(map(len, files.values())), name=name)
    progress = progress_in_lines(files)
    for file, content in sorted(files.items()):
        records, _ = read_records(content, mapped, name=file, any_header=True)
        for record in islice(records, MOST_ROWS):
            yield progress(file, record.line)
            try:
                fields = read_row_fields(record.value)
            except MalformedError:  # a document, or a row that `read_dataset` will name
                continue
            shapes[tuple(fields)] = None
            for key, value in fields.items():
                if not samples.get(key):
                    samples[key] = _sample(value)

    parts, in_doubt = dict[str, str](), not samples.keys() >= {*mapped.values()}
    for keys in filter(None, shapes):
        try:
            parts = {key: part for part, key in assign_columns(keys, mapped).items()} | parts
        except TunetabError as error:  # a row that only lacks a part is dropped
            in_doubt |= isinstance(error, MalformedError)
    is_clear = not in_doubt and bool(parts or not samples)
    if not is_clear:
        parts = {key: part for part, key in likely_parts(samples, mapped).items()}
    return Survey([Column(key, parts.get(key), text) for key, text in samples.items()], is_clear)


def _sample(value: object) -> str:
    text = (value if isinstance(value, str) else as_json(value))[:_SAMPLE_LENGTH]
    return text.encode(errors="replace").decode()  # JSON can hold half of a surrogate pair
