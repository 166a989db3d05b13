"""What the page knows of a run without reading its data or its checkpoints."""

from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.formats.peft import LoraWeights
from tunetab.formats.versions import json_version
from tunetab.tab.events import WeightFormat
from tunetab.training.state import RunState

FORMAT_VERSION = 1

Ending = Literal["paused", "stopped", "failed"]


class RunRecord(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    id: str
    created: float
    updated: float
    name: str
    model_name: str
    weight_format: WeightFormat | None = None  # None: the model's default
    data_name: str  # empty for an adapter that was trained elsewhere
    objective: str = ""  # with "auto" resolved, if that is known
    system_prompt: str = ""
    thinking: bool = False  # of a site's adapter; a trained run has it in its state
    try_prompts: tuple[str, ...] = ()
    total_steps: int = 0
    input_bytes: int = 0
    # The user's consent to the job's own Python. It stays in this browser: no backup holds it.
    code_allowed: bool = False

    # By key, what the settings that the job leaves unset came to when it started.
    settled: dict[str, int | float] = {}

    # Why it last left off short of its end. None also after its tab went away in mid-run.
    ending: Ending | None = None
    error: str | None = None
    warnings: tuple[str, ...] = ()

    # The rest is as of the newest checkpoint.
    checkpoint_bytes: dict[int, int] = {}  # by step
    step: int = 0
    result_step: int = 0  # under early stopping, the best step
    finished: bool = False
    loss: float | None = None
    validation_loss: float | None = None
    tokens_per_second: float | None = None
    seconds: float = 0.0
    gpu_bytes: int | None = None
    gpu_name: str = ""
    parameters: int = 0  # of the base model

    def at(self, state: RunState) -> "RunRecord":
        last = state.history[-1] if state.history else None
        return replace(
            self,
            total_steps=state.total_steps,
            step=state.step,
            result_step=state.result_step,
            finished=state.finished,
            loss=last.loss if last else None,
            validation_loss=state.validations[-1].loss if state.validations else None,
            tokens_per_second=last.tokens_per_second if last else None,
        )


def read_record(data: bytes) -> RunRecord:
    try:
        if json_version(data) > FORMAT_VERSION:
            raise TunetabError("A run was saved by a newer Tunetab. Update Tunetab to open it.")
        return msgspec.json.decode(data, type=RunRecord)
    except msgspec.DecodeError as error:
        raise TunetabError(
            f"A saved run is damaged, and has been left as it is: {error}"
        ) from error


def settled_fields(state: RunState, weights: LoraWeights) -> dict[str, Any]:
    """The fields of a record that say what the job's unset values came to."""
    return {
        "objective": state.settings["objective.type"],
        "settled": {
            "network.linear": weights.rank,
            "network.linear_alpha": weights.alpha,
            "train.lr": state.settings["train.lr"],
            "train.steps": state.total_steps,
        },
    }
