"""Turns one row into sequences that fit the length limit."""

from typing import NamedTuple

from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.text.chat import NO_LOSS, ChatFormat, LabelledIds
from tunetab.text.conversations import Conversation
from tunetab.text.documents import label_document
from tunetab.text.example import Example, answer_starts, count_supervised
from tunetab.text.messages import Message
from tunetab.text.report import count_of


class LabelledRow(NamedTuple):
    sequences: list[LabelledIds]
    rejected: LabelledIds | None = None  # then `sequences` is the chosen one alone
    change: str | None = None  # what the length limit did to it


def label_row(content: Conversation | str, chat: ChatFormat, max_length: int) -> LabelledRow:
    """Raises TunetabError for a row that cannot be trained on."""
    if isinstance(content, str):
        return _label_text(content, chat, max_length)
    if content.rejected:
        return _label_pair(content, content.rejected, chat, max_length)
    labelled = chat.label(content.messages, content.tools, stop_beyond=max_length)
    sequences, change = _fit(labelled, max_length, "row")
    later = content.messages[labelled[-1].answers[-1] + 1 :]
    if unread := sum(message.role == "assistant" and message.trained for message in later):
        change = f"{change} That does not count {count_of(unread, 'later answer')}, also left out."
    return LabelledRow(sequences, None, change)


def without_system_prompt(example: Example, chat: ChatFormat, *, max_length: int) -> Example:
    """The same answers after a prompt that lacks the row's system message.

    A template may write a system prompt of its own instead, so the twin can be the longer one.
    It is the example itself where there is no system prompt, or the twin would lose answer tokens.
    """
    row = example.conversation
    if row is None or row.messages[0].role != "system":
        return example

    def rest(messages: list[Message], answers: tuple[int, ...]) -> list[Message]:
        return [replace(messages[i], trained=i in answers) for i in range(1, answers[-1] + 1)]

    rejected = row.rejected and example.rejected and rest(row.rejected, example.rejected.answers)
    bare = Conversation(rest(row.messages, example.answers), row.tools, rejected or None)
    if bare.messages[0].trained and bare.messages[0].role == "assistant":
        return example  # the system message was the whole prompt
    try:
        labelled = label_row(bare, chat, max_length)
    except TunetabError:
        return example
    chosen = labelled.sequences[-1]
    twin = replace(
        example,
        input_ids=chosen.input_ids,
        labels=chosen.labels,
        answers=chosen.answers,
        rejected=labelled.rejected,
        conversation=bare,
    )
    before, after = (sum(map(count_supervised, each.sequences)) for each in (example, twin))
    return twin if after >= before else example


def _label_text(text: str, chat: ChatFormat, max_length: int) -> LabelledRow:
    pieces = label_document(text, chat, max_length=max_length)
    if len(pieces) == 1:
        return LabelledRow(pieces)
    change = (
        f"The text is longer than the limit of {max_length:,} (train.max_length), so its "
        f"{sum(map(count_supervised, pieces)):,} tokens with loss make {len(pieces):,} examples."
    )
    return LabelledRow(pieces, None, change)


def _label_pair(
    row: Conversation, other: list[Message], chat: ChatFormat, max_length: int
) -> LabelledRow:
    # Both answers must follow one prompt, also where only one of them reasons.
    thinking = any(message.trained and message.reasoning for message in row.messages + other)
    sides = [chat.label(side, row.tools, thinking=thinking) for side in (row.messages, other)]
    if any(len(sequences) > 1 for sequences in sides):
        raise TunetabError(
            "The two conversations go on for several answers after they part, which this "
            "model's chat template cannot write as one sequence each."
        )
    [chosen], [rejected] = sides
    start = _prompt_length(chosen)
    if start != _prompt_length(rejected) or chosen.input_ids[:start] != rejected.input_ids[:start]:
        raise TunetabError("The chat template writes different prompts for the two answers.")
    if chosen.input_ids == rejected.input_ids:
        raise TunetabError("The chosen and the rejected answer give the same tokens.")

    [chosen], chosen_cut = _fit([chosen], max_length, "chosen side")
    [rejected], rejected_cut = _fit([rejected], max_length, "rejected side")
    if chosen.input_ids == rejected.input_ids:
        raise TunetabError(
            "The chosen and the rejected answer differ only beyond the limit of "
            f"{max_length:,} tokens (train.max_length)."
        )
    return LabelledRow(
        [chosen], rejected, " ".join(filter(None, [chosen_cut, rejected_cut])) or None
    )


def _prompt_length(sequence: LabelledIds) -> int:
    return answer_starts(sequence.labels)[0]


def _fit(
    sequences: list[LabelledIds], max_length: int, subject: str
) -> tuple[list[LabelledIds], str | None]:
    """Cuts at the limit and adds no end token, which would teach stopping in mid-answer."""
    longest = max(len(sequence.labels) for sequence in sequences)
    if longest <= max_length:
        return sequences, None
    kept = [cut for sequence in sequences if (cut := _cut(sequence, max_length)).labels]
    if not kept:
        raise TunetabError(
            f"The prompt has {_prompt_length(sequences[0]):,} tokens, which leaves no room for "
            f"the answer within the limit of {max_length:,} (train.max_length)."
        )
    return kept, (
        f"The {subject} has {longest:,} tokens and the limit is {max_length:,} "
        f"(train.max_length), so {sum(map(count_supervised, kept)):,} of its "
        f"{sum(map(count_supervised, sequences)):,} answer tokens are trained."
    )


def _cut(sequence: LabelledIds, max_length: int) -> LabelledIds:
    end = min(len(sequence.labels), max_length)
    while end and sequence.labels[end - 1] == NO_LOSS:
        end -= 1
    labels = sequence.labels[:end]
    begun = len(answer_starts(labels))
    return LabelledIds(sequence.input_ids[:end], labels, sequence.answers[:begun])
