"""Whether a job is the one that wrote a checkpoint."""

import hashlib
import json
import math
from collections.abc import Sequence
from typing import Any

from tunetab.errors import TunetabError
from tunetab.formats.peft import LoraWeights
from tunetab.formats.settings import flatten
from tunetab.training.job import Process
from tunetab.training.objectives import Objective
from tunetab.training.schedule import Schedule
from tunetab.training.state import RunState

# These leave the steps already made as they were, provided that their learning rates stay. Data,
# models and adapters are compared by their contents instead of by these names.
_FREE_TO_CHANGE = (
    "train.steps",
    "train.epochs",
    "train.gradient_checkpointing",
    "train.memory_limit_gib",
    "train.validate_every",
    "train.early_stopping_",
    "_path",
    ".columns.",
)


def binding_settings(process: Process, objective: Objective) -> dict[str, Any]:
    settings: dict[str, Any] = {"the number of datasets": len(process.datasets)}
    for index, dataset in enumerate(process.datasets):
        settings.update(flatten(dataset, f"datasets[{index}]"))
    settings.update(
        [*flatten(process.train, "train"), ("network.dropout", process.network.dropout)]
    )
    settings.update(flatten(process.objective, "objective"))
    # What was left to the defaults, so that spelling it out is no change, and a card can name it.
    chosen = process.objective.resolve(pairs=objective.takes_pairs)
    settled = {"type": chosen, **process.objective.parameters(chosen)}
    settings.update({f"objective.{key}": value for key, value in settled.items()})
    if code := process.objective.code:
        settings["objective.code"] = "SHA-256 " + hashlib.sha256(code.encode()).hexdigest()
    if objective.teacher:
        settings["the teacher's fingerprint"] = objective.teacher.fingerprint
    return {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in settings.items()
        if not any(part in key for part in _FREE_TO_CHANGE)
    }


def adapter_fingerprint(weights: LoraWeights) -> str:
    digest = hashlib.sha256(repr(float(weights.scale)).encode())
    for path, (a, b) in sorted(weights.pairs.items()):
        digest.update(path.encode() + a.tobytes() + b.tobytes())
    return digest.hexdigest()


def check_same_run(
    past: RunState, now: RunState, schedule: Schedule, *, data_names: Sequence[str]
) -> None:
    """Refuses unless an unbroken run of the job as it is now would have made the same steps."""
    for key, before in past.settings.items():
        if now.settings.get(key) != before:
            change = f"was {json.dumps(before)} and is now {json.dumps(now.settings.get(key))}"
            raise cannot_resume(f"{key} {change}")
    if len(past.data_fingerprints) != len(now.data_fingerprints):
        raise cannot_resume("a validation_path was added or taken away")
    fingerprints = zip(data_names, past.data_fingerprints, now.data_fingerprints, strict=True)
    if changed := [name for name, before, after in fingerprints if before != after]:
        raise cannot_resume(
            f"the dataset has changed ({', '.join(changed)}), or the model's tokenizer or chat "
            "template has"
        )
    if now.initial_fingerprint not in (None, past.initial_fingerprint):
        raise cannot_resume("network.pretrained_lora_path is not the adapter that it started from")
    if now.total_steps < past.step:
        raise cannot_resume(
            f"it has made {past.step} steps, and train.steps or train.epochs now asks "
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
