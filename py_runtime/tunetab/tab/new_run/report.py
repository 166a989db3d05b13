"""The draft's data as the page shows it before training."""

from collections.abc import Mapping

from tunetab.tab.form import in_form_words
from tunetab.tab.new_run import messages
from tunetab.tab.new_run.check import DataCheck
from tunetab.tab.new_run.draft import Draft
from tunetab.tab.new_run.messages import Column, LineNote, Preview, Report, ShowData, Slot, Span
from tunetab.tab.new_run.sources import DataFile
from tunetab.text.dataset import Dataset
from tunetab.text.example import split_by_loss
from tunetab.text.tokenizer import Tokenizer

_MOST_NOTES = 200


def describe_data(draft: Draft, check: DataCheck, asked: ShowData | None) -> messages.Data:
    """Unless the user asked for a file, the first whose columns are in doubt is shown."""
    files = dict(draft.sources)
    surveys = {slot: check.survey(slot, file) for slot, file in files.items()}
    in_doubt = [slot for slot, survey in surveys.items() if survey and not survey.is_clear]
    slot = asked.slot if asked and asked.slot in files else next(iter([*in_doubt, *files]), None)
    report = preview = None
    if slot and check.chat and (dataset := check.datasets.get(files[slot])):
        weight = draft.read()[0].datasets[slot.dataset].mask_min_value
        report = _report(dataset)
        preview = _preview(dataset, asked.example if asked else 0, check.chat.tokenizer, weight)
    return messages.Data(
        files=[_file(each, file, check.datasets.get(file)) for each, file in files.items()],
        shown=slot,
        notes=list(files[slot].notes) if slot else [],
        columns=_columns(draft, check, slot, files[slot]) if slot else None,
        report=report,
        preview=preview,
        needs_model=check.chat is None and any(file.data is not None for file in files.values()),
    )


def _file(slot: Slot, file: DataFile, dataset: Dataset | None) -> messages.DataFile:
    return messages.DataFile(
        slot=slot,
        name=file.example.title if file.example else file.path,
        size=file.size,
        files=len(file.data) if isinstance(file.data, Mapping) else None,
        description=file.example.description if file.example else None,
        examples=len(dataset.examples) if dataset else None,
    )


def _columns(draft: Draft, check: DataCheck, slot: Slot, file: DataFile) -> messages.Columns | None:
    survey, prefix = check.survey(slot, file), f"datasets[{slot.dataset}].columns."
    if survey is None or not survey.columns:
        return None
    problem = next((x for key, x in draft.read()[1].items() if key.startswith(prefix)), None)
    # A mapping that cannot be used stays as it was chosen, to be corrected.
    chosen = {
        x: key.removeprefix(prefix) for key, x in draft.typed.items() if key.startswith(prefix)
    }
    return messages.Columns(
        columns=[
            Column(name, chosen.get(name) if problem else part, sample)
            for name, part, sample in survey.columns
        ],
        is_clear=survey.is_clear and problem is None,
        problem=problem,
    )


def _report(dataset: Dataset) -> Report:
    report = dataset.report
    notes = [
        *(LineNote(x.file, x.line, "dropped", x.reason) for x in report.dropped[:_MOST_NOTES]),
        *(LineNote(x.file, x.line, "cut", x.reason) for x in report.cut[:_MOST_NOTES]),
        *(LineNote(x.file, x.line, "split", x.reason) for x in report.split[:_MOST_NOTES]),
        *(LineNote(x.file, x.line, "kept", x.reason) for x in report.warnings[:_MOST_NOTES]),
    ]
    listed = sorted(notes[:_MOST_NOTES])
    all_notes = sum(map(len, (report.dropped, report.cut, report.split, report.warnings)))
    return Report(
        whole=report.whole,
        split=len(report.split),
        cut=len(report.cut),
        dropped=len(report.dropped),
        duplicates=report.duplicates,
        lengths=report.lengths,
        tokens=report.tokens,
        supervised_tokens=report.supervised_tokens,
        notes=[LineNote(x.file, x.line, x.fate, in_form_words(x.reason)) for x in listed],
        unlisted_notes=all_notes - len(listed),
        remarks=[*report.reading_notes, *filter(None, [report.format_note])],
    )


def _preview(dataset: Dataset, index: int, tokenizer: Tokenizer, prompt_weight: float) -> Preview:
    index %= len(dataset.examples)
    example = dataset.examples[index]
    return Preview(
        index=index,
        count=len(dataset.examples),
        file=example.file,
        line=example.line,
        sides=[
            [Span(piece.text, piece.has_loss) for piece in split_by_loss(side, tokenizer)]
            for side in example.sequences
        ],
        prompt_weight=prompt_weight,
    )
