"""What a GGUF export holds, read with the `gguf` package and set against the tests' converter."""

import json
from dataclasses import replace

import gguf
import msgspec
import numpy as np
import pytest
from safetensors.numpy import load_file

from exports import FAMILIES, make_tuned, write
from gguf_files import convert, lora_draft
from tiny_runs import random_lora
from tunetab.errors import TunetabError
from tunetab.export.contents import plan_export
from tunetab.models.config import read_config


def read(path):
    reader = gguf.GGUFReader(path)
    tensors = {x.name: gguf.dequantize(x.data, x.tensor_type) for x in reader.tensors}
    return {name: field.contents() for name, field in reader.fields.items()}, tensors


def exported(native, export, folder):
    native.run(write, export, folder)
    return read(folder / "model.gguf")


@pytest.mark.parametrize("family", FAMILIES)
def test_tensors_lie_as_llama_cpps_converter_lays_them(
    native, tuned, tmp_path, monkeypatch, family
):
    """The converter spells out the orders: 0,4,1,5,2,6,3,7 in a head and 0,2,4,1,3,5 of heads."""
    monkeypatch.setattr("tunetab.export.merging.BLOCK_VALUES", 1)  # 16 rows: parts of heads
    model = tuned(family)
    export = model.with_adapter(alpha=0).export("gguf", dtype="f32")
    metadata, tensors = exported(native, export, tmp_path / "model")
    expected = {name: values for name, (_, values) in convert(model.folder).tensors.items()}
    assert tensors.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(tensors[name], values, rtol=1e-6, err_msg=name)
    blocks = {name.split(".")[1] for name in tensors if name.startswith("blk.")}
    assert metadata[f"{metadata['general.architecture']}.block_count"] == len(blocks)

    _, pairs = exported(native, model.export("gguf-lora"), tmp_path / "lora")
    draft = lora_draft(model.adapter, model.source.manifest.config)
    np.testing.assert_equal(pairs, {name: values for name, (_, values) in draft.tensors.items()})


def test_qwen3_5_norms_gain_one_once_even_from_a_gguf_base(native, store, tuned, tmp_path):
    model = tuned("qwen3.5").with_adapter(alpha=0)
    original = load_file(model.folder / "model.safetensors")
    _, first = exported(native, model.export("gguf", dtype="f32"), tmp_path / "first")
    again = model.export("gguf", dtype="f32", base=store.open(tmp_path / "first/model.gguf"))
    for tensors in (first, exported(native, again, tmp_path / "second")[1]):
        for name, expected in {
            "attn_norm.weight": original["model.layers.0.input_layernorm.weight"] + 1,
            "ssm_norm.weight": original["model.layers.0.linear_attn.norm.weight"],
            "ssm_a": -np.exp(original["model.layers.0.linear_attn.A_log"][[0, 2, 4, 1, 3, 5]]),
        }.items():
            np.testing.assert_allclose(tensors[f"blk.0.{name}"], expected, rtol=1e-5)


def test_packed_columns_that_a_gguf_base_left_in_its_order_are_merged_right(
    native, store, tuned, tmp_path
):
    model = tuned("qwen3.5")
    native.run(write, model.with_adapter(alpha=0).export("gguf", dtype="q8_0"), tmp_path / "base")
    base = store.open(tmp_path / "base/model.gguf")
    assert base.manifest.tensors["model.layers.0.linear_attn.out_proj.weight"].column_blocks
    _, packed = exported(native, model.export("gguf", base=base), tmp_path / "packed")
    _, exact = exported(native, model.export("gguf"), tmp_path / "exact")
    np.testing.assert_allclose(
        packed["blk.0.ssm_out.weight"], exact["blk.0.ssm_out.weight"], atol=3e-3
    )


@pytest.mark.parametrize(
    ("alpha", "rslora", "scale"), [(32, False, 2), (32, True, 8), (0, False, 0)]
)
def test_llama_cpp_gets_the_scale_from_alpha_and_rank(
    native, tuned, tmp_path, alpha, rslora, scale
):
    model = tuned("qwen3")
    adapter = random_lora(
        read_config(model.source.manifest.config), rank=16, alpha=alpha, rslora=rslora
    )
    metadata, tensors = exported(native, model.export("gguf-lora", adapter=adapter), tmp_path)
    factor = metadata["adapter.lora.alpha"] / 16 or 1  # as llama.cpp reads an alpha of 0
    np.testing.assert_allclose(
        factor * tensors["blk.0.ffn_up.weight.lora_b"],
        scale * adapter.pairs["model.layers.0.mlp.up_proj"][1],
    )


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        (
            "qwen2",
            {
                "use_sliding_window": True,
                "sliding_window": 8,
                "layer_types": None,
                "max_window_layers": 1,
            },
            "sliding window",
        ),
        ("gemma3", {"layer_types": ["full_attention", "sliding_attention"]}, "uneven steps"),
        ("qwen3", {"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "as Llama 3 does"),
    ],
)
def test_what_llama_cpp_would_get_wrong_is_refused(native, tuned, family, changes, message):
    model = tuned(family)
    manifest = model.source.manifest
    changed = msgspec.structs.replace(manifest, config=manifest.config | changes)
    export = model.export("gguf", base=replace(model.source, manifest=changed))
    with pytest.raises(TunetabError, match=message):
        native.run(lambda _: plan_export(export))


def test_a_tokenizer_that_llama_cpp_lacks_is_refused(native, store, tmp_path):
    model = make_tuned(store, tmp_path, "qwen3")
    tokenizer = json.loads((tmp_path / "tokenizer.json").read_bytes())
    tokenizer["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = r"\s+|\p{L}+"
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    export = model.export("gguf", base=store.open(model.folder))
    with pytest.raises(TunetabError, match="splits words as none of"):
        native.run(lambda _: plan_export(export))


def test_a_template_that_ollama_cannot_follow_gives_no_modelfile(native, tuned):
    numbered = "{% for m in messages %}{{ loop.index }}: {{ m.content }}<|im_end|>{% endfor %}"
    contents = native.run(lambda _: plan_export(tuned("llama", template=numbered).export("gguf")))
    assert list(contents.files) == ["model.gguf", "README.md"]
    assert "There is no Modelfile" in contents.warnings[0]
