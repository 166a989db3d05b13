import json
import random
import signal
import subprocess
import sys

from tiny_runs import ROWS, jsonl, save_tiny_chat_model
from tunetab_server.cli import main

# For each kind of moment, the range of its count: about three steps with their saves.
MOMENTS = {"write": (3, 7), "call": (1, 30_000), "rename": (1, 12)}
SETTINGS = [
    "train.batch_size=2",
    "train.lr=0.01",
    "train.warmup_steps=3",
    "train.validation_fraction=0.2",
    "train.ema_config.use_ema=true",
    "network.dropout=0.1",
    "save.save_every=1",
]


def outcome(folder):
    logs = {
        name: [json.loads(line) | {"tokens_per_second": 0} for line in (folder / name).open()]
        for name in ("metrics.jsonl", "validation.jsonl")
    }
    return logs, (folder / "adapter/adapter_model.safetensors").read_bytes()


def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(checkout, tmp_path, at_full_length):
    kills = 50 if at_full_length else 3
    (tmp_path / "rows.jsonl").write_bytes(jsonl(ROWS))
    train = ["train", f"--model={save_tiny_chat_model(tmp_path / 'model')}"]
    train += [f"--data={tmp_path / 'rows.jsonl'}", f"--set=train.steps={5 * kills}"]
    train += [f"--set={setting}" for setting in SETTINGS]
    assert main([*train, f"--out={tmp_path / 'unbroken'}"]) == 0

    draw, resume = random.Random(0), [*train, f"--out={tmp_path / 'run'}", "--resume"]
    reached = []
    for index in range(kills):
        moment = list(MOMENTS)[index % len(MOMENTS)]
        killer = [checkout / "tests/killed_command.py", moment, str(draw.randint(*MOMENTS[moment]))]
        ended = subprocess.run([sys.executable, *killer, *resume], capture_output=True, check=False)
        assert ended.returncode == -signal.SIGKILL, ended.stderr.decode()
        assert b"cannot be used" not in ended.stderr  # no kill left a damaged checkpoint
        saved = (file.stem.removeprefix("step-") for file in tmp_path.glob("run/*/step-*"))
        reached.append(max(map(int, saved), default=0))
    print("saved after each kill:", reached)
    assert reached == sorted(reached)
    assert reached[-1] > 0

    assert main(resume) == 0
    assert outcome(tmp_path / "run") == outcome(tmp_path / "unbroken")
