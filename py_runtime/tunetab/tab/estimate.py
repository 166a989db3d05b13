"""How long a run will take, from what this GPU has done before."""

import math
from collections.abc import Iterable

from tunetab.benchmark.run import Request, run_benchmark
from tunetab.benchmark.shapes import SHAPES
from tunetab.gpu.device import AdapterInfo, Device
from tunetab.models.config import read_config
from tunetab.tab.run_record import RunRecord
from tunetab.training.job import Process
from tunetab.training.run_data import RunData
from tunetab.training.schedule import Schedule

# A pace is tokens a second times the model's parameters, in supervised training.
# This one is SwiftShader's with two cores.
SOFTWARE_PACE = 7 * 135e6

# A forward pass is about this share of a training step, as the base weights take no gradient.
_FORWARD = 0.45
_SECOND_FORWARD_PASS = ("dpo", "distill")
# A decoded token, counted in trained tokens: a GPU has too little to do with one row at a time.
_DECODING_ON_SOFTWARE, _DECODING = 3, 40

# A slice of a real model, so that measuring takes a moment and little memory.
PROBE = Request(
    name="probe",
    config=SHAPES["qwen3-0.6b"] | {"num_hidden_layers": 4, "vocab_size": 8192},
    settings={"batch_size": 2, "length": 256, "steps": 3},
)


def _step_cost(objective: str) -> float:
    return 1 + _FORWARD * (objective in _SECOND_FORWARD_PASS)


def earlier_pace(records: Iterable[RunRecord], adapter: AdapterInfo, model: str) -> float | None:
    """That of the latest run on this GPU, with the same model if there is one."""
    timed = [x for x in records if x.gpu_name == adapter.name and x.step > 1]
    best = max(timed, key=lambda x: (x.model_name == model, x.created), default=None)
    if best is None or not best.tokens_per_second:
        return None
    return best.tokens_per_second * best.parameters * _step_cost(best.objective)


async def measure_pace(device: Device) -> float:
    speed = (await run_benchmark(device, PROBE)).training
    assert speed is not None
    return speed.tokens_per_second * read_config(PROBE.config).parameters


def work_in_tokens(process: Process, data: RunData, objective: str, *, software: bool) -> float:
    """Training, validation and sampling, as the trained tokens that would take as long."""
    steps, sample, cost = data.total_steps, process.sample, _step_cost(objective)
    schedule = Schedule(settings=process.train, total_steps=steps, peak=0.0)
    validations = len(schedule.validation_steps(len(data.validation))) + 1
    held_out = sum(item.tokens for item in data.validation)
    prompts = len(sample.prompts) + min(sample.held_out_prompts, len(data.validation))
    # A real GPU decodes several prompts in the time of one.
    decoding = prompts * _DECODING_ON_SOFTWARE if software else math.ceil(prompts / 4) * _DECODING
    sampling = decoding * sample.sample_steps + prompts * data.main[0].tokens * _FORWARD
    return (
        data.batches.tokens_through(steps) * cost
        + validations * held_out * (cost - 1 + _FORWARD)
        + (len(schedule.sample_steps(sample)) + 1) * sampling
    )
