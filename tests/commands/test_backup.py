import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tiny_runs import ROWS, jsonl, random_lora, write_files
from tunetab.formats.peft import write_peft
from tunetab.models.config import read_config
from tunetab_server.cli import main
from tunetab_server.commands._run_folder import RunFolder

WEIGHTS = "adapter/adapter_model.safetensors"


@pytest.fixture(scope="module")
def backed_up(tmp_path_factory, chat_model):
    """The weights of a run of four steps, and its backup as of the second. Its inputs are gone."""
    root = tmp_path_factory.mktemp("backed-up")
    inputs = write_files(root / "inputs", {"rows.jsonl": jsonl(ROWS[5:])})
    write_files(inputs / "data", {"a.jsonl": jsonl(ROWS[:3])})
    write_files(inputs / "data/more", {"b.jsonl": jsonl(ROWS[3:5])})
    config = read_config(json.loads((chat_model / "config.json").read_text()))
    write_files(inputs / "start", write_peft(random_lora(config), base_model="tiny"))
    settings = [
        "train.steps=4",
        "save.save_every=2",
        "train.batch_size=2",
        "train.memory_limit_gib=1",
    ]
    settings += [f"network.pretrained_lora_path={inputs / 'start'}", "save.hf_repo_id=someone/else"]
    settings += [f"datasets[0].validation_path={inputs / 'rows.jsonl'}"]
    arguments = ["--model", chat_model, "--data", inputs / "data", "--out", root / "run"]
    assert main(["train", *map(str, arguments), *(f"--set={each}" for each in settings)]) == 0
    RunFolder(root / "run").checkpoints.file(4).unlink()
    assert main(["backup", str(root / "run"), "--out", str(root / "run.tunetab")]) == 0
    shutil.rmtree(inputs)
    return load_file(root / "run" / WEIGHTS), root / "run.tunetab"


def repacked(backup, changes, compression=zipfile.ZIP_STORED):
    """`changes` give a part's new bytes from its old ones."""
    with zipfile.ZipFile(backup) as old, zipfile.ZipFile("changed", "w", compression) as new:
        parts = {name: old.read(name) for name in old.namelist()}
        for name, data in (
            parts | {x: change(parts.get(x)) for x, change in changes.items()}
        ).items():
            new.writestr(name, data)
    return "changed"


def test_a_restored_run_ends_as_the_unbroken_one(tunetab, backed_up):
    unbroken, backup = backed_up
    assert b"inputs/start" not in backup.read_bytes()
    restored = tunetab("restore", backup, "--out", "there")
    assert "tunetab train --out there --resume" in restored.err
    assert len(Path("there/metrics.jsonl").read_text().splitlines()) == 2
    assert load_file(f"there/{WEIGHTS}").keys() == unbroken.keys()
    assert tunetab("train", "--out", "there", "--resume").status == 0
    np.testing.assert_equal(load_file(f"there/{WEIGHTS}"), unbroken)

    assert "there already exists" in tunetab("restore", backup, "--out", "there").err
    Path("there/inputs/rows.jsonl").write_bytes(jsonl(ROWS[6:]))
    again = tunetab("backup", "there")
    assert (again.out, "may not resume" in again.err) == ("there.tunetab\n", True)
    assert "there.tunetab already exists" in tunetab("backup", "there").err


def test_a_restored_run_keeps_nothing_of_another_machine_or_account(tunetab, backed_up):
    def pushing(job):
        assert b"push_to_hub: false" in job
        job = job.replace(b"push_to_hub: false", b"push_to_hub: true")
        return job.replace(b"hf_repo_id: null", b"hf_repo_id: a/b").replace(
            b"rows.jsonl", b"../../x.jsonl"
        )

    assert (
        tunetab(
            "restore", repacked(backed_up[1], {"inputs/job.yaml": pushing}), "--out", "there"
        ).status
        == 0
    )
    process = RunFolder(Path("there")).read_job().process
    assert (process.save.push_to_hub, process.save.hf_repo_id) == (False, None)
    assert process.train.memory_limit_gib is None
    assert process.datasets[0].validation_path == str(Path("there/inputs/x.jsonl").absolute())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda _: "data.jsonl", "is not a backup"),
        (lambda _: "absent", "There is no file"),
        (
            lambda x: repacked(x, {"tunetab-backup.json": lambda _: b'{"format_version": 2}'}),
            "Update Tunetab",
        ),
        (lambda x: repacked(x, {"inputs/data/0/../../../x.jsonl": lambda _: b""}), "unsafe name"),
        (
            lambda x: repacked(x, {"checkpoints/2.safetensors": lambda data: data[:-1]}),
            "There is no other",
        ),
        (
            lambda x: repacked(x, {"inputs/x": lambda _: bytes(20 << 20)}, zipfile.ZIP_DEFLATED),
            "far more",
        ),
        (lambda x: write_files(Path(), {"changed": x.read_bytes()[:-999]}) / "changed", "damaged"),
        (
            lambda x: (
                write_files(Path(), {"changed": x.read_bytes().replace(b"say z", b"say y")})
                / "changed"
            ),
            "CRC",
        ),
    ],
)
def test_a_bad_backup_is_refused_and_leaves_nothing(tunetab, backed_up, make, message):
    done = tunetab("restore", make(backed_up[1]), "--out", "there")
    assert done.status == 1
    assert message in done.err
    assert {path.name for path in Path().iterdir()} <= {"data.jsonl", "changed"}
