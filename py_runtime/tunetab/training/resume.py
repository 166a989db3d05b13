"""The run's state inside a checkpoint, and whether a job is the one that wrote it."""

import hashlib
import json
import math
from typing import Any

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.peft import LoraWeights
from tunetab.formats.settings import flatten
from tunetab.training.events import StepRecord, Validated
from tunetab.training.job import TrainSettings
from tunetab.training.schedule import Schedule

# These leave the steps already made as they were, provided that their learning rates stay.
_FREE_TO_CHANGE = (
    "train.steps",
    "train.epochs",
    "train.gradient_checkpointing",
    "train.memory_limit_gib",
)


class RunState(msgspec.Struct, kw_only=True):
    settings: dict[str, Any]  # those that a resume must repeat, by path
    data_fingerprint: str
    initial_fingerprint: str | None  # of the adapter that the run started from
    total_steps: int
    history: list[StepRecord] = []
    validations: list[Validated] = []


def binding_settings(settings: TrainSettings) -> dict[str, Any]:
    return {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in flatten(settings, "train")
        if key not in _FREE_TO_CHANGE
    }


def adapter_fingerprint(weights: LoraWeights) -> str:
    digest = hashlib.sha256(repr(float(weights.scale)).encode())
    for path, (a, b) in sorted(weights.pairs.items()):
        digest.update(path.encode() + a.tobytes() + b.tobytes())
    return digest.hexdigest()


def read_state(checkpoint: Checkpoint) -> RunState:
    try:
        return msgspec.convert(checkpoint.run, RunState)
    except msgspec.ValidationError as error:
        raise TunetabError(
            f"The checkpoint of step {checkpoint.step} was not saved by a training run ({error})."
        ) from error


def check_same_run(past: RunState, now: RunState, schedule: Schedule) -> None:
    """Refuses unless an unbroken run of the job as it is now would have made the same steps."""
    for key, before in past.settings.items():
        if now.settings.get(key) != before:
            change = f"was {json.dumps(before)} and is now {json.dumps(now.settings.get(key))}"
            raise cannot_resume(f"{key} {change}")
    if past.data_fingerprint != now.data_fingerprint:
        raise cannot_resume(
            "the dataset has changed, or the model's tokenizer or chat template has"
        )
    if now.initial_fingerprint not in (None, past.initial_fingerprint):
        raise cannot_resume("network.pretrained_lora_path is not the adapter that it started from")
    if now.total_steps < len(past.history):
        raise cannot_resume(
            f"it has made {len(past.history)} steps, and train.steps or train.epochs now asks "
            f"for {now.total_steps}"
        )
    # Hosts differ in the last bit of a cosine.
    if not all(math.isclose(schedule.lr(made.step), made.lr) for made in past.history):
        raise TunetabError(
            f"Cannot resume the run: train.steps or train.epochs gave {past.total_steps} steps "
            f"and now gives {now.total_steps}, which under the {schedule.settings.lr_scheduler} "
            "schedule changes the learning rates of the steps already made. To train further, "
            "start a new run with network.pretrained_lora_path set to this one's adapter."
        )


def cannot_resume(reason: str) -> TunetabError:
    return TunetabError(f"Cannot resume the run: {reason}. Undo that, or start a new run.")
