from dataclasses import dataclass

import pytest

from tiny_runs import ROWS, jsonl, save_tiny_chat_model
from tunetab_server.cli import main


@dataclass
class Exit:
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    return save_tiny_chat_model(tmp_path_factory.mktemp("chat-model"), tie_word_embeddings=False)


@pytest.fixture
def tunetab(tmp_path, monkeypatch, capsys):
    """Runs a command in a fresh folder that holds data.jsonl, with an empty model store."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TUNETAB_HOME", str(tmp_path / "home"))
    (tmp_path / "data.jsonl").write_bytes(jsonl(ROWS))

    def run(*arguments, settings=()):
        capsys.readouterr()
        flags = [part for setting in settings for part in ("--set", setting)]
        status = main([*map(str, arguments), *flags])
        return Exit(status, *capsys.readouterr())

    return run


@pytest.fixture
def without_gpu(monkeypatch):
    """The device is opened before any weight is fetched, so this forbids both."""

    def refuse(**_):
        pytest.fail("the command opened the GPU")

    monkeypatch.setattr("tunetab.gpu.native.open_native_device", refuse)


@pytest.fixture
def shared_device(native, monkeypatch):
    """Keeps compiled kernels from one command to the next."""

    async def opened(**_):
        return native.device

    monkeypatch.setattr("tunetab.gpu.native.open_native_device", opened)
    monkeypatch.setattr(native.device, "close", lambda: None)
