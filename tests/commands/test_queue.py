import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tunetab.training.objectives.starters import STARTERS
from tunetab_server.commands._run_folder import RunFolder

CODE = f"objective.code={next(iter(STARTERS.values()))}"


@pytest.fixture
def add(tunetab, chat_model):
    def run(*flags, settings=()):
        arguments = ["queue", "add", "--model", chat_model, "--data", "data.jsonl", *flags]
        return tunetab(*arguments, settings=["train.steps=1", *settings])

    return run


def listed(tunetab):
    return [json.loads(line) for line in tunetab("queue", "list", "--json").out.splitlines()]


def test_a_killed_queue_goes_on_and_passes_a_failed_job(tunetab, add, monkeypatch):
    endless = ["train.steps=1000000", "train.lr_scheduler=constant", "save.save_every=1"]
    Path("gone.jsonl").write_bytes(Path("data.jsonl").read_bytes())
    added = [
        add("--out", "first", settings=endless),
        add("--data", "gone.jsonl"),
        add("--allow-code", settings=["network.pretrained_lora_path=first/adapter", CODE]),
    ]
    assert [each.out for each in added] == ["1\n", "2\n", "3\n"]
    Path("gone.jsonl").unlink()

    command = [sys.executable, "-m", "tunetab_server", "queue", "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("Training: step") for line in process.stderr)
            assert "Another tunetab queue run" in tunetab("queue", "run").err
            assert "is training" in tunetab("queue", "remove", 1).err
            while not listed(tunetab)[0]["saved_step"]:
                assert process.poll() is None
        finally:
            process.send_signal(signal.SIGKILL)
    first, *others = listed(tunetab)
    assert [job["state"] for job in [first, *others]] == ["interrupted", "waiting", "waiting"]

    job, steps = Path("first/tunetab-job.yaml"), first["saved_step"] + 1
    job.write_text(job.read_text().replace("1000000", str(steps)))
    monkeypatch.chdir("output")
    result = tunetab("queue", "run")
    assert f"resuming after step {steps - 1}" in result.err
    assert (result.status, "1 of 3 jobs failed: 2." in result.err) == (1, True)
    assert result.out.split() == [f"{first['out']}/adapter", str(Path("job-2/adapter").absolute())]
    assert [job["state"] for job in listed(tunetab)] == ["done", "failed", "done"]
    assert "gone.jsonl cannot be read" in tunetab("queue", "list").out

    assert tunetab("queue", "retry", 2).status == tunetab("queue", "remove", 1, 3).status == 0
    assert [(job["id"], job["state"]) for job in listed(tunetab)] == [(2, "waiting")]
    assert Path("job-2/adapter").exists()


@pytest.mark.usefixtures("without_gpu")
def test_a_job_is_checked_when_it_is_added(tunetab, add):
    add("--out", "taken")
    before = Path("taken/tunetab-job.yaml").read_bytes()
    for result, message in [
        (add("--out", "taken", settings=["train.lr=1"]), "already queued"),
        (add(settings=["network.layers=9"]), "no layer 9"),
        (add(settings=["network.pretrained_lora_path=other/adapter"]), "does not exist"),
        (add(settings=["save.push_to_hub=true"]), "needs save.hf_repo_id"),
        (add(settings=[CODE]), "--allow-code"),
        (tunetab("queue", "remove", 7), "no job 7"),
    ]:
        assert (result.status, message in result.err) == (1, True)
    assert (len(listed(tunetab)), Path("taken/tunetab-job.yaml").read_bytes()) == (1, before)
    assert not Path("output").exists()


def test_ctrl_c_in_a_last_step_ends_the_queue_and_nothing_builds_on_that_job(
    tunetab, add, monkeypatch
):
    add("--out", "first")
    add(settings=["network.pretrained_lora_path=first/adapter"])
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "append", lambda *_: signal.raise_signal(signal.SIGINT))
        assert tunetab("queue", "run").status == 130
    assert [(job["state"], job["saved_step"]) for job in listed(tunetab)] == [
        ("waiting", 1),
        ("waiting", 0),
    ]
    Path("first/tunetab-job.yaml").unlink()
    assert "adapter of job 1, which is not done" in tunetab("queue", "run").err
