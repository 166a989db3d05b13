"""Chooses the rows to evaluate: a run's held-out or training rows, or another file's."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

from tunetab.errors import TunetabError
from tunetab.evaluation.settings import EvaluationSettings
from tunetab.text.chat import ChatFormat
from tunetab.text.columns import Columns
from tunetab.text.dataset import Dataset, read_dataset_in_steps
from tunetab.text.example import Example
from tunetab.text.report import list_notes
from tunetab.text.rows import Data
from tunetab.text.steps import at_once
from tunetab.text.validation import without_overlap
from tunetab.training.inputs import RunInputs
from tunetab.training.job import Process
from tunetab.training.run_data import OnRows, read_run_data
from tunetab.training.sections import DatasetSettings
from tunetab.training.state import RunState


class OtherFile(NamedTuple):
    name: str
    data: Data


Rows = Literal["held_out", "training"] | OtherFile


class Chosen(NamedTuple):
    examples: list[Example]
    notes: list[str]  # on rows that were left out or cut


def holds_out(process: Process) -> bool:
    separate = any(each.validation_path for each in process.datasets)
    return separate or (bool(process.datasets) and process.train.validation_fraction > 0)


async def choose_rows(
    rows: Rows,
    chat: ChatFormat,
    settings: EvaluationSettings,
    *,
    run: RunInputs | None,
    state: RunState | None = None,
    on_progress: OnRows,
) -> Chosen:
    """`state` is a checkpoint's, for a run whose files may have changed since it was trained."""
    process = run.process if run else Process()
    own = None
    if run and process.datasets:
        own = await read_run_data(run, chat, on_progress=on_progress)
        if state and state.data_fingerprints != own.fingerprints:
            raise TunetabError(
                f"The run's data ({', '.join(own.datasets)}) or tokenizer has changed since it was "
                "trained, so which rows it saw is no longer known. Undo that, or name the model, "
                "the adapter and the data in place of the run."
            )
    if isinstance(rows, OtherFile):
        dataset = await _read(*rows, chat, settings, process, on_progress)
        return _unseen(rows.name, dataset, own.training if own else [])
    if own is None:
        raise TunetabError("This adapter came with no data. Choose a file of rows to evaluate.")
    if (settings.max_length, settings.system_prompt, settings.columns) != (None, None, Columns()):
        raise TunetabError("max_length, system_prompt and columns only apply to another file.")
    return Chosen(list(own.training if rows == "training" else own.held_out), [])


def _unseen(name: str, dataset: Dataset, trained: Sequence[Example]) -> Chosen:
    """Rows that the run was trained on would flatter the adapter."""
    try:
        examples, seen = at_once(without_overlap(dataset.examples, trained))
    except TunetabError as error:
        raise TunetabError(
            f"The run was trained on every row of {name}. Choose another file, or evaluate the "
            "training rows."
        ) from error
    notes = [*dataset.report.dropped, *dataset.report.cut, *seen]
    return Chosen(examples, [f"In {name}:\n{list_notes(notes)}"] if notes else [])


async def _read(
    name: str,
    data: Data,
    chat: ChatFormat,
    settings: EvaluationSettings,
    process: Process,
    on_progress: OnRows,
) -> Dataset:
    first = next(iter(process.datasets), DatasetSettings())
    system = first.default_caption if settings.system_prompt is None else settings.system_prompt
    read = partial(
        read_dataset_in_steps,
        data,
        chat,
        max_length=settings.max_length or process.train.max_length,
        name=name,
        default_system=system,
        on_progress=partial(on_progress, name),
    )
    if settings.columns == Columns() != first.columns:
        with suppress(TunetabError):  # this file's columns have other names than the run's
            return await read(columns=first.columns)
    return await read(columns=settings.columns)
