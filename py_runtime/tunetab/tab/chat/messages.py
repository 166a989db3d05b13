"""The Chat view's commands and events."""

from tunetab.tab.chat.conversation import Side, Turn
from tunetab.tab.chat.settings import ChatSettings, SamplerField
from tunetab.tab.chat.store import Correction, Summary
from tunetab.tab.commands import Command
from tunetab.tab.events import Event
from tunetab.tab.subjects import Subject


class Ask(Command):
    text: str
    replacing: str | None = None  # a turn, which goes with all that follow it


class Regenerate(Command):
    """Answers the last question again, under the settings as they are now."""


class NewChat(Command):
    pass


class DeleteChat(Command):
    id: str


class ChangeChatSettings(Command):
    settings: ChatSettings


class CorrectAnswer(Command):
    turn: str
    text: str


class RemoveCorrection(Command):
    turn: str


class DownloadCorrections(Command):
    pass


class TrainOnCorrections(Command):
    """Makes them the data of a new run."""


ChatCommand = (
    Ask
    | Regenerate
    | NewChat
    | DeleteChat
    | ChangeChatSettings
    | CorrectAnswer
    | RemoveCorrection
    | DownloadCorrections
    | TrainOnCorrections
)


class ChatSetup(Event, kw_only=True):
    id: str  # of the conversation
    subject: Subject
    models: list[str]
    settings: ChatSettings
    trained_system_prompt: str | None  # None for a bare model
    samplers: list[SamplerField]
    problems: dict[str, str]
    diffusion: bool
    can_think: bool | None  # None until the model has been loaded
    obstacle: str | None  # why nothing can be asked
    answering: bool
    suggestions: list[str]


class ChatLink(Event):
    """The URL's query that leads back to the open conversation."""

    params: dict[str, str]
    replacing: dict[str, str]  # if the URL has another query by now, the user has moved on


class ChatTurns(Event):
    turns: list[Turn]


class AnswerGrew(Event):
    """The last turn's answer on one side, as far as it has come."""

    side: Side
    reasoning: str
    text: str
    draft: list[tuple[str, bool]]  # a diffusion model's canvas: each text, and whether it settled


class SavedChats(Event):
    chats: list[Summary]


class Corrections(Event):
    corrections: list[Correction]
