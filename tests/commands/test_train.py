import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tiny_runs import ROWS, jsonl, reference_loss, reference_model
from tunetab.text.dataset import Example
from tunetab_server.commands._run_folder import RunFolder

QUICK = ["train.lr=1e-2", "train.batch_size=2", "train.lr_scheduler=constant"]
WEIGHTS = "adapter/adapter_model.safetensors"


@pytest.fixture
def train(tunetab, chat_model):
    def run(*flags, out="run", settings=()):
        data = [] if "--data" in flags else ["--data", "data.jsonl"]
        arguments = ["train", "--model", chat_model, *data, "--out", out]
        return tunetab(*arguments, *[f"--set={each}" for each in [*QUICK, *settings]], *flags)

    return run


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def course(folder):
    return [
        (line["step"], line["loss"], line["gradient_norm"], line["lr"])
        for line in read_lines(Path(folder, "metrics.jsonl"))
    ], Path(folder, WEIGHTS).read_bytes()


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def test_train_writes_metrics_and_an_adapter_that_can_be_trained_on(train, tunetab, chat_model):
    result = train(settings=["train.steps=3", "network.linear=4", "network.linear_alpha=12"])
    assert (result.status, result.out) == (0, f"{Path('run/adapter')}\n")
    assert "7 examples for 3 steps" in result.err
    metrics = read_lines("run/metrics.jsonl")
    assert [(line["step"], line["lr"]) for line in metrics] == [(1, 0.01), (2, 0.01), (3, 0.01)]
    assert all(line["tokens_per_second"] > 0 and line["gradient_norm"] > 0 for line in metrics)

    more = ["network.pretrained_lora_path=run/adapter", "train.steps=1", "train.batch_size=7"]
    assert train(out="more", settings=more).status == 0
    listed = tunetab("data", "data.jsonl", "--model", chat_model, "--json").out.splitlines()
    examples = [Example(**json.loads(line)) for line in listed]
    expected = reference_loss(reference_model(chat_model, "run/adapter"), examples).item()
    assert read_lines("more/metrics.jsonl")[0]["loss"] == pytest.approx(expected, rel=1e-4)
    config = json.loads(Path("more/adapter/adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"]) == (4, 12)

    shutil.rmtree("run")  # the second run has its own checkpoint by now
    assert tunetab("backup", "more").status == 0
    assert "--out more --resume" in tunetab("train", "more", "--resume").err
    assert tunetab("train", "--out", "more", "--resume", "--objective", "sft").status == 0


@pytest.mark.usefixtures("without_gpu")
def test_each_data_flag_is_a_dataset(tunetab, chat_model):
    data = ["--data", "data.jsonl", "--data", "other.jsonl", "--set", "datasets[1].is_reg=true"]
    Path("other.jsonl").write_bytes(jsonl(ROWS[:2]))
    assert tunetab("queue", "add", "--model", chat_model, "--out", "run", *data).status == 0
    datasets = RunFolder(Path("run")).read_job().process.datasets
    found = [(Path(each.folder_path).name, each.is_reg) for each in datasets]
    assert found == [("data.jsonl", False), ("other.jsonl", True)]


def test_flags_go_over_a_job_file_and_the_run_resumes_from_anywhere(
    tunetab, chat_model, monkeypatch
):
    process = {
        "training_folder": "runs",
        "model": {"name_or_path": str(chat_model)},
        "datasets": [{"folder_path": "data.jsonl"}],
        "train": {"steps": 9, "lr_scheduler": "constant", "lr": 0.02, "validation_fraction": 0.3},
    }
    Path("job.yaml").write_text(yaml.dump({"config": {"name": "first", "process": [process]}}))
    assert (
        "Validation loss at step 1" in tunetab("train", "job.yaml", settings=["train.steps=1"]).err
    )
    monkeypatch.chdir("runs")
    assert tunetab("train", "--out", "first", "--resume", settings=["train.steps=2"]).status == 0
    assert [line["lr"] for line in read_lines("first/metrics.jsonl")] == [0.02, 0.02]
    assert [line["step"] for line in read_lines("first/validation.jsonl")] == [0, 1, 2]


