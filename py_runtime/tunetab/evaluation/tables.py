"""An evaluation's rows as files."""

import io
from collections.abc import Sequence

import msgspec

from tunetab.evaluation.results import Row

# Heading, and width in characters.
_COLUMNS = {
    "File": 16,
    "Line": 7,
    "Prompt": 48,
    "Expected": 48,
    "Base answer": 48,
    "Adapter answer": 48,
    "Base exact": 12,
    "Adapter exact": 14,
    "Base loss": 11,
    "Adapter loss": 14,
    "Tokens": 9,
}


def write_jsonl(rows: Sequence[Row]) -> bytes:
    return msgspec.json.Encoder().encode_lines(rows)


def write_spreadsheet(rows: Sequence[Row], *, data_name: str) -> bytes:
    """An .xlsx file. Its cells have types, where CSV would turn =A1, 007 or 1-2 into no text."""
    from xlsxwriter import Workbook  # on first use, as every import delays the page's start

    packed = io.BytesIO()
    with Workbook(packed, {"in_memory": True}) as book:
        sheet = book.add_worksheet("Evaluation")
        # Left to itself, `write` makes formulas and links of some strings.
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        wrapped = book.add_format({"text_wrap": True, "valign": "top"})
        for column, width in enumerate(_COLUMNS.values()):
            sheet.set_column(column, column, width, wrapped)
        sheet.write_row(0, 0, list(_COLUMNS), book.add_format({"bold": True}))
        sheet.freeze_panes(1, 0)
        for number, row in enumerate(rows, 1):
            base, adapter = row.base, row.adapter
            texts = row.prompt, row.expected, base.answer, adapter.answer
            figures = base.exact, adapter.exact, base.loss, adapter.loss, row.tokens
            # Cell by cell: `write_row` gives up at a text that it had to cut to a cell's limit.
            for column, value in enumerate([row.file or data_name, row.line, *texts, *figures]):
                sheet.write(number, column, value)
    return packed.getvalue()
