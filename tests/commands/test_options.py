"""Every setting of a job has an effect on what `tunetab train` leaves behind, also at zero."""

import io
import json
import os
from contextlib import asynccontextmanager, chdir, redirect_stderr, redirect_stdout
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import pytest
from msgspec import inspect

from tiny_runs import ROWS, jsonl, random_lora, save_tiny_chat_model, write_files
from tunetab.errors import TunetabError
from tunetab.formats.peft import write_peft
from tunetab.formats.settings import describe, with_settings
from tunetab.models.config import read_config
from tunetab.training.job import Process
from tunetab.training.objectives.starters import STARTERS
from tunetab_server.cli import main
from tunetab_server.commands import _models

DATA = "datasets[0].folder_path"
BASE = {
    "model.name_or_path": "model",
    DATA: "rows.jsonl",
    "train.steps": 3,
    "train.batch_size": 2,
    "train.lr": 0.01,
}

SYSTEM = {"datasets[0].default_caption": "be brief"}
REPLAY = {"datasets[1].folder_path": "other.jsonl", "datasets[1].is_reg": True}
HELD_OUT = {"train.validation_fraction": 0.3}
WATCHED = HELD_OUT | {"train.validate_every": 1}
EVERY_STEP = {"save.save_every": 1, "train.steps": 4}
UNTRAINED = {"train.steps": 0, "sample.sample_steps": 4, "sample.prompts": ["say z", "say zz"]}
DRAWN = UNTRAINED | {"sample.sampler": "random"}
PAIRS = {DATA: "pairs.jsonl", "train.steps": 1}
SIMPO = PAIRS | {"objective.type": "simpo"}
TAUGHT = {"objective.teacher.name_or_path": "teacher", "train.steps": 1}
PUSHED = {"train.steps": 0, "save.push_to_hub": True, "save.hf_repo_id": "someone/first"}

# Its columns have the usual names, and a spare one to map each part to.
TURNS = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
SPARE = {"spare": "something else entirely"}
FILES = {
    "rows.jsonl": ROWS,
    "other.jsonl": [{"prompt": f"count to {n}", "completion": "1 " * n} for n in (2, 3, 5)],
    "pairs.jsonl": [{"prompt": "say z", "chosen": "z", "rejected": "no"} | SPARE],
    "wide.jsonl": [ROWS[0] | SPARE | {"earlier": [["a", "b"]], "kit": [{"name": "f"}]}],
    "chat.jsonl": [{"messages": TURNS, "spare": TURNS * 2}],
    "text.jsonl": [{"text": "the cat"} | SPARE],
}
WIDE = {DATA: "wide.jsonl", "train.steps": 1}


class Case(NamedTuple):
    """Under `given`, the setting left out and each of its `values` all differ in `effect`."""

    effect: str
    values: list
    given: dict = {}  # noqa: RUF012 - never changed


def quantization_cases(section, given):
    quantized = given | {f"{section}.quantize": "q8_0"}
    return {
        f"{section}.quantize": Case("losses", ["q8_0"], given),
        f"{section}.quantize_te": Case("losses", [False], quantized),
        f"{section}.quantize_kwargs.exclude": Case("losses", ["down_proj"], quantized),
    }