def test_a_folder_with_mapped_columns_trains_and_resumes_with_its_run_inside(train, tunetab):
    Path("all").mkdir()
    Path("all/a.csv").write_text("Frage;Antwort\nhello;there\n")
    Path("all/b.txt").write_text("the cat sat on the mat")
    mapping = ["datasets[0].columns.prompt=Frage", "datasets[0].columns.completion=Antwort"]
    first = train("--data", "all", out="all/run", settings=[*mapping, "train.steps=1"])
    assert "Training on 2 examples" in first.err
    assert tunetab("train", "--out", "all/run", "--resume", settings=["train.steps=2"]).status == 0
    assert [line["step"] for line in read_lines("all/run/metrics.jsonl")] == [1, 2]


def test_resume_after_a_crash_gives_the_files_of_the_unbroken_run(train):
    settings = ["train.steps=6", "save.save_every=2", "save.max_step_saves_to_keep=2"]
    train(settings=settings)
    unbroken = course("run")
    earlier, newest = sorted(Path("run/checkpoints").iterdir())
    assert (earlier.name, newest.name) == ("step-000004.safetensors", "step-000006.safetensors")
    newest.write_bytes(newest.read_bytes()[:1000])
    Path("run/metrics.jsonl").write_bytes(Path("run/metrics.jsonl").read_bytes()[:-20])
    Path("run", WEIGHTS).unlink()

    result = train("--resume", settings=settings)
    assert "step 6 cannot be used" in result.err
    assert (result.status, course("run")) == (0, unbroken)


def test_ctrl_c_keeps_a_checkpoint_from_which_the_run_goes_on_exactly(train, chat_model):
    command = [sys.executable, "-m", "tunetab_server", "train", "--model", chat_model]
    command += ["--data", "data.jsonl", "--out", "run"]
    command += [f"--set={setting}" for setting in [*QUICK, "train.steps=1000000"]]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("Training: step") for line in process.stderr)
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    made = len(read_lines("run/metrics.jsonl"))
    assert process.returncode == 130
    assert f"Stopped after step {made} of" in errors
    assert "Traceback" not in errors

    longer = [f"train.steps={made + 2}"]
    assert f"resuming after step {made}" in train("--resume", settings=longer).err
    train(out="unbroken", settings=longer)
    assert course("run") == course("unbroken")


def test_ctrl_c_saves_though_it_also_ended_the_reader_of_the_log(tunetab, chat_model):
    command = [sys.executable, "-m", "tunetab_server", "train", "--model", chat_model]
    command += ["--data", "data.jsonl", "--out", "run", "--set=train.steps=1000000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("Training: step") for line in process.stderr)
            process.stderr.close()
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=120) == 130
        finally:
            process.kill()
    made = len(read_lines("run/metrics.jsonl"))
    assert Path(f"run/checkpoints/step-{made:06}.safetensors").exists()
    assert Path("run", WEIGHTS).exists()


@pytest.mark.parametrize("moment", [("gpu", "12"), ("submit", "40")])
def test_a_lost_gpu_keeps_no_step_and_the_run_goes_on(train, chat_model, checkout, moment):
    settings = ["train.steps=8", "save.save_every=2"]
    command = [sys.executable, checkout / "tests/killed_command.py", *moment, "train"]
    command += ["--model", chat_model, "--data", "data.jsonl", "--out", "run"]
    command += [f"--set={setting}" for setting in [*QUICK, *settings]]
    ended = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
    assert (ended.returncode, "Traceback" in ended.stderr) == (1, False), ended.stderr
    assert ("wgpuQueueSubmit" in ended.stderr) == ("submit" in moment)
    assert ended.stderr.endswith("from the last checkpoint: tunetab train --out run --resume\n")
    assert all(line["loss"] > 0 for line in read_lines("run/metrics.jsonl"))

    assert "resuming after step 2" in train("--resume", settings=settings).err
    train(out="unbroken", settings=settings)
    assert course("run") == course("unbroken")


