"""Turns a data file, or a folder of them, into training examples, and accounts for every row."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypedDict, Unpack

import msgspec

from tunetab.errors import TunetabError
from tunetab.progress import OnProgress, unreported
from tunetab.text.chat import ChatFormat
from tunetab.text.columns import Columns
from tunetab.text.conversations import Conversation
from tunetab.text.documents import starting_lines
from tunetab.text.example import Example, count_supervised
from tunetab.text.labelling import label_row, without_system_prompt
from tunetab.text.report import DataReport, RowNote, bin_lengths, count_of, list_notes
from tunetab.text.rows import Data, Place, Rows
from tunetab.text.steps import Steps, at_once, with_pauses

__all__ = [
    "Columns",
    "DataReport",
    "Dataset",
    "Example",
    "RowNote",
    "read_dataset",
    "read_dataset_in_steps",
    "without_system_prompt",
]

_ROWS_BETWEEN_PROGRESS = 200


@dataclass(frozen=True, kw_only=True)
class Dataset:
    examples: list[Example]
    report: DataReport
    # Covers the rows in use, their cuts and the chat format. It leaves out how the file was
    # saved, and the ids, because some templates write today's date and a run may resume tomorrow.
    fingerprint: str
    system_prompt: str | None  # that of most conversations, for chat and exports to use too


class ReadOptions(TypedDict, total=False):
    name: str  # of the file, which gives its format, or of the folder
    columns: Columns | None
    default_system: str  # for rows without a system prompt; raw text gets none
    on_progress: Callable[[int, int], object] | None  # gets (done, all) rows


def read_dataset(
    data: Data, chat: ChatFormat, *, max_length: int, **options: Unpack[ReadOptions]
) -> Dataset:
    """`data` is one file, or a folder's files by name.

    Refuses malformed data, or data with no usable row.
    """
    return at_once(_Reading(data, chat, max_length, **options).steps())


async def read_dataset_in_steps(
    data: Data,
    chat: ChatFormat,
    *,
    max_length: int,
    on_lines: OnProgress = unreported,
    **options: Unpack[ReadOptions],
) -> Dataset:
    """`read_dataset`, with pauses in which other tasks run and this one can be cancelled.

    `on_lines` follows the counting of the rows, which comes before `on_progress` has a total.
    """
    return await with_pauses(_Reading(data, chat, max_length, **options).steps(), on_lines)


class _Reading:
    def __init__(
        self,
        data: Data,
        chat: ChatFormat,
        max_length: int,
        *,
        name: str = "data.jsonl",
        columns: Columns | None = None,
        default_system: str = "",
        on_progress: Callable[[int, int], object] | None = None,
    ) -> None:
        if max_length < 2:
            raise TunetabError(f"The length limit is {max_length}, and an example needs 2 tokens.")
        self._rows = Rows(data, columns or Columns(), name=name, default_system=default_system)
        self._chat, self._max_length, self._name = chat, max_length, name
        self._on_progress = on_progress
        self._examples: list[Example] = []
        self._dropped = self._rows.dropped
        self._cut: list[RowNote] = []
        self._split: list[RowNote] = []
        self._warnings: list[RowNote] = []
        self._system_prompts = Counter[str | None]()
        self._documents = self._pairs = self._tokens = self._supervised_tokens = 0
        self._lengths: list[int] = []  # of each example's longer side
        self._distinct: set[bytes] = set()
        self._digest = hashlib.sha256(chat.fingerprint.encode())

    def steps(self) -> Steps[Dataset]:
        """Every row is read before any is tokenised, so that a refusal comes early."""
        rows = self._rows
        found = yield from rows.find()
        for read in rows.read(found):
            if read % _ROWS_BETWEEN_PROGRESS == 1:
                self._show_progress(read, 0)
            yield None
        for done, (place, content) in enumerate(rows.usable, len(rows.dropped)):
            if done % _ROWS_BETWEEN_PROGRESS == 0:
                self._show_progress(rows.count, done)
            try:
                self._add(place, content)
            except TunetabError as error:
                self._dropped.append(place.note(error))
            yield None
        self._show_progress(rows.count, rows.count)
        return self._finish()

    def _show_progress(self, read: int, tokenised: int) -> None:
        if self._on_progress:  # reading a row is about a tenth of its work
            self._on_progress((read + 9 * tokenised) // 10, self._rows.count)

    def _add(self, place: Place, content: Conversation | str) -> None:
        sequences, rejected, change = label_row(content, self._chat, self._max_length)
        lines = [place.line] * len(sequences)
        if place.is_document:
            lines = starting_lines(sequences, self._chat, first_line=place.line)
        source = None if isinstance(content, str) else content
        for line, x in zip(lines, sequences, strict=True):
            self._keep(
                Example(
                    line, x.input_ids, x.labels, place.file, place.row, rejected, source, x.answers
                )
            )
        self._warnings += map(place.note, _surprises(content, self._chat))
        if source:
            opening = source.messages[0]
            self._system_prompts[opening.content if opening.role == "system" else None] += 1
        else:
            self._documents += 1
        if change:
            (self._cut if source else self._split).append(place.note(change))
        identity = _identity(content, self._max_length if change else None)
        self._digest.update(identity)
        self._distinct.add(hashlib.sha256(identity).digest())

    def _keep(self, example: Example) -> None:
        sides = example.sequences
        lengths = [len(side.labels) for side in sides]
        self._examples.append(example)
        self._lengths.append(max(lengths))
        self._pairs += len(sides) - 1
        self._tokens += sum(lengths)
        self._supervised_tokens += sum(map(count_supervised, sides))

    def _finish(self) -> Dataset:
        self._dropped.sort(key=lambda note: (note.file, note.line))
        if not self._examples:
            raise TunetabError(
                f"{self._name} has no row that can be trained on:\n{list_notes(self._dropped)}"
            )
        return Dataset(
            examples=self._examples,
            report=self._report(),
            fingerprint=self._digest.hexdigest(),
            system_prompt=self._shared_system_prompt(),
        )

    def _shared_system_prompt(self) -> str | None:
        """One that only some rows have is their own text, which no export may carry off."""
        counts = self._system_prompts
        return next((text for text, n in counts.most_common(1) if 2 * n > counts.total()), None)

    def _report(self) -> DataReport:
        rows, lengths = self._rows, self._lengths
        documents = count_of(self._documents, "row")
        raw = f"Raw text, with loss on every token and no chat template: {documents}."
        return DataReport(
            rows=rows.count,
            whole=rows.count - len(self._split) - len(self._cut) - len(self._dropped),
            split=self._split,
            cut=self._cut,
            dropped=self._dropped,
            warnings=self._warnings,
            duplicates=rows.count - len(self._dropped) - len(self._distinct),
            examples=len(self._examples),
            pairs=self._pairs,
            tokens=self._tokens,
            supervised_tokens=self._supervised_tokens,
            longest=max(lengths),
            lengths=bin_lengths(lengths),
            reading_notes=[*rows.notes, raw] if self._documents else rows.notes,
            format_note=self._chat.format_note if self._system_prompts else None,
        )


def _identity(content: Conversation | str, limit: int | None) -> bytes:
    """Checkpoints hold a digest of this, so a change to it stops saved runs from resuming."""
    return msgspec.json.encode([content, limit], enc_hook=float)


def _surprises(content: Conversation | str, chat: ChatFormat) -> Iterator[str]:
    if isinstance(content, str):
        if token := chat.control_tokens.search(content):
            yield f"The text holds {token[0]}, which is read as text, not as that token."
        return
    messages = content.messages
    if messages[0].role == "assistant":
        yield "The opening assistant message follows no prompt, so it carries no loss."
    if messages[-1].role != "assistant":
        yield f"The last message ({messages[-1].role}) has no answer, so it is left out."
    rejected = [(n, m) for n, m in enumerate(content.rejected or [], 1) if m not in messages]
    for number, message in [*enumerate(messages, 1), *rejected]:
        if token := chat.control_tokens.search(f"{message.reasoning}\n{message.content}"):
            yield f"Message {number} holds {token[0]}, which is read as text, not as that token."
