"""The few settings that the page offers, as changes to a job."""

import math
import re

from tunetab.errors import TunetabError
from tunetab.formats.manifest import Manifest
from tunetab.tab.events import FormSettings, RunSize
from tunetab.text.dataset import Dataset
from tunetab.text.report import count_of
from tunetab.training.batches import count_steps
from tunetab.training.job import DEFAULT_RANK, Process, TrainSettings, with_settings

_DEFAULTS = TrainSettings()
FULL = FormSettings(
    duration="3",
    unit="epochs",
    learning_rate="0.0005",
    rank=str(DEFAULT_RANK),
    batch_size=str(_DEFAULTS.batch_size),
    max_length=str(_DEFAULTS.max_length),
)
# For software adapters: minutes rather than hours, at a rate that shows in so few steps.
SHORT = FormSettings(
    duration="20", unit="steps", learning_rate="0.001", rank="16", batch_size="1", max_length="256"
)

# A software adapter's step takes seconds, beside which a checkpoint costs little.
_SOFTWARE_SAVES = {"save.save_every": 1, "save.max_step_saves_to_keep": 2}
# Tokens a second times parameters, in training on SwiftShader with two cores.
_SOFTWARE_PACE = 7 * 135e6

_LABELS = {
    "train.epochs": "Epochs",
    "train.steps": "Steps",
    "train.lr": "Learning rate",
    "network.linear": "Rank",
    "train.batch_size": "Batch size",
    "train.max_length": "Max length",
    "train.memory_limit_gib": "GPU memory limit",
    "train.dtype": "Precision",
}
_KEYS = re.compile("|".join(rf"\b{re.escape(key)}\b" for key in _LABELS))


def in_form_words(message: str) -> str:
    """Names settings as the form labels them, instead of by their keys in a job."""
    return _KEYS.sub(lambda key: _LABELS[key[0]], message)


def read_form(form: FormSettings, *, software: bool) -> tuple[Process, dict[str, str]]:
    """The job with every valid field applied, and the problem of each other field."""
    keys = {
        "duration": f"train.{form.unit}",
        "learning_rate": "train.lr",
        "rank": "network.linear",
        "batch_size": "train.batch_size",
        "max_length": "train.max_length",
        "dtype": "train.dtype",
    }
    if form.memory_limit.strip():
        keys["memory_limit"] = "train.memory_limit_gib"
    process = with_settings(Process(), _SOFTWARE_SAVES if software else {})
    problems = {}
    for field, key in keys.items():
        try:
            process = with_settings(process, {key: getattr(form, field).strip()})
        except TunetabError as error:
            problems[field] = in_form_words(str(error))
    if count_steps(1, process.train) == 0:
        problems["duration"] = "Train for more than 0."
    return process, problems


def run_size(process: Process, dataset: Dataset, manifest: Manifest, *, software: bool) -> RunSize:
    examples = len(dataset.examples)
    steps = count_steps(examples, process.train)
    tokens = steps * min(process.train.batch_size, examples) * dataset.report.tokens / examples
    parameters = sum(math.prod(tensor.shape) for tensor in manifest.tensors.values())
    seconds = tokens * parameters / _SOFTWARE_PACE if software else None
    return RunSize(steps=steps, examples=examples, seconds=seconds)


def describe_settings(process: Process) -> str:
    train = process.train
    quantize = process.model.quantize
    parts = [
        quantize.upper() if isinstance(quantize, str) else None,
        f"rank {process.network.linear or DEFAULT_RANK}",
        f"learning rate {train.lr:g}",
        f"{count_of(train.batch_size, 'example')} a step",
        "f16 products" if train.dtype == "f16" else None,
    ]
    return " · ".join(filter(None, parts))
