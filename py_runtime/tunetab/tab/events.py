"""What the page draws. As JSON, each event carries its tag under "type".

An event holds the whole state of its part of the page, except `Step` and `Piece`, which add to it.
"""

import re
from collections.abc import Callable
from typing import Literal

from msgspec import Struct, json

from tunetab.text.report import LengthBin

WeightFormat = Literal["stored", "q8_0", "q4_k"]
# Given with --model, recommended on a real GPU, or recommended for a quick try.
Advice = Literal["offered", "gpu", "quick"]
Level = Literal["info", "warning", "error"]
Phase = Literal[
    "starting", "training", "stopping", "elsewhere", "interrupted", "stopped", "finished"
]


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


class Models(Event, kw_only=True):
    models: list[ModelChoice]
    selected: str
    formats: list[WeightFormat]  # that the selected model can be had in
    planned_length: int | None  # of the rows that memory is planned for; None: the data's own
    can_download: bool


class DataFile(Struct, kw_only=True):
    name: str
    size: int
    description: str | None


class ExampleChoice(Struct, kw_only=True):
    id: str
    title: str
    description: str


class LineNote(Struct, order=True):
    line: int
    fate: Literal["split", "cut", "dropped", "kept"]
    reason: str


class Span(Struct):
    text: str
    learned: bool


class PreviewRow(Struct):
    line: int
    spans: list[Span]


class Report(Struct, kw_only=True):
    whole: int
    split: int
    cut: int
    dropped: int
    duplicates: int
    lengths: list[LengthBin]
    tokens: int
    notes: list[LineNote]  # the first ones
    unlisted_notes: int
    remarks: list[str]  # on the file's columns and the chat format
    preview: list[PreviewRow]


class Data(Event, kw_only=True):
    file: DataFile | None
    report: Report | None
    examples: list[ExampleChoice]


class FormSettings(Struct, frozen=True, kw_only=True):
    """The settings form, as typed."""

    duration: str
    unit: Literal["epochs", "steps"]
    learning_rate: str
    rank: str
    batch_size: str
    max_length: str
    memory_limit: str = ""  # GiB; empty for none
    dtype: str = "f32"


class Preset(Event):
    settings: FormSettings


class RunSize(Struct, kw_only=True):
    steps: int
    examples: int
    seconds: float | None  # estimated on software adapters only


class Plan(Event, kw_only=True):
    problems: dict[str, str]  # by field of FormSettings
    plan: RunSize | None
    obstacle: str | None  # why Train is off
    can_train: bool
    software: bool
    short: bool  # the settings are the short preset's


class RunView(Struct, kw_only=True):
    id: str
    data_name: str
    model_name: str
    settings: str
    phase: Phase
    total_steps: int
    losses: list[float]  # of steps 1, 2, ...
    tokens_per_second: float | None
    adapter_step: int  # the step that chat and download use; 0: there is no adapter yet
    unsaved: bool  # that step did not fit in storage
    can_resume: bool


class Run(Event):
    run: RunView | None


class Step(Event, kw_only=True):
    step: int
    loss: float
    tokens_per_second: float
    seconds_left: float


class RunEntry(Struct, kw_only=True):
    id: str
    name: str
    checkpoints: list[int]  # their steps, ascending
    data_name: str
    model_name: str
    created: float
    phase: Phase
    step: int
    total_steps: int
    shown: bool
    unsaved: bool
    can_open: bool
    can_delete: bool


class Runs(Event):
    runs: list[RunEntry]


class File(Event):
    """The page saves it as a download. Its bytes travel beside the JSON."""

    name: str