def test_an_existing_run_is_never_overwritten(train, request):
    train(settings=["train.steps=1"])
    before = snapshot("run")
    request.getfixturevalue("without_gpu")
    assert "Add --resume" in train(settings=["train.steps=1"]).err
    assert "train.lr was 0.01" in train("--resume", settings=["train.lr=1"]).err
    with RunFolder(Path("run")).locked():
        assert "Another tunetab train" in train("--resume").err
    Path("data.jsonl").write_bytes(jsonl(ROWS[1:]))
    assert "the dataset has changed" in train("--resume").err
    assert snapshot("run") == before

    Path("run/checkpoints/step-000001.safetensors").unlink()
    for flags in ([], ["--resume"]):
        result = train(*flags)
        assert (result.status, "already exists" in result.err) == (1, True)


def test_a_full_disk_at_a_checkpoint_still_gives_the_adapter(train, monkeypatch):
    fsync = os.fsync

    def fill_up(descriptor):
        if Path("run/checkpoints/.draft").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fill_up)
    result = train(settings=["train.steps=1"])
    assert "could not be saved" in result.err
    assert (result.status, list(Path("run/checkpoints").iterdir())) == (0, [])
    assert Path("run", WEIGHTS).exists()


def test_a_diverged_run_fails_and_writes_no_adapter(train):
    result = train(settings=["train.lr=1e30"])
    assert (result.status, result.out) == (1, "")
    assert "not finite" in result.err
    assert not Path("run/adapter").exists()


@pytest.mark.usefixtures("without_gpu")
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "train.step=1"], "Did you mean train.steps?"),
        (["--set", "train.lr"], "KEY=VALUE"),
        (["--set", "train.lr=fast"], "train.lr cannot be 'fast'"),
        (["--set", "network.modules=query"], "no module 'query'"),
        (["--set", "network.layers=2"], "no layer 2"),
        (["--set", "network.pretrained_lora_path=nowhere"], "nowhere does not exist"),
        (["--set", "network.pretrained_lora_path=."], "no adapter_config.json"),
        (["--set", "train.max_length=4"], "no row that can be trained on"),
        (["--data", "absent.jsonl"], "absent.jsonl cannot be read"),
        (["--data", "~absent.jsonl"], "~absent.jsonl cannot be read"),
        (["--set", "network.linear=1e15"], "rank must be from 1 to"),
        (["--model", "few-ids"], "outside a vocabulary of 100"),
        (["--set", "datasets[0].columns.prompt=ask"], "no such column"),
        (["--data", "long.jsonl"], "Set train.max_length to 512"),
        (["--out", "data.jsonl"], "is a file"),
        (["--out", "data.jsonl/run"], "cannot be written"),
        (["absent.yaml"], "absent.yaml cannot be read"),
        (["data.jsonl"], "Name data with --data"),
        (["--objective", "kto"], "or one of sft, dpo"),
    ],
)
def test_a_bad_job_is_refused_before_the_model_loads(train, chat_model, flags, message):
    config = shutil.copytree(chat_model, Path("few-ids")) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"vocab_size": 100}))
    Path("long.jsonl").write_bytes(jsonl([{"prompt": "z" * 600, "completion": "yes"}]))
    result = train(*flags)
    assert (result.status, result.out) == (1, "")
    assert message in result.err
    assert not Path("run").exists()


def test_an_upload_is_checked_first_and_can_be_tried_again(train, hub_account, monkeypatch):
    settings = ["train.steps=1", "save.push_to_hub=true", "save.hf_repo_id=someone/tiny"]
    hub_account.uploads["someone/tiny"] = {"private": False, "files": {}}
    assert "is public" in train(settings=settings).err
    assert not Path("run").exists()

    hub_account.uploads.clear()
    with monkeypatch.context() as patch:
        patch.setattr(hub_account, "refuses_commits", True)
        assert "again: tunetab train --out run --resume" in train(settings=settings).err
    assert train("--resume", settings=settings).status == 0
    uploaded = hub_account.uploads["someone/tiny"]
    assert uploaded["files"]["adapter_model.safetensors"] == Path("run", WEIGHTS).read_bytes()
    assert uploaded["private"]
