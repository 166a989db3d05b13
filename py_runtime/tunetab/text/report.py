"""What became of each row of a data file."""

from collections import Counter
from collections.abc import Sequence

import msgspec

_NOTES_SHOWN = 10
_SHORTEST_BIN = 16
_BAR_WIDTH = 30


class RowNote(msgspec.Struct, frozen=True):
    line: int
    reason: str
    file: str = ""  # within a folder


class LengthBin(msgspec.Struct, frozen=True):
    shortest: int
    longest: int
    examples: int


class DataReport(msgspec.Struct, frozen=True, kw_only=True):
    """Every row is exactly one of whole, split, cut and dropped."""

    rows: int
    whole: int
    split: list[RowNote]  # raw text that became several examples, with nothing lost
    cut: list[RowNote]
    dropped: list[RowNote]
    warnings: list[RowNote]  # on rows that are used, but perhaps not as their author expects
    duplicates: int  # rows in use that equal an earlier one
    examples: int
    pairs: int  # examples with a chosen and a rejected answer
    tokens: int  # of both sides of a pair
    supervised_tokens: int
    longest: int  # tokens in the longest sequence
    lengths: list[LengthBin]
    reading_notes: list[str]  # on files and columns, rather than on a row
    format_note: str | None  # set when the chat format is not the model's own

    def summary(self, *, notes_shown: int | None = _NOTES_SHOWN) -> str:
        """`notes_shown` limits the rows named of each kind. None names them all."""
        split = f"{len(self.split):,} split, " if self.split else ""
        lines = [
            (
                f"{count_of(self.rows, 'row')}: {self.whole:,} whole, {split}"
                f"{len(self.cut):,} cut, {len(self.dropped):,} dropped."
            ),
            (
                f"{count_of(self.examples, 'example')}, {self.tokens:,} tokens "
                f"({self.supervised_tokens:,} with loss), the longest {self.longest:,}."
            ),
        ]
        if self.pairs:
            others = self.examples - self.pairs
            mixed = f", and {count_of(others, 'example')} with one answer" if others else ""
            lines.append(f"{count_of(self.pairs, 'chosen/rejected pair')}{mixed}.")
        if self.duplicates:
            lines.append(f"Duplicates of an earlier row: {self.duplicates:,}, all kept.")
        lines += self.reading_notes
        if self.format_note:
            lines.append(self.format_note)
        kinds = {
            "Dropped": self.dropped,
            "Cut": self.cut,
            "Split": self.split,
            "Warnings": self.warnings,
        }
        for title, notes in kinds.items():
            if notes:
                lines += [f"{title}:", list_notes(notes, shown=notes_shown)]
        return "\n".join([*lines, "Examples by length in tokens:", *self._histogram()])

    def _histogram(self) -> list[str]:
        most = max(each.examples for each in self.lengths)
        return [
            f"  {f'{each.shortest:,} to {each.longest:,}':>16} {each.examples:>7,} "
            f"{'#' * -(-each.examples * _BAR_WIDTH // most)}".rstrip()
            for each in self.lengths
        ]


def bin_lengths(lengths: Sequence[int]) -> list[LengthBin]:
    """Bins end at powers of two, as length limits usually do."""
    counts = Counter((max(length, _SHORTEST_BIN) - 1).bit_length() for length in lengths)
    return [
        LengthBin(1 if 2**bits == _SHORTEST_BIN else 2 ** (bits - 1) + 1, 2**bits, counts[bits])
        for bits in range(min(counts), max(counts) + 1)
    ]


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def list_notes(notes: Sequence[RowNote], *, shown: int | None = _NOTES_SHOWN) -> str:
    lines = [
        f"  {note.file}{', ' if note.file else ''}line {note.line}: {note.reason}"
        for note in notes[:shown]
    ]
    if len(lines) < len(notes):
        lines.append(f"  and {len(notes) - len(lines):,} more")
    return "\n".join(lines)
