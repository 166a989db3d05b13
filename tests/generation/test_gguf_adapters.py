"""LoRA GGUF files, written with the `gguf` package and llama.cpp's orders of rows."""

import json

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from gguf_files import lora_draft
from tiny_runs import random_lora
from tunetab.errors import TunetabError
from tunetab.generation.adapters import read_gguf_adapter


def drafted(load_tiny, family):
    tiny = load_tiny(family)
    weights = random_lora(tiny.model.config, rank=32, alpha=12)
    published = json.loads((tiny.folder / "config.json").read_text())
    return tiny.model.config, weights, lora_draft(weights, published)


@pytest.mark.parametrize("family", ["llama", "qwen3", "qwen3.5", "gemma3"])
def test_the_weights_come_back_in_pefts_order(load_tiny, tmp_path, family):
    config, weights, draft = drafted(load_tiny, family)
    read = read_gguf_adapter(draft.write(tmp_path / "a.gguf").read_bytes(), config)
    assert (read.rank, read.scale, read.pairs.keys()) == (32, 12 / 32, weights.pairs.keys())
    for path, pair in weights.pairs.items():
        for ours, theirs in zip(read.pairs[path], pair, strict=True):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("kind", [Type.F16, Type.BF16, Type.Q8_0])
def test_packed_types_and_an_alpha_of_zero(load_tiny, tmp_path, kind):
    config, weights, draft = drafted(load_tiny, "llama")
    packed = gguf.quantize(weights.pairs["model.layers.1.mlp.up_proj"][1], kind)
    draft.tensors["blk.1.ffn_up.weight.lora_b"] = kind, packed
    draft.metadata["adapter.lora.alpha"] = 0.0
    read = read_gguf_adapter(draft.write(tmp_path / "a.gguf").read_bytes(), config)
    expected = gguf.dequantize(packed, kind)
    np.testing.assert_array_equal(read.pairs["model.layers.1.mlp.up_proj"][1], expected)
    assert read.scale == 1


def floats(*shape, value=0.0):
    return Type.F32, np.full(shape, value, np.float32)


@pytest.mark.parametrize(
    ("metadata", "tensors", "message"),
    [
        ({"general.type": "model"}, {}, "not a LoRA adapter"),
        ({"general.architecture": "qwen2"}, {}, "for the architecture 'qwen2'"),
        ({"adapter.alora.invocation_tokens": [1]}, {}, "aLoRA"),
        ({}, {"token_embd.weight.lora_a": floats(4, 4)}, "holds 'token_embd.weight.lora_a'"),
        ({}, {"blk.0.attn_q.weight.lora_b": None}, "lacks the matrix blk.0.attn_q.weight.lora_b"),
        ({}, {"blk.0.attn_q.weight.lora_b": floats(48, 32)}, "for another model"),
        ({}, {"blk.1.ffn_up.weight.lora_a": floats(8, 40)}, "has rank 32, but"),
        ({}, {"blk.1.ffn_up.weight.lora_a": floats(32, 40, value=np.nan)}, "NaN"),
    ],
)
def test_what_cannot_be_applied_is_refused(load_tiny, tmp_path, metadata, tensors, message):
    config, _, draft = drafted(load_tiny, "llama")
    draft.metadata |= metadata
    draft.tensors = {key: value for key, value in (draft.tensors | tensors).items() if value}
    data = draft.write(tmp_path / "a.gguf").read_bytes()
    with pytest.raises(TunetabError, match=message):
        read_gguf_adapter(data, config)
