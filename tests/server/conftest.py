import pytest

from checkpoints import save_checkpoint
from tunetab_server.store import ModelStore


@pytest.fixture
def store(tmp_path):
    """Empty, with shards so small that most tensors span several."""
    return ModelStore(tmp_path / "home", shard_bytes=4096)


@pytest.fixture
def folder(tmp_path):
    return save_checkpoint(tmp_path / "tiny")
