"""What the page draws. As JSON, each event carries its tag under "type".

These belong to no view. An event holds the whole state of its part of the page, unless it says
that it adds to it.
"""

import re
from collections.abc import Callable
from typing import Literal

from msgspec import Struct, json

from tunetab.formats.listing import Advice

WeightFormat = Literal["stored", "q8_0", "q4_k"]
Level = Literal["info", "warning", "error"]


def snake_case(name: str) -> str:
    return re.sub(r"\B(?=[A-Z])", "_", name).lower()


class Event(Struct, tag=snake_case):
    pass


Emit = Callable[[Event], None]
encode = json.Encoder().encode


class Ready(Event):
    pass


class GoTo(Event):
    view: str
    params: dict[str, str]
    replace: bool = False  # the back button is to skip where the page is now


class Progress(Event, kw_only=True):
    area: str
    label: str
    done: int
    total: int  # 0: not known
    in_bytes: bool
    cancellable: bool


class Idle(Event):
    area: str


class Notice(Event):
    area: str
    level: Level
    message: str | None  # None clears it


class Device(Event, kw_only=True):
    name: str = ""
    software: bool = False
    half_matrices: bool = False  # it can train in f16
    problem: str | None = None  # why there is no device


class PlannedMemory(Struct, kw_only=True):
    size: int | None = None
    problem: str | None = None  # why training does not fit


class ModelChoice(Struct, kw_only=True):
    name: str
    advice: Advice | None
    format: WeightFormat | None  # None until the model has been looked up
    size: int | None
    original_size: int | None  # what the server has yet to fetch, to convert it
    imported: bool  # the server holds it
    cached: bool  # this browser holds all of it
    problem: str | None  # why it could not be looked up
    memory: PlannedMemory | None = None  # None until it is planned


class File(Event):
    """The page saves it as a download. Its bytes travel beside the JSON."""

    name: str
