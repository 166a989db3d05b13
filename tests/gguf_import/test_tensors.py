import asyncio
import json
import tracemalloc

import gguf
import numpy as np
import pytest
import safetensors.numpy
from gguf import GGMLQuantizationType as Type

from gguf_files import VALUE_HEADS, convert, pack
from tiny_models import FAMILIES
from tunetab.errors import TunetabError
from tunetab.formats.gguf_layout import GgufLayout
from tunetab.models.config import read_config
from tunetab_server.importing.gguf.files import GgufFiles

OUT_PROJ = "model.layers.0.linear_attn.out_proj.weight"


def imported_bytes(source):
    shards = range(len(source.manifest.shards))
    data = b"".join(asyncio.run(source.read_shard(index)) for index in shards)
    return {name: data[e.offset : e.offset + e.size] for name, e in source.manifest.tensors.items()}


def imported_values(source):
    values = {}
    for name, data in imported_bytes(source).items():
        entry = source.manifest.tensors[name]
        flat = gguf.dequantize(np.frombuffer(data, np.uint8), Type[entry.dtype.upper()])
        values[name] = flat.reshape(entry.shape)
    return values


def weights_of(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


def assert_same_weights(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        # Adding 1 to a norm, and exp, round in f32.
        rounding = 2.4e-7 if values.ndim == 1 else 0
        np.testing.assert_allclose(actual[name], values, 0, rounding, err_msg=name, strict=True)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((family, {}) for family in FAMILIES),
        ("llama", {"head_dim": 8, "tie_word_embeddings": False}),
        ("qwen3.5", {"linear_num_value_heads": 3}),
    ],
)
def test_the_original_checkpoint_comes_back(checkpoint, store, path, family, settings):
    folder = checkpoint(family, **settings)
    source = store.open(convert(folder).write(path))
    original = json.loads((folder / "config.json").read_text())
    assert read_config(source.manifest.config) == read_config(original)
    assert_same_weights(imported_values(source), weights_of(folder))
    assert not any(entry.column_blocks for entry in source.manifest.tensors.values())


@pytest.mark.parametrize("family", FAMILIES)
def test_the_layout_also_writes_what_the_converter_writes(checkpoint, family):
    draft = convert(checkpoint(family))
    layout = GgufLayout(
        architecture=draft.metadata["general.architecture"],
        head_size=24,
        key_heads=3,
        value_heads=6,
        value_size=48,
    )
    for name, values in weights_of(checkpoint(family)).items():
        _, expected = draft.tensors[layout.gguf_name(name)]
        np.testing.assert_array_equal(layout.to_gguf(name, values), expected, name, strict=True)


@pytest.mark.parametrize(
    "kind", ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]
)
def test_packed_rows_are_moved_and_never_changed(checkpoint, store, path, monkeypatch, kind):
    monkeypatch.setattr("tunetab_server.importing.gguf.tensors.PIECE_BYTES", 1000)
    folder = checkpoint("llama", hidden_size=256, head_dim=8, num_hidden_layers=1)
    keys = ("blk.0.attn_k.weight", "token_embd.weight")
    draft = convert(folder, matrix_type=lambda name: Type[kind] if name in keys else Type.F32)
    source = store.open(draft.write(path))
    k_rows, table = (draft.tensors[key][1] for key in keys)
    imported = imported_bytes(source)
    k_proj = "model.layers.0.self_attn.k_proj.weight"
    assert source.manifest.tensors[k_proj].dtype == kind.lower()
    assert imported[k_proj] == k_rows.reshape(2, 8, -1)[:, [0, 2, 4, 6, 1, 3, 5, 7]].tobytes()
    assert imported["model.embed_tokens.weight"] == table.tobytes()


def test_a_type_without_a_kernel_becomes_f16(checkpoint, store, path, tmp_path):
    unpacked = tmp_path / "unpacked"
    draft = convert(checkpoint("qwen3.5"), matrix_type=lambda name: Type.MXFP4, unpacked=unpacked)
    source = store.open(draft.write(path))
    assert source.manifest.tensors[OUT_PROJ].dtype == "f16"
    expected = {n: w.astype("f2" if w.ndim == 2 else "f4") for n, w in weights_of(unpacked).items()}
    assert_same_weights(imported_values(source), {n: np.float32(w) for n, w in expected.items()})


def test_columns_stay_where_a_head_ends_inside_a_block(checkpoint, store, path):
    draft = convert(checkpoint("qwen3.5"), matrix_type=lambda name: Type.Q8_0)
    source = store.open(draft.write(path))
    assert source.manifest.tensors[OUT_PROJ].column_blocks == tuple(VALUE_HEADS)
    assert imported_bytes(source)[OUT_PROJ] == draft.tensors["blk.0.ssm_out.weight"][1].tobytes()


