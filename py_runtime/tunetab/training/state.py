"""What a run has done so far, as every checkpoint keeps it beside the weights."""

import math
from collections.abc import Collection
from typing import Any

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.checkpoint import Checkpoint
from tunetab.training.events import Sampled, StepRecord, Validated


class RunState(msgspec.Struct, kw_only=True):
    settings: dict[str, Any]  # those that a resume must repeat, by path
    data_fingerprints: list[str]  # of each dataset and validation file, in the job's order
    initial_fingerprint: str | None  # of the adapter that the run started from
    total_steps: int
    system_prompt: str | None = None  # that of most rows of the main data
    thinking: bool = False  # most answers were trained with their reasoning
    patience: int = 0  # of early stopping, which is off at 0
    min_delta: float = 0.0
    history: list[StepRecord] = []
    validations: list[Validated] = []
    samples: list[Sampled] = []

    @property
    def step(self) -> int:
        return len(self.history)

    @property
    def best_step(self) -> int | None:
        return self.best_among(range(self.step + 1))

    def best_among(self, steps: Collection[int]) -> int | None:
        """The one with the lowest validation loss. Step 0 is no result of training."""
        losses = {v.step: v.loss for v in self.validations if v.step and v.step in steps}
        return min(losses, key=losses.__getitem__, default=None)

    @property
    def result_step(self) -> int:
        return (self.best_step if self.patience else None) or self.step

    @property
    def stopped_early(self) -> bool:
        if not self.patience or self.step >= self.total_steps:
            return False
        to_beat, without_progress = math.inf, 0
        for validation in self.validations:
            without_progress += 1
            if validation.loss < to_beat - self.min_delta:
                to_beat, without_progress = validation.loss, 0
        return without_progress >= self.patience

    @property
    def finished(self) -> bool:
        return self.step >= self.total_steps or self.stopped_early


def read_state(checkpoint: Checkpoint) -> RunState:
    try:
        return msgspec.convert(checkpoint.run, RunState)
    except msgspec.ValidationError as error:
        raise TunetabError(
            f"The checkpoint of step {checkpoint.step} was not saved by a training run ({error})."
        ) from error


def find_state(checkpoint: Checkpoint | None) -> RunState | None:
    """None also for an imported adapter, whose one checkpoint no run has saved."""
    return read_state(checkpoint) if checkpoint and checkpoint.run else None
