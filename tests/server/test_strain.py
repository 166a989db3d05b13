"""The real command under many clients, and under signals while it imports."""

import hashlib
import json
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest
from starlette.testclient import TestClient

from checkpoints import CONFIG, expected_bytes, random_weights, save_checkpoint, stored_bytes
from tunetab_server.app import create_app
from tunetab_server.store import ModelStore

CLIENTS = 20
MIB = 1 << 20


@contextmanager
def tunetab(*arguments):
    command = [sys.executable, "-m", "tunetab_server", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) << 10


def test_many_clients_get_the_right_bytes_from_a_server_that_holds_no_shard(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNETAB_HOME", str(tmp_path / "home"))
    folder = save_checkpoint(tmp_path / "model", config=CONFIG | {"vocab_size": 600_000})
    shards = ModelStore().open(folder).manifest.shards
    assert shards[0].size == 32 * MIB
    all_answered = threading.Barrier(CLIENTS, timeout=60)

    def fetch(blob):
        digest = hashlib.sha256()
        with client.stream("GET", f"blobs/{blob.sha256}") as response:
            all_answered.wait()  # nobody reads until every response is under way
            for chunk in response.iter_raw():
                digest.update(chunk)
        return digest.hexdigest()

    with tunetab("--port=0", "--no-open") as server, ThreadPoolExecutor(CLIENTS) as pool:
        url = server.stdout.readline().split()[-1]
        with httpx2.Client(base_url=url, trust_env=False, timeout=60) as client:
            client.get("api/models")
            before = peak_memory(server)
            for blob in shards:
                assert list(pool.map(fetch, [blob] * CLIENTS)) == [blob.sha256] * CLIENTS
        growth = peak_memory(server) - before
    print(f"peak {before / MIB:.0f} MiB before, {growth / MIB:.0f} MiB more under load")
    assert growth < CLIENTS * 2 * MIB


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill"])
def test_a_signal_in_the_middle_of_a_download_leaves_no_half_model(
    store, hub, folder, monkeypatch, tmp_path, ending
):
    hub.repos["someone/tiny"] = folder
    downloading, ended = threading.Event(), threading.Event()

    def stall(body):
        if any(store.home.glob("staging/*/shard-0")):
            downloading.set()
            ended.wait(60)
        return body[: len(body) // 2]

    hub.weights_filter = stall
    variables = {"TUNETAB_HOME": store.home, "HF_HOME": tmp_path / "hf", "HF_ENDPOINT": hub.url}
    variables |= {"HF_HUB_OFFLINE": 0, "HF_HUB_DISABLE_IMPLICIT_TOKEN": 1, "NO_PROXY": "*"}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    with tunetab("--port=0", "--no-open", "--name=localhost", "--model=someone/tiny") as command:
        assert downloading.wait(60)
        command.send_signal(ending)
        _, said = command.communicate(timeout=60)
    ended.set()
    if ending == signal.SIGINT:
        assert (command.returncode, said.splitlines()[-1]) == (130, "tunetab: interrupted")
        assert not any((store.home / "staging").iterdir())
    assert store.models() == []

    hub.weights_filter = bytes
    assert stored_bytes(store.open("someone/tiny")) == expected_bytes(random_weights())
    assert not any((store.home / "staging").iterdir())


def test_two_pages_that_import_one_model_get_one_download(store, hub, folder):
    hub.repos["someone/tiny"] = folder
    client = TestClient(create_app(store), base_url="http://127.0.0.1")

    def ask(_):
        answer = client.post("api/imports", json={"name": "someone/tiny"})
        return json.loads(answer.text.splitlines()[-1])["manifest_url"]

    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(ask, range(2)))) == 1
    assert hub.downloads.count(("config.json", 0)) == 1
    (model,) = store.models()
    assert stored_bytes(model) == expected_bytes(random_weights())


def test_a_models_own_code_and_pickles_are_not_even_fetched(store, hub, tmp_path):
    config = CONFIG | {"auto_map": {"AutoModelForCausalLM": "modeling.Model"}}
    folder = hub.repos["someone/tiny"] = save_checkpoint(tmp_path / "tiny", config=config)
    for name in ("modeling.py", "pytorch_model.bin", "training_args.bin"):
        (folder / name).write_text("raise SystemExit")
    assert stored_bytes(store.open("someone/tiny")) == expected_bytes(random_weights())
    fetched = {name for name, _ in hub.downloads}
    assert fetched == {"config.json", "tokenizer.json", "model.safetensors"}
