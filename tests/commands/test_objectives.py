"""`tunetab train` with each objective: from a data file to the logs, against PyTorch + PEFT."""

import json
from pathlib import Path

import pytest

import objective_oracle as torch_losses
from objective_oracle import expected_update
from oracle import Oracle
from tiny_runs import ROWS, jsonl, save_tiny_chat_model
from tunetab.text.chat import ChatFormat
from tunetab.text.dataset import read_dataset
from tunetab.training.objectives.starters import STARTERS
from tunetab.training.packing import Pair, Sample

EXAMPLES = ROWS[:3]
PAIRS = [
    {"prompt": f"say {n}", "chosen": f"yes {n}", "rejected": "no " * n + "no"} for n in range(3)
]
FOCAL, HINGE = STARTERS.values()
TEACHER = ["--set=objective.teacher.name_or_path=teacher"]


@pytest.fixture
def train(tunetab, chat_model):
    def run(rows, *flags):
        Path("rows.jsonl").write_bytes(jsonl(rows))
        return tunetab("train", "--model", chat_model, "--data", "rows.jsonl", "--out=run", *flags)

    return run


def _units(rows, chat):
    for example in read_dataset(jsonl(rows), chat, max_length=64).examples:
        samples = [Sample.from_labels(x.input_ids, x.labels) for x in example.sequences]
        yield Pair(*samples) if example.rejected else samples[0]


def _first_line(path):
    return json.loads(Path(path).read_text().splitlines()[0])


@pytest.mark.usefixtures("shared_device")
@pytest.mark.parametrize(
    ("rows", "flags", "loss_of"),
    [
        (PAIRS, [], torch_losses.orpo),
        (PAIRS, ["--objective=simpo"], torch_losses.simpo),
        (PAIRS, ["--objective=DPO"], torch_losses.dpo),
        (EXAMPLES, TEACHER, torch_losses.distill),
        (EXAMPLES, ["--objective=focal.py"], torch_losses.focal),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_logs_hold_the_objectives_loss_and_metrics(
    train, chat_model, native, store, rows, flags, loss_of
):
    oracle = Oracle(chat_model)
    oracle.model.save_pretrained("start")
    frozen = save_tiny_chat_model(Path("teacher"), seed=1) if flags is TEACHER else chat_model
    Path("focal.py").write_text(FOCAL, encoding="utf-8-sig", newline="\r\n")
    held = [row | {"prompt": "and " + row["prompt"]} for row in rows]
    Path("held.jsonl").write_bytes(jsonl(held))
    settings = [
        "network.pretrained_lora_path=start",
        "datasets[0].validation_path=held.jsonl",
        "train.steps=1",
        "train.batch_size=2",
        "train.gradient_accumulation=2",
    ]

    result = train(rows, *flags, *(f"--set={setting}" for setting in settings))

    assert result.status == 0, result.err
    chat = native.run(lambda _: ChatFormat.load(store.open(str(chat_model))))
    for log, data in {"metrics": rows, "validation": held}.items():
        loss, metrics, _ = expected_update(oracle, frozen, loss_of, [list(_units(data, chat))])
        line = _first_line(f"run/{log}.jsonl")
        assert line["loss"] == pytest.approx(loss, rel=1e-4)
        assert line["metrics"] == pytest.approx(metrics, rel=1e-4)


@pytest.mark.usefixtures("without_gpu")
@pytest.mark.parametrize(
    ("flags", "message"),
    [([], "none of it was run"), (["--objective=dpo"], "objective.code is set")],
)
def test_the_code_of_a_job_file_does_not_run_unasked(train, flags, message):
    process = {"objective": {"code": f"open('ran', 'w').close()\n{HINGE}"}}
    Path("job.json").write_text(json.dumps({"config": {"process": [process]}}))
    result = train(PAIRS, "job.json", *flags)
    assert (result.status, Path("ran").exists()) == (1, False)
    assert message in result.err