CASES = {
    "training_folder": Case("folder", ["elsewhere"]),
    "device": Case("refusal", ["gpu:99"]),
    "model.name_or_path": Case("losses", ["model", "teacher"]),
    **quantization_cases("model", {"train.steps": 1}),
    DATA: Case("losses", ["rows.jsonl", "other.jsonl"]),
    "datasets[0].validation_path": Case("validations", ["other.jsonl"]),
    **{
        f"datasets[0].columns.{part}": Case("losses", ["spare"], WIDE)
        for part in ("prompt", "input", "completion", "system")
    },
    "datasets[0].columns.history": Case("losses", ["earlier"], WIDE),
    "datasets[0].columns.tools": Case("refusal", ["kit"], WIDE),  # this template shows no tools
    "datasets[0].columns.messages": Case("losses", ["spare"], WIDE | {DATA: "chat.jsonl"}),
    "datasets[0].columns.text": Case("losses", ["spare"], WIDE | {DATA: "text.jsonl"}),
    "datasets[0].columns.chosen": Case("losses", ["spare"], SIMPO),
    "datasets[0].columns.rejected": Case("losses", ["spare"], SIMPO),
    "datasets[0].default_caption": Case("losses", ["be brief"]),
    "datasets[0].caption_dropout_rate": Case("losses", [0.5, 1], SYSTEM),
    "datasets[0].mask_min_value": Case("losses", [0.5, 1]),
    "datasets[0].is_reg": Case("losses", [True], {"datasets[1].folder_path": "other.jsonl"}),
    "datasets[0].network_weight": Case("losses", [0, 0.5]),
    "network.linear": Case("adapter", [2]),
    "network.linear_alpha": Case("losses", [0, 4]),
    "network.use_rslora": Case("losses", [True]),
    "network.dropout": Case("losses", [0.5]),
    "network.layers": Case("adapter", [[0]]),
    "network.modules": Case("adapter", ["q_proj"]),
    "network.pretrained_lora_path": Case("losses", ["start"]),
    "objective.type": Case("losses", ["simpo"], PAIRS),
    "objective.beta": Case("losses", [5], SIMPO),
    "objective.margin": Case("losses", [0], SIMPO),
    "objective.sft_weight": Case("losses", [1], SIMPO),
    "objective.temperature": Case("losses", [2], TAUGHT),
    "objective.teacher.name_or_path": Case("losses", ["teacher"], {"train.steps": 1}),
    **quantization_cases("objective.teacher", TAUGHT),
    "objective.code": Case("losses", [next(iter(STARTERS.values()))], {"train.steps": 1}),
    "train.steps": Case("losses", [0, 1], {"train.epochs": 0.5}),
    "train.epochs": Case("losses", [0, 1], {DATA: "chat.jsonl", "train.steps": None}),
    "train.batch_size": Case("losses", [2]),
    "train.gradient_accumulation": Case("losses", [2]),
    "train.replay_ratio": Case("losses", [0, 2], REPLAY),
    "train.lr": Case("losses", [0, 0.01]),
    "train.lr_scheduler": Case("losses", ["constant", "cosine"]),
    "train.warmup_steps": Case("losses", [2]),
    "train.optimizer_params.weight_decay": Case("losses", [1]),
    "train.optimizer_params.betas": Case("losses", [[0, 0.999], [0.9, 0]]),
    "train.optimizer_params.eps": Case("losses", [0.1]),
    "train.max_grad_norm": Case("adapter", [0, 1e-8]),
    "train.ema_config.use_ema": Case("adapter", [True]),
    "train.ema_config.ema_decay": Case("adapter", [0], {"train.ema_config.use_ema": True}),
    "train.max_length": Case("losses", [24]),
    "train.validation_fraction": Case("validations", [0.3]),
    "train.validate_every": Case("validations", [0, 1], HELD_OUT),
    "train.early_stopping_patience": Case("losses", [1], WATCHED | {"train.lr": 0}),
    "train.early_stopping_min_delta": Case(
        "losses", [100], WATCHED | {"train.early_stopping_patience": 2}
    ),
    "train.shuffle": Case("losses", [False]),
    "train.seed": Case("losses", [1]),
    "train.dtype": Case("refusal", ["f16"]),  # no native device has matrix units
    "train.gradient_checkpointing": Case("memory", [True]),
    "train.memory_limit_gib": Case("refusal", [1e-4]),
    "save.dtype": Case("adapter", ["f16", "bf16"], {"train.steps": 0}),
    "save.save_every": Case("checkpoints", [1], EVERY_STEP),
    "save.max_step_saves_to_keep": Case("checkpoints", [0, 2], EVERY_STEP),
    "save.push_to_hub": Case("uploads", [True], PUSHED),
    "save.hf_repo_id": Case("uploads", ["someone/first", "someone/second"], PUSHED),
    "save.hf_private": Case("uploads", [False], PUSHED),
    "sample.prompts": Case("samples", [UNTRAINED["sample.prompts"]], UNTRAINED),
    "sample.held_out_prompts": Case("samples", [1], UNTRAINED | HELD_OUT),
    "sample.sample_every": Case("samples", [0, 2], UNTRAINED | {"train.steps": 3}),
    "sample.sample_steps": Case("samples", [4], UNTRAINED),
    "sample.sampler": Case("samples", ["random"], UNTRAINED),
    "sample.seed": Case("samples", [1], DRAWN),
    "sample.walk_seed": Case("samples", [True], DRAWN),
    "sample.neg": Case("samples", ["the answer"], DRAWN | {"sample.guidance_scale": 9}),
    "sample.guidance_scale": Case("samples", [0, 9], DRAWN),
}
# No run can be made without these, so their cases list two values instead.
NEEDED = {"model.name_or_path", DATA, "save.hf_repo_id"}


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("options")
    shape = {"hidden_size": 32, "intermediate_size": 64, "head_dim": 16}
    for seed, name in enumerate(["model", "teacher"]):
        save_tiny_chat_model(folder / name, seed=seed, **shape)
    config = read_config(json.loads((folder / "model/config.json").read_text()))
    write_files(folder / "start", write_peft(random_lora(config), base_model=""))
    return write_files(folder, {name: jsonl(rows) for name, rows in FILES.items()})


