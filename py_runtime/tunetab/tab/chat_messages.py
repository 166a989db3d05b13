"""The commands and events of the Chat view."""

from typing import Literal

from msgspec import Struct

from tunetab.tab.commands import Command
from tunetab.tab.events import Event


class Ask(Command):
    text: str


class Compare(Command):
    """Answers the last question again, with the adapter switched the other way."""


class StopAnswer(Command):
    pass


class ClearChat(Command):
    pass


class UseAdapter(Command):
    on: bool


class SetSystemPrompt(Command):
    text: str


ChatCommand = Ask | Compare | StopAnswer | ClearChat | UseAdapter | SetSystemPrompt


class Answer(Struct, kw_only=True):
    adapter: bool
    text: str = ""
    ending: Literal["complete", "stopped", "limit", "failed"] | None = None  # None: streaming


class Turn(Struct):
    question: str
    answers: list[Answer]  # at most one with the adapter and one without


class Chat(Event, kw_only=True):
    open: bool
    hint: str | None
    has_adapter: bool
    use_adapter: bool
    system_prompt: str
    turns: list[Turn]
    answering: bool
    can_compare: bool
    suggestions: list[str]


class Piece(Event):
    text: str
