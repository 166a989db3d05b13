"""A conversation as it is shown and stored, and the messages that each side is given."""

import time
import uuid
from typing import Any, Literal

from msgspec import Struct, field

from tunetab.tab.chat.settings import ChatSettings
from tunetab.tab.subjects import Subject

FORMAT_VERSION = 1

Side = Literal["base", "tuned"]


def new_id() -> str:
    return uuid.uuid4().hex


class Token(Struct, array_like=True):
    text: str  # what it added to the answer, which is nothing for half a character
    name: str
    probability: float | None  # None: below all that were asked for
    likeliest: list[tuple[str, float]]


class Answer(Struct, kw_only=True):
    side: Side
    step: int = 0
    strength: float = 0.0
    reasoning: str = ""
    text: str = ""
    ending: Literal["complete", "stopped", "limit", "context", "failed"] | None = None
    token_count: int = 0
    tokens_per_second: float | None = None
    tokens: list[Token] = []  # with probabilities on
    reasoning_tokens: int = 0  # how many of `tokens` come before the answer


class Turn(Struct, kw_only=True):
    id: str = field(default_factory=new_id)
    question: str
    system_prompt: str = ""  # as it was when the turn was answered
    answers: list[Answer] = []  # at most one a side; one with no ending is streaming
    correction: str | None = None

    def said(self, side: Side) -> str:
        """What later turns take to have been answered. Empty if nothing was."""
        own_first = sorted(self.answers, key=lambda answer: answer.side != side)
        return self.correction or next((x.text for x in own_first if x.text.strip()), "")


class Conversation(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    id: str = field(default_factory=new_id)
    updated: float = field(default_factory=time.time)
    subject: Subject
    settings: ChatSettings
    turns: list[Turn] = []

    def index_of(self, turn_id: str) -> int | None:
        return next((n for n, turn in enumerate(self.turns) if turn.id == turn_id), None)

    def messages(self, index: int, side: Side) -> list[dict[str, Any]]:
        """Those that lead to an answer of that turn."""
        *earlier, last = self.turns[: index + 1]
        system = last.system_prompt
        messages = [{"role": "system", "content": system}] if system.strip() else []
        for turn in earlier:
            if said := turn.said(side):
                messages.append({"role": "user", "content": turn.question})
                messages.append({"role": "assistant", "content": said})
        return [*messages, {"role": "user", "content": last.question}]

    def training_row(self, index: int, answer: str) -> list[dict[str, Any]]:
        """Earlier answers are context only: nobody has vouched for them."""
        context = [
            message | {"weight": 0} if message["role"] == "assistant" else message
            for message in self.messages(index, "tuned")
        ]
        return [*context, {"role": "assistant", "content": answer}]
