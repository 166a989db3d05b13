"""A dataset as the page shows it before training."""

from itertools import groupby

from tunetab.tab.events import LineNote, PreviewRow, Report, Span
from tunetab.tab.settings import in_form_words
from tunetab.text.chat import NO_LOSS
from tunetab.text.dataset import Dataset, Example
from tunetab.text.tokenizer import TextStream, Tokenizer

_MOST_NOTES = 200
_PREVIEW_ROWS = 3


def describe_dataset(dataset: Dataset, tokenizer: Tokenizer) -> Report:
    report = dataset.report
    notes = [
        *(LineNote(note.line, "dropped", note.reason) for note in report.dropped),
        *(LineNote(note.line, "cut", note.reason) for note in report.cut),
        *(LineNote(note.line, "split", note.reason) for note in report.split),
        *(LineNote(note.line, "kept", note.reason) for note in report.warnings),
    ]
    listed = sorted(notes[:_MOST_NOTES])
    return Report(
        whole=report.whole,
        split=len(report.split),
        cut=len(report.cut),
        dropped=len(report.dropped),
        duplicates=report.duplicates,
        lengths=report.lengths,
        tokens=report.tokens,
        notes=[LineNote(note.line, note.fate, in_form_words(note.reason)) for note in listed],
        unlisted_notes=len(notes) - len(listed),
        remarks=[*report.reading_notes, *filter(None, [report.format_note])],
        preview=[_preview(example, tokenizer) for example in dataset.examples[:_PREVIEW_ROWS]],
    )


def _preview(example: Example, tokenizer: Tokenizer) -> PreviewRow:
    """Decoded from the ids and labels themselves, so it is what the model is trained on."""
    stream = TextStream(tokenizer)
    tokens = zip(example.input_ids, example.labels, strict=True)
    spans = [
        Span("".join(stream.push(token) for token, _ in run), learned)
        for learned, run in groupby(tokens, key=lambda pair: pair[1] != NO_LOSS)
    ]
    return PreviewRow(example.line, spans)
