import httpx2
import pytest

from checkpoints import save_checkpoint
from tunetab_server.app import create_app
from tunetab_server.importing.locate import locate
from tunetab_server.listening import Server
from tunetab_server.store import ModelStore


@pytest.fixture
def store(tmp_path):
    """Empty, with shards so small that most tensors span several."""
    return ModelStore(tmp_path / "home", shard_bytes=4096)


@pytest.fixture
def folder(tmp_path):
    return save_checkpoint(tmp_path / "tiny")


@pytest.fixture
def client(store, folder):
    server = Server(create_app(store, offered=[locate(folder)]), port=0)
    with (
        server.in_background() as url,
        httpx2.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):
        yield client