@pytest.fixture(scope="module")
def outcome(workplace, native):
    """Each job runs once, and all on one device, whose kernels are compiled once."""
    outcomes, open_device = {}, _models.native_device

    @asynccontextmanager
    async def shared_device(*, name):
        yield native.device

    def run(settings, hub):
        key = json.dumps(settings, sort_keys=True)
        if key not in outcomes:
            with pytest.MonkeyPatch.context() as patch, chdir(workplace):
                device = open_device if "device" in settings else shared_device
                patch.setattr(_models, "native_device", device)
                outcomes[key] = train(settings, hub, name=f"run-{len(outcomes)}")
        return outcomes[key]

    return run


def train(settings, hub, *, name):
    process = {"training_folder": settings.get("training_folder", "output")}
    Path("job.json").write_text(json.dumps({"config": {"name": name, "process": [process]}}))
    texts = {key: x if isinstance(x, str) else json.dumps(x) for key, x in settings.items()}
    if hub:
        hub.uploads.clear()
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        flags = [f"--set={key}={text}" for key, text in texts.items()]
        if main(["train", "job.json", "--allow-code", *flags]):
            return {"refusal": err.getvalue().rpartition("tunetab: ")[2]}
    folder = Path(out.getvalue().strip()).parent

    def lines(name):
        text = (folder / name).read_text() if (folder / name).exists() else ""
        return [json.loads(line) for line in text.splitlines()]

    return {
        "refusal": None,
        "folder": folder.parent,
        "losses": [line["loss"] for line in lines("metrics.jsonl")],
        "validations": lines("validation.jsonl"),
        "samples": lines("samples.jsonl"),
        "adapter": (folder / "adapter/adapter_model.safetensors").read_bytes(),
        "checkpoints": sorted(os.listdir(folder / "checkpoints")),  # noqa: PTH208
        "memory": err.getvalue().partition(" of GPU memory")[0].rpartition(" in ")[2],
        "uploads": hub and {repo: each["private"] for repo, each in hub.uploads.items()},
    }


@pytest.mark.parametrize("key", CASES)
def test_a_setting_has_its_effect(outcome, request, key):
    effect, values, given = CASES[key]
    hub = request.getfixturevalue("hub_account") if effect == "uploads" else None
    others = {name: value for name, value in (BASE | given).items() if name != key}
    jobs = [others | {key: value} for value in values] + ([] if key in NEEDED else [others])
    outcomes = [outcome(job, hub) for job in jobs]
    refusals = [each["refusal"] for each in outcomes]
    assert refusals[-1] is None
    assert effect == "refusal" or not any(refusals)
    for first, second in combinations(outcomes, 2):
        assert first[effect] != second[effect]


def takes_zero(setting):
    types = getattr(setting.type, "types", [setting.type])
    if not any(isinstance(each, inspect.IntType | inspect.FloatType) for each in types):
        return False
    try:
        with_settings(Process(), {setting.key: 0})
    except TunetabError:
        return False
    return True


def test_every_setting_has_a_case_and_tries_zero_if_it_takes_it():
    choices = [each for each in describe(Process) if len(getattr(each.type, "values", "ab")) > 1]
    assert {each.key for each in choices} == set(CASES)
    # Left out, sft_weight is 0 as well.
    zeros = [x.key for x in choices if takes_zero(x) and x.default != 0 and "sft_w" not in x.key]
    assert "train.lr" in zeros
    assert [key for key in zeros if 0 not in CASES[key].values] == []
