"""What a training run reports. As JSON, each event carries its class name under "type"."""

from typing import Literal

import msgspec

Task = Literal["validating", "sampling", "saving"]


class _Event(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    pass


class StepRecord(msgspec.Struct, frozen=True, kw_only=True):
    """One update, as the history and metrics.jsonl keep it."""

    step: int  # from 1
    loss: float  # before the update
    gradient_norm: float  # before clipping
    lr: float
    tokens_per_second: float  # over the last few updates
    tokens: int
    supervised_tokens: int
    epoch: float = 0.0  # passes over the main data, this update included
    metrics: dict[str, float] = {}  # the objective's own


class Validated(_Event, frozen=True, kw_only=True):
    """The loss on the held-out examples, after `step` updates."""

    step: int
    loss: float
    metrics: dict[str, float] = {}


class SampleAnswer(msgspec.Struct, frozen=True, kw_only=True):
    prompt: str
    text: str
    expected: str | None = None  # a held-out row's own answer
    finished: bool = True  # the model ended it, rather than sample.sample_steps


class Sampled(_Event, frozen=True, kw_only=True):
    """The answers to the sample prompts, after `step` updates."""

    step: int
    answers: list[SampleAnswer]


class Started(_Event, frozen=True, kw_only=True):
    step: int  # updates already made: 0 unless resumed
    total_steps: int
    training_examples: int
    replay_examples: int
    validation_examples: int
    history: list[StepRecord]
    validations: list[Validated]
    samples: list[Sampled]


class Stepped(StepRecord, frozen=True, kw_only=True, tag=True):
    seconds_left: float


class Busy(_Event, frozen=True, kw_only=True):
    """Training pauses for a task, which lasts until the next event."""

    step: int
    task: Task


class Saved(_Event, frozen=True, kw_only=True):
    step: int


class Warned(_Event, frozen=True, kw_only=True):
    """Something the user should know, such as a failed save. The run goes on."""

    message: str


class Finished(_Event, frozen=True, kw_only=True):
    step: int
    stopped: bool  # by `stop`, with steps still to do
    saved: bool  # a checkpoint holds this step
    stopped_early: bool  # the validation loss no longer fell
    result_step: int  # whose weights the run exports


Event = Started | Stepped | Busy | Validated | Sampled | Saved | Warned | Finished
