from functools import cache

import pytest
import torch

from gguf_files import convert
from tiny_models import save_tiny_model
from tiny_tokenizer import save_tiny_tokenizer
from tunetab_server.store import ModelStore

# Widths that 32 divides, and the scale of attention that llama.cpp assumes for Gemma.
_SETTINGS = {"hidden_size": 64, "intermediate_size": 96}
_OWN = {"qwen3.5": {"linear_value_head_dim": 48}, "gemma3": {"query_pre_attn_scalar": 24}}


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """`checkpoint(family, **settings)` is a folder with f32 weights, made once."""

    @cache
    def make(family, **settings):
        settings = _SETTINGS | _OWN.get(family, {}) | settings
        folder = tmp_path_factory.mktemp("checkpoint")
        return save_tiny_tokenizer(save_tiny_model(folder, family, dtype=torch.float32, **settings))

    return make


@pytest.fixture
def draft(checkpoint):
    return convert(checkpoint("llama"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@pytest.fixture
def store(tmp_path):
    return ModelStore(tmp_path / "home")