def test_columns_move_where_heads_are_whole_blocks(checkpoint, store, path, tmp_path):
    folder, unpacked = checkpoint("qwen3.5", linear_value_head_dim=32), tmp_path / "unpacked"
    draft = convert(folder, matrix_type=lambda name: Type.Q4_0, unpacked=unpacked)
    source = store.open(draft.write(path))
    assert source.manifest.tensors[OUT_PROJ].column_blocks is None
    assert_same_weights(imported_values(source), weights_of(unpacked))


def fuse(draft, name, *parts):
    kinds, data = zip(*map(draft.tensors.pop, parts), strict=True)
    draft.tensors[name] = kinds[0], np.concatenate(data)


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3.5"])
def test_fused_tensors_give_the_same_import(checkpoint, store, path, family):
    draft = convert(checkpoint(family), matrix_type=lambda name: Type.Q8_0)
    apart = store.open(draft.write(path)).manifest
    for kind in ("weight", "bias") if family == "qwen2" else ("weight",):
        fuse(draft, f"blk.1.attn_qkv.{kind}", *(f"blk.1.attn_{x}.{kind}" for x in "qkv"))
    if family == "qwen3.5":
        for parts in ("attn_qkv_gate attn_qkv attn_gate", "ssm_beta_alpha ssm_beta ssm_alpha"):
            fuse(draft, *(f"blk.0.{part}.weight" for part in parts.split()))
    assert store.open(draft.write(path.with_stem("fused"))).manifest.shards == apart.shards


def test_the_blocks_that_draft_tokens_are_skipped(checkpoint, store, path):
    draft = convert(checkpoint("qwen3.5"))
    plain = store.open(draft.write(path)).manifest
    draft.metadata |= {"qwen35.block_count": 4, "qwen35.nextn_predict_layers": 1}
    draft.metadata["qwen35.attention.recurrent_layers"].append(False)
    for name in ("attn_norm", "nextn.enorm"):
        draft.tensors[f"blk.3.{name}.weight"] = draft.tensors["output_norm.weight"]
    assert store.open(draft.write(path.with_stem("mtp"))).manifest.fingerprint == plain.fingerprint


ZEROS = np.zeros((96, 64), np.float32)
HUGE = pack(np.tile(np.float32([0, 1e5]), (96, 32)), Type.MXFP4)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("blk.1.ffn_up.weight", None, "lacks the tensor blk.1.ffn_up.weight"),
        ("token_embd.weight", None, "lacks the tensor token_embd.weight"),
        ("blk.0.attn_output.bias", (Type.F32, ZEROS[0]), "'blk.0.attn_output.bias', which"),
        ("blk.3.attn_norm.weight", (Type.F32, ZEROS[0]), "'blk.3.attn_norm.weight', which"),
        ("rope_freqs.weight", (Type.F32, ZEROS[0]), "'rope_freqs.weight', which"),
        ("blk.1.attn_qkv.weight", (Type.F32, ZEROS), "'blk.1.attn_qkv.weight', which"),
        ("blk.0.ffn_down.weight", (Type.F32, ZEROS), r"ffn_down.* \[96, 64\].* \[64, 96\]"),
        ("blk.0.ffn_up.weight", (Type.I32, np.int32(ZEROS)), "ffn_up.weight .* the type I32"),
        ("blk.0.ffn_up.weight", (Type.MXFP4, HUGE), "ffn_up.weight .* not finite as float16"),
        ("output_norm.weight", (Type.F32, ZEROS[0] + np.nan), "output_norm.weight .* not finite"),
        ("blk.2.ssm_a", (Type.F32, np.ones(6, np.float32)), "blk.2.ssm_a holds decay rates"),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(checkpoint, store, path, name, tensor, message):
    draft = convert(checkpoint("qwen3.5"))
    draft.tensors = {key: value for key, value in (draft.tensors | {name: tensor}).items() if value}
    with pytest.raises(TunetabError, match=message):
        store.open(draft.write(path))
    assert store.models() == []


def test_memory_does_not_grow_with_a_tensor(draft, path, monkeypatch):
    monkeypatch.setattr("tunetab_server.importing.gguf.tensors.PIECE_BYTES", 1 << 16)
    rows = 1 << 16  # 16 MiB as f32
    draft.tensors["token_embd.weight"] = Type.MXFP4, np.zeros((rows, 34), np.uint8)
    files = GgufFiles(draft.write(path))
    with files.open("config.json") as config:
        source = files.tensors(read_config(json.load(config)).weight_shapes())
    tracemalloc.start()
    try:
        total = sum(len(piece) for _, piece in source.pieces())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert total > rows * 64 * 2
    assert peak < 2 << 20
