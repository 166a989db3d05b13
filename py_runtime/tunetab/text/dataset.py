"""Turns a data file into training examples, and accounts for every row."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec

from tunetab.errors import TunetabError
from tunetab.text.chat import NO_LOSS, ChatFormat, LabelledIds
from tunetab.text.conversations import read_conversation
from tunetab.text.messages import MalformedError, Message
from tunetab.text.records import Record, read_json_records
from tunetab.text.report import DataReport, RowNote, count_of, list_notes

__all__ = ["DataReport", "Dataset", "Example", "RowNote", "read_dataset"]

_ROWS_BETWEEN_PROGRESS = 200


class Example(msgspec.Struct, frozen=True):
    line: int
    input_ids: list[int]
    labels: list[int]  # aligned with input_ids, NO_LOSS where there is none


@dataclass(frozen=True, kw_only=True)
class Dataset:
    examples: list[Example]
    report: DataReport
    # Covers the rows in use, their cuts and the chat format. It leaves out how the file was
    # saved, and the ids, because some templates write today's date and a run may resume tomorrow.
    fingerprint: str
    system_prompt: str | None  # the commonest among the rows in use, for chat to use too


@dataclass(frozen=True)
class _Row:
    line: int
    prefix: str  # tells rows on one line apart

    def note(self, reason: object) -> RowNote:
        return RowNote(self.line, f"{self.prefix}{reason}")


def read_dataset(
    data: bytes,
    chat: ChatFormat,
    *,
    max_length: int,
    name: str = "data.jsonl",
    on_progress: Callable[[int, int], object] | None = None,
) -> Dataset:
    """Refuses a malformed file, or one with no usable row. `on_progress` gets (done, all) rows."""
    if max_length < 2:
        raise TunetabError(f"The length limit is {max_length}, and an example needs 2 tokens.")
    records = list(read_json_records(data, name=name))
    if not records:
        raise TunetabError(f"{name} has no rows.")
    conversations, dropped = _read_conversations(records, name=name)

    examples: list[Example] = []
    cut, warnings = [], list[RowNote]()
    system_prompts = Counter[str | None]()
    digest = hashlib.sha256(chat.fingerprint.encode())
    for index, (row, messages) in enumerate(conversations):
        if on_progress and index % _ROWS_BETWEEN_PROGRESS == 0:
            on_progress(len(records) - len(conversations) + index, len(records))
        try:
            sequences, cut_reason = _fit(chat.label(messages), max_length)
        except TunetabError as error:
            dropped.append(row.note(error))
            continue
        examples += (Example(row.line, each.input_ids, each.labels) for each in sequences)
        warnings += map(row.note, _surprises(messages, chat))
        if cut_reason:
            cut.append(row.note(cut_reason))
        system_prompts[messages[0].content if messages[0].role == "system" else None] += 1
        digest.update(msgspec.json.encode([messages, max_length if cut_reason else None]))
    if on_progress:
        on_progress(len(records), len(records))

    dropped.sort(key=lambda note: note.line)
    if not examples:
        raise TunetabError(f"{name} has no row that can be trained on:\n{list_notes(dropped)}")
    lengths = [len(example.input_ids) for example in examples]
    report = DataReport(
        rows=len(records),
        whole=len(records) - len(cut) - len(dropped),
        cut=cut,
        dropped=dropped,
        warnings=warnings,
        examples=len(examples),
        tokens=sum(lengths),
        supervised_tokens=sum(map(_count_supervised, examples)),
        longest=max(lengths),
        format_note=chat.format_note,
    )
    return Dataset(
        examples=examples,
        report=report,
        fingerprint=digest.hexdigest(),
        system_prompt=system_prompts.most_common(1)[0][0],
    )


def _read_conversations(
    records: list[Record], *, name: str
) -> tuple[list[tuple[_Row, list[Message]]], list[RowNote]]:
    """The conversations, and a note for each row that is well formed but has none to offer."""
    conversations, dropped, malformed = [], [], []
    rows_on_line = Counter(record.line for record in records)
    for number, (line, value) in enumerate(records, 1):
        row = _Row(line, f"Row {number}: " if rows_on_line[line] > 1 else "")
        try:
            conversations.append((row, read_conversation(value)))
        except MalformedError as error:
            malformed.append(row.note(error))
        except TunetabError as error:
            dropped.append(row.note(error))
    if malformed:
        raise TunetabError(
            f"{name} has {count_of(len(malformed), 'malformed row')}:\n{list_notes(malformed)}"
        )
    return conversations, dropped


def _count_supervised(sequence: Example | LabelledIds) -> int:
    return len(sequence.labels) - sequence.labels.count(NO_LOSS)


def _fit(sequences: list[LabelledIds], max_length: int) -> tuple[list[LabelledIds], str | None]:
    """Cuts at the limit and adds no end token, which would teach stopping in mid-answer."""
    longest = max(len(sequence.labels) for sequence in sequences)
    if longest <= max_length:
        return sequences, None
    kept = []
    for sequence in sequences:
        end = min(len(sequence.labels), max_length)
        while end and sequence.labels[end - 1] == NO_LOSS:
            end -= 1
        if end:
            kept.append(LabelledIds(sequence.input_ids[:end], sequence.labels[:end]))
    if not kept:
        prompt = next(i for i, label in enumerate(sequences[0].labels) if label != NO_LOSS)
        raise TunetabError(
            f"The prompt has {prompt:,} tokens, which leaves no room for the answer within the "
            f"limit of {max_length:,} (train.max_length)."
        )
    return kept, (
        f"The row has {longest:,} tokens and the limit is {max_length:,} (train.max_length), so "
        f"{sum(map(_count_supervised, kept)):,} of its "
        f"{sum(map(_count_supervised, sequences)):,} answer tokens are trained."
    )


def _surprises(messages: list[Message], chat: ChatFormat) -> Iterator[str]:
    if messages[0].role == "assistant":
        yield "The opening assistant message follows no prompt, so it carries no loss."
    if messages[-1].role != "assistant":
        yield f"The last message ({messages[-1].role}) has no answer, so it is left out."
    for number, message in enumerate(messages, 1):
        if token := chat.control_tokens.search(f"{message.reasoning}\n{message.content}"):
            yield f"Message {number} holds {token[0]}, which is read as text, not as that token."
