"""What an export takes over from the run that trained its adapter."""

import json
from statistics import fmean

from tunetab.export.check import QUESTION
from tunetab.export.request import Prompting, Training
from tunetab.formats.settings import flatten
from tunetab.training.job import Process
from tunetab.training.state import RunState

# The only settings that are words of ours. Any other text may be a path, a prompt or code.
_CHOICES = ("objective.type", "train.lr_scheduler", "train.optimizer", "train.dtype")
_SECTIONS = ("objective.", "network.dropout", "train.", "datasets[")
_LOSS_WINDOW = 10


def prompting_of(state: RunState | None) -> Prompting:
    if state is None:
        return Prompting()
    return Prompting(system_prompt=state.system_prompt or "", thinking=state.thinking)


def question_of(state: RunState | None) -> str:
    """To check an export on: best one of the run's own, which its adapter has a say in."""
    asked = (x.prompt for sampled in (state.samples if state else ()) for x in sampled.answers)
    return next(filter(str.strip, asked), QUESTION)


def describe_training(state: RunState, step: int, process: Process | None) -> Training:
    """As of `step`, which `state` may have gone past."""
    scores = {"Step": f"{step:,} of {state.total_steps:,}"}
    if history := state.history[:step]:
        recent = history[-_LOSS_WINDOW:]
        scores["Training loss at step 1"] = f"{history[0].loss:.4f}"
        scores[f"Training loss, mean of steps {recent[0].step:,} to {step:,}"] = (
            f"{fmean(record.loss for record in recent):.4f}"
        )
    validations = [each for each in state.validations if each.step <= step]
    for each in validations[:1] + validations[1:][-1:]:
        for name, value in {"loss": each.loss, **each.metrics}.items():
            scores[f"Validation {name} at step {each.step:,}"] = f"{value:.4f}"
    return Training(settings=_settings(state, process), scores=scores)


def _settings(state: RunState, process: Process | None) -> dict[str, str]:
    """The state has them as they were settled, and the job adds those that a resume may change."""
    settings = (dict(flatten(process)) if process else {}) | state.settings
    return {
        key: value if key in _CHOICES else json.dumps(value)
        for key, value in settings.items()
        if key in _CHOICES or (key.startswith(_SECTIONS) and _is_numeric(value))
    }


def _is_numeric(value: object) -> bool:
    values = value if isinstance(value, tuple | list) else (value,)
    return bool(values) and all(isinstance(each, int | float) for each in values)
