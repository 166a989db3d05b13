"""The commands and events of the Run and Runs views."""

from typing import Literal

from msgspec import Struct

from tunetab.tab.commands import Command
from tunetab.tab.curves import Curve
from tunetab.tab.events import Event
from tunetab.training.events import Sampled

Phase = Literal[
    "queued",
    "starting",
    "training",
    "pausing",
    "stopping",
    "elsewhere",
    "interrupted",
    "paused",
    "stopped",
    "failed",
    "finished",
    "imported",
]


class PauseRun(Command):
    """The queue waits too."""


class StopRun(Command):
    """Keeps what the run has learnt, and lets the queue go on."""

    id: str


class ResumeRun(Command):
    id: str
    allow_code: bool = False  # the user has just read the job's Python, and consents


class DownloadRunJob(Command):
    id: str


class RenameRun(Command):
    id: str
    name: str


class DeleteRun(Command):
    id: str


class MoveRun(Command):
    id: str
    by: Literal[-1, 1]  # places in the queue


class StartQueue(Command):
    pass


class RunEntry(Struct, kw_only=True):
    id: str
    name: str
    data_name: str
    model_name: str
    objective: str
    created: float
    phase: Phase
    step: int
    total_steps: int
    loss: float | None
    validation_loss: float | None
    checkpoints: list[int]  # their steps, ascending
    result_step: int
    unsaved: bool  # the newest checkpoint did not fit in storage
    can_delete: bool


class Runs(Event, kw_only=True):
    runs: list[RunEntry]  # newest first
    queue: list[str]  # ids, the one that is training first
    can_start_queue: bool


class RunDetail(RunEntry, kw_only=True):
    tokens_per_second: float | None
    seconds: float
    gpu_bytes: int | None
    error: str | None
    warnings: tuple[str, ...]
    waiting_for: str | None  # why a queued run has not started
    can_resume: bool
    code_to_allow: str | None


class Run(Event):
    run: RunDetail | None
    missing: bool = False  # the URL names a run that is not here


class Setting(Struct):
    title: str
    value: str
    changed: bool  # from the job's default


class RunSettings(Event):
    sections: dict[str, list[Setting]]


class Curves(Event):
    run: str
    curves: dict[str, Curve]


class Points(Event):
    """Adds to the curves of a run that is training."""

    run: str
    step: int
    values: dict[str, float]


class Samples(Event):
    run: str
    samples: list[Sampled]
    expected: bool  # the job has sample prompts


class Step(Event, kw_only=True):
    run: str
    step: int
    loss: float
    tokens_per_second: float
    seconds_left: float
    gpu_bytes: int


class Activity(Event):
    run: str
    text: str | None  # what training has paused for


class ComparedRun(Struct):
    id: str
    name: str
    curves: dict[str, Curve]


class Comparison(Event):
    runs: list[ComparedRun]
    differences: dict[str, list[str]]  # by the setting's title, a value for each run
    most: int  # runs that can be compared
