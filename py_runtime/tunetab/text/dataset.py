"""Turns a data file, or a folder of them, into training examples, and accounts for every row."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import msgspec

from tunetab.errors import TunetabError
from tunetab.text.chat import NO_LOSS, ChatFormat, LabelledIds
from tunetab.text.columns import Columns
from tunetab.text.conversations import Conversation
from tunetab.text.documents import label_document, starting_lines
from tunetab.text.report import DataReport, RowNote, bin_lengths, count_of, list_notes
from tunetab.text.rows import Rows

__all__ = ["Columns", "DataReport", "Dataset", "Example", "RowNote", "read_dataset"]

_ROWS_BETWEEN_PROGRESS = 200


class Example(msgspec.Struct, frozen=True):
    line: int
    input_ids: list[int]
    labels: list[int]  # aligned with input_ids, NO_LOSS where there is none
    file: str = ""  # within a folder
    row: int = 0  # tells apart rows that share a line


@dataclass(frozen=True, kw_only=True)
class Dataset:
    examples: list[Example]
    report: DataReport
    # Covers the rows in use, their cuts and the chat format. It leaves out how the file was
    # saved, and the ids, because some templates write today's date and a run may resume tomorrow.
    fingerprint: str
    system_prompt: str | None  # the commonest among the rows in use, for chat to use too


def read_dataset(
    data: bytes | Mapping[str, bytes],
    chat: ChatFormat,
    *,
    max_length: int,
    name: str = "data.jsonl",
    columns: Columns | None = None,
    on_progress: Callable[[int, int], object] | None = None,
) -> Dataset:
    """`data` is one file, whose `name` gives its format, or a folder's files by name.

    Refuses malformed data, or data with no usable row. `on_progress` gets (done, all) rows.
    """
    if max_length < 2:
        raise TunetabError(f"The length limit is {max_length}, and an example needs 2 tokens.")
    rows = Rows(data, columns or Columns(), name=name)

    examples: list[Example] = []
    dropped, cut, split, warnings = rows.dropped, list[RowNote](), list[RowNote](), list[RowNote]()
    system_prompts, distinct, documents = Counter[str | None](), set(), 0
    digest = hashlib.sha256(chat.fingerprint.encode())
    for index, (place, content) in enumerate(rows.usable):
        if on_progress and index % _ROWS_BETWEEN_PROGRESS == 0:
            on_progress(rows.count - len(rows.usable) + index, rows.count)
        try:
            sequences, reason = _label(content, chat, max_length)
        except TunetabError as error:
            dropped.append(place.note(error))
            continue
        lines = [place.line] * len(sequences)
        if place.is_document:
            lines = starting_lines(sequences, chat, first_line=place.line)
        examples += (
            Example(line, each.input_ids, each.labels, place.file, place.row)
            for line, each in zip(lines, sequences, strict=True)
        )
        warnings += map(place.note, _surprises(content, chat))
        if isinstance(content, str):
            documents += 1
        else:
            opening = content.messages[0]
            system_prompts[opening.content if opening.role == "system" else None] += 1
        if reason:
            (split if isinstance(content, str) else cut).append(place.note(reason))
        identity = _identity(content, max_length if reason else None)
        digest.update(identity)
        distinct.add(hashlib.sha256(identity).digest())
    if on_progress:
        on_progress(rows.count, rows.count)

    dropped.sort(key=lambda note: (note.file, note.line))
    if not examples:
        raise TunetabError(f"{name} has no row that can be trained on:\n{list_notes(dropped)}")
    lengths = [len(example.input_ids) for example in examples]
    raw = f"Raw text, with loss on every token and no chat template: {count_of(documents, 'row')}."
    report = DataReport(
        rows=rows.count,
        whole=rows.count - len(split) - len(cut) - len(dropped),
        split=split,
        cut=cut,
        dropped=dropped,
        warnings=warnings,
        duplicates=rows.count - len(dropped) - len(distinct),
        examples=len(examples),
        tokens=sum(lengths),
        supervised_tokens=sum(map(_count_supervised, examples)),
        longest=max(lengths),
        lengths=bin_lengths(lengths),
        reading_notes=[*rows.notes, raw] if documents else rows.notes,
        format_note=chat.format_note if system_prompts else None,
    )
    return Dataset(
        examples=examples,
        report=report,
        fingerprint=digest.hexdigest(),
        system_prompt=system_prompts.most_common(1)[0][0] if system_prompts else None,
    )


def _label(
    content: Conversation | str, chat: ChatFormat, max_length: int
) -> tuple[list[LabelledIds], str | None]:
    """A row's sequences, and how the length limit changed them if it did."""
    if not isinstance(content, str):
        return _fit(chat.label(content.messages, content.tools), max_length)
    pieces = label_document(content, chat, max_length=max_length)
    if len(pieces) == 1:
        return pieces, None
    return pieces, (
        f"The text is longer than the limit of {max_length:,} (train.max_length), so its "
        f"{sum(map(_count_supervised, pieces)):,} tokens with loss make {len(pieces):,} examples."
    )


def _identity(content: Conversation | str, limit: int | None) -> bytes:
    """Checkpoints hold a digest of this, so a change to it stops saved runs from resuming."""
    if isinstance(content, str):
        return msgspec.json.encode([content, limit])
    turns = [
        {"role": m.role, "content": m.content, "reasoning": m.reasoning, "trained": m.trained}
        | m.tool_fields
        for m in content.messages
    ]
    return msgspec.json.encode([turns, limit, *content.tools])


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
    for number, message in enumerate(messages, 1):
        if token := chat.control_tokens.search(f"{message.reasoning}\n{message.content}"):
            yield f"Message {number} holds {token[0]}, which is read as text, not as that token."
