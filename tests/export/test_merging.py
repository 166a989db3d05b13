"""Merging keeps a small update, holds little, and is caught by the check when it goes wrong."""

import tracemalloc
from dataclasses import replace

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file

from checkpoints import CONFIG, save_checkpoint
from dequantized import dequantize as reference_dequantize
from dequantized import gguf_type, stored_tensors
from exports import FAMILIES, Tuned, check, write
from gguf_files import pack
from portable.exporting import export_and_check
from tiny_runs import random_lora
from tiny_tokenizer import save_tiny_tokenizer
from tunetab.errors import TunetabError
from tunetab.formats.manifest import BLOCKS
from tunetab.formats.quantization.dequantize import dequantize
from tunetab.formats.quantization.settings import Quantization
from tunetab.models.config import read_config
from tunetab_server.store import ModelStore

UP = "model.layers.0.mlp.up_proj"


@pytest.mark.parametrize("dtype", BLOCKS)
def test_every_weight_type_unpacks_as_in_the_gguf_package(dtype):
    values = np.random.default_rng(0).standard_normal((6, 512), np.float32)
    packed = pack(values, gguf_type(dtype)).tobytes()
    expected = reference_dequantize(packed, dtype, values.shape)
    np.testing.assert_array_equal(dequantize(packed, dtype), expected.ravel())


def wide_model(store, folder, **sizes):
    config = CONFIG | {"hidden_size": 256, "intermediate_size": 512} | sizes
    random = np.random.default_rng(0)
    weights = {
        name: (0.02 * random.standard_normal(shape, np.float32)).astype(np.float16)
        for name, shape in read_config(config).weight_shapes().items()
    }
    save_tiny_tokenizer(save_checkpoint(folder, weights, config=config))
    return Tuned(folder, store.open(folder), random_lora(read_config(config)))


@pytest.mark.parametrize(
    ("trained", "kind", "dtype"),
    [("q4_k", "merged", "f16"), ("q4_k", "gguf", "q8_0"), ("q8_0", "gguf", "q8_0")],
)
def test_an_update_far_below_the_bases_step_is_kept(native, store, tmp_path, trained, kind, dtype):
    model = wide_model(store, tmp_path / "base").with_adapter(alpha=0.009)
    base = store.open(model.folder, quantization=Quantization(quantize=trained))
    a, b = model.adapter.pairs[UP]
    update = model.adapter.scale * np.float64(b) @ a  # about 1/400 of a weight
    before = stored_tensors(base)[f"{UP}.weight"]

    def share_kept(weights):
        return np.vdot(weights - before, update) / np.vdot(update, update)

    native.run(write, model.export(kind, base=base, dtype=dtype), tmp_path / "out")
    if kind == "merged":
        written = load_file(tmp_path / "out/model.safetensors")[f"{UP}.weight"]
    else:
        tensors = gguf.GGUFReader(tmp_path / "out/model.gguf").tensors
        (stored,) = (x for x in tensors if x.name == "blk.0.ffn_up.weight")
        assert stored.tensor_type == gguf_type("q8_0")
        written = gguf.dequantize(stored.data, stored.tensor_type)
    assert share_kept(written) == pytest.approx(1, abs=0.05)
    if trained == "q8_0":
        nearest = gguf.quantize(np.float32(before + update), gguf_type("q8_0"))
        assert share_kept(gguf.dequantize(nearest, gguf_type("q8_0"))) < 0.5


@pytest.mark.parametrize("kind", ["merged", "gguf"])
def test_memory_does_not_grow_with_the_model(native, tmp_path, monkeypatch, kind):
    monkeypatch.setattr("tunetab.export.merging.BLOCK_VALUES", 1 << 14)
    store = ModelStore(tmp_path / "store", shard_bytes=1 << 18)
    model = wide_model(store, tmp_path / "base", intermediate_size=8192)
    tracemalloc.start()
    try:
        native.run(write, model.export(kind), tmp_path / "out")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < model.source.manifest.tensors[f"{UP}.weight"].size  # one matrix of fourteen


def test_a_value_beyond_f16_is_refused_by_name(native, tuned, tmp_path):
    with pytest.raises(TunetabError, match=r"q_proj.weight holds a value of size .* Use f32"):
        native.run(write, tuned("llama").with_adapter(alpha=1e9).export("merged"), tmp_path)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_check_finds_a_gguf_file_alike(native, tuned, tmp_path, family):
    export = tuned(family).export("gguf")
    found = native.run(check, export, native.run(write, export, tmp_path), tmp_path).comparison
    assert found.same_tokens == found.tokens > 1
    assert 0 < found.difference < 5e-3
    assert found.adapter_effect > 0.1


def test_both_hosts_write_and_check_a_zip(host, tuned):
    model = tuned("llama")
    cases = [
        ("peft", "f32"),
        ("gguf-lora", "f32"),
        ("peft", "bf16"),
        ("merged", "f16"),
        ("gguf", "q8_0"),
    ]
    checks = host.run(export_and_check, [model.export(kind, dtype=dtype) for kind, dtype in cases])
    assert all(each.passed for each in checks)
    assert all("every weight equal" in each.summary for each in checks[:2])
    narrow, merged, packed = (each.comparison.difference for each in checks[2:])
    assert 0 < narrow < 0.02
    assert 0 < merged < 5e-3 < packed < 0.1


@pytest.mark.parametrize(
    ("kind", "name", "damage", "message"),
    [
        ("merged", "model.safetensors", lambda x: x[:20000] + x[20000:][::-1], "logits differ"),
        ("merged", "config.json", lambda x: x.replace(b"10000.0", b"10.0"), "logits differ"),
        ("merged", "chat_template.jinja", lambda x: x.replace(b"JSON", b"XML"), "another prompt"),
        ("gguf", "model.gguf", lambda x: x[:-100], "cut short"),
        (
            "gguf",
            "model.gguf",
            lambda x: x.replace(b"\5\0\0\0\0\0\0\0qwen2", b"\5\0\0\0\0\0\0\0gpt-2"),
            "other tokens",
        ),
        (
            "peft",
            "adapter_config.json",
            lambda x: x.replace(b'alpha": 5', b'alpha": 3'),
            "logits differ",
        ),
    ],
)
def test_the_check_refuses_a_file_that_is_wrong(
    native, tuned, tmp_path, kind, name, damage, message
):
    export = tuned("llama").export(kind)
    contents = native.run(write, export, tmp_path)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(TunetabError, match=message):
        native.run(check, export, contents, tmp_path)


def test_the_check_warns_when_other_weights_drown_the_adapter(native, store, tuned, tmp_path):
    model = tuned("llama").with_adapter(alpha=0.05)
    trained = store.open(model.folder, quantization=Quantization(quantize="q5_0"))
    export = replace(model.export("merged"), trained_on=trained.manifest)
    assert "f32 weights of" in export.base_note
    assert "trained on the quantised (q5_0) weights" in export.base_note
    contents = native.run(write, export, tmp_path)
    assert "more than half" in native.run(check, export, contents, tmp_path, live=trained).warning
