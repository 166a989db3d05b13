"""What the trainer gets from a row, and what pages and commands show of it."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tunetab.text.chat import NO_LOSS, LabelledIds
from tunetab.text.conversations import Conversation
from tunetab.text.messages import as_json_message
from tunetab.text.tokenizer import TextStream, Tokenizer

_RUN = re.compile(b"\x01+")


class Exchange(NamedTuple):
    """A question to put to a model, and what the data would have it say."""

    messages: list[dict[str, Any]]  # as `ChatFormat.prompt_ids` and a generator take them
    prompt_ids: list[int]  # the example's own ids, up to this answer
    answer: str  # whole, also where the example is cut, and without its reasoning
    reasoning: str  # if there is any, the prompt was written with thinking on
    rejected: str | None  # a pair's other answer


class Example(msgspec.Struct, frozen=True):
    """One sequence or, for a pair, the chosen sequence with the rejected one beside it.

    Every position without loss is prompt: nothing follows the last answer.
    """

    line: int
    input_ids: list[int]
    labels: list[int]  # aligned with input_ids, NO_LOSS where there is none
    file: str = ""  # within a folder
    row: int = 0  # tells apart rows that share a line
    rejected: LabelledIds | None = None  # opens with the same prompt ids
    conversation: Conversation | None = None  # the row; None for raw text
    answers: tuple[int, ...] = ()  # the indices of its messages that carry loss here

    @property
    def sequences(self) -> list[LabelledIds]:
        own = LabelledIds(self.input_ids, self.labels, self.answers)
        return [own, self.rejected] if self.rejected else [own]

    def exchange(self) -> Exchange | None:
        """The last answer with loss, or a pair's first. None for raw text and for tool use."""
        row = self.conversation
        if row is None:
            return None
        which = 0 if row.rejected else -1
        index = self.answers[which]
        answer = row.messages[index]
        if row.tools or "tool_calls" in answer.tool_fields:
            return None
        messages = list(map(as_json_message, row.messages[:index]))
        rejected = row.rejected[index].content if row.rejected else None
        prompt_ids = self.input_ids[: answer_starts(self.labels)[which]]
        return Exchange(messages, prompt_ids, answer.content, answer.reasoning, rejected)


class Piece(NamedTuple):
    text: str
    has_loss: bool
    tokens: int


def split_by_loss(sequence: Example | LabelledIds, tokenizer: Tokenizer) -> list[Piece]:
    """Decoded from the ids and labels themselves, so it is what the model is trained on."""
    stream, pieces = TextStream(tokenizer), []
    tokens = zip(sequence.input_ids, sequence.labels, strict=True)
    for has_loss, run in groupby(tokens, key=lambda token: token[1] != NO_LOSS):
        texts = [stream.push(token_id) for token_id, _ in run]
        # A cut may fall inside a character.
        pieces.append(Piece("".join(texts) + stream.flush(), has_loss, len(texts)))
    return pieces


def count_supervised(sequence: Example | LabelledIds) -> int:
    return len(sequence.labels) - sequence.labels.count(NO_LOSS)


def answer_starts(labels: list[int]) -> list[int]:
    return [run.start() for run in _runs_of_loss(labels)]


def answer_ends(labels: list[int]) -> list[int]:
    return [run.end() for run in _runs_of_loss(labels)]


def _runs_of_loss(labels: list[int]) -> Iterator[re.Match[bytes]]:
    """Without a step of Python for each token."""
    return _RUN.finditer((np.fromiter(labels, np.int32, len(labels)) != NO_LOSS).tobytes())
