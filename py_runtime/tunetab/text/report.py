"""What became of each row of a data file."""

from collections.abc import Sequence

import msgspec

_NOTES_SHOWN = 10


class RowNote(msgspec.Struct, frozen=True):
    line: int
    reason: str


class DataReport(msgspec.Struct, frozen=True, kw_only=True):
    """Every row is exactly one of whole, cut and dropped."""

    rows: int
    whole: int
    cut: list[RowNote]
    dropped: list[RowNote]
    warnings: list[RowNote]  # on rows that are used, but perhaps not as their author expects
    examples: int
    tokens: int
    supervised_tokens: int
    longest: int  # tokens in the longest example
    format_note: str | None  # set when the chat format is not the model's own

    def summary(self, *, notes_shown: int | None = _NOTES_SHOWN) -> str:
        """`notes_shown` limits the rows named of each kind. None names them all."""
        lines = [
            (
                f"{count_of(self.rows, 'row')}: {self.whole:,} whole, {len(self.cut):,} cut, "
                f"{len(self.dropped):,} dropped."
            ),
            (
                f"{count_of(self.examples, 'example')}, {self.tokens:,} tokens "
                f"({self.supervised_tokens:,} with loss), the longest {self.longest:,}."
            ),
        ]
        if self.format_note:
            lines.append(self.format_note)
        kinds = {"Dropped": self.dropped, "Cut": self.cut, "Warnings": self.warnings}
        for title, notes in kinds.items():
            if notes:
                lines += [f"{title}:", list_notes(notes, shown=notes_shown)]
        return "\n".join(lines)


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def list_notes(notes: Sequence[RowNote], *, shown: int | None = _NOTES_SHOWN) -> str:
    lines = [f"  line {note.line}: {note.reason}" for note in notes[:shown]]
    if len(lines) < len(notes):
        lines.append(f"  and {len(notes) - len(lines):,} more")
    return "\n".join(lines)
