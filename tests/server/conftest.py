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


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A local stand-in for the Hugging Face Hub, with an empty download cache."""
    from huggingface_hub import HfApi, constants, hf_hub_url

    from mock_hub import MockHub

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr("tunetab_server.importing.hub.RETRY_PAUSES_SECONDS", (0, 0))
    with MockHub() as hub:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        # If the library stops reading these settings, no test may reach the real Hub.
        assert HfApi().endpoint == hub.url
        assert hf_hub_url("someone/tiny", "config.json").startswith(hub.url)
        yield hub
