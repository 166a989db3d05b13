"""What a training run reports. As JSON, each event carries its class name under "type"."""

import msgspec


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


class Validated(_Event, frozen=True, kw_only=True):
    """The loss on the held-out examples, after `step` updates."""

    step: int
    loss: float


class Started(_Event, frozen=True, kw_only=True):
    step: int  # updates already made: 0 unless resumed
    total_steps: int
    training_examples: int
    validation_examples: int
    history: list[StepRecord]
    validations: list[Validated]


class Stepped(StepRecord, frozen=True, kw_only=True, tag=True):
    seconds_left: float


class Saved(_Event, frozen=True, kw_only=True):
    step: int


class Warned(_Event, frozen=True, kw_only=True):
    """Something the user should know, such as a failed save. The run goes on."""

    message: str


class Finished(_Event, frozen=True, kw_only=True):
    step: int
    stopped: bool  # by `stop`, with steps still to do
    saved: bool  # a checkpoint holds this step


Event = Started | Stepped | Validated | Saved | Warned | Finished
