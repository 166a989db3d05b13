"""What an import of a folder holds, and what it refuses."""

import asyncio
import json
import tracemalloc

import numpy as np
import pytest
import safetensors.torch
import torch

from checkpoints import CONFIG, expected_bytes, random_weights, save_checkpoint, stored_bytes
from tiny_models import save_tiny_model
from tunetab.errors import TunetabError
from tunetab_server.store import ModelStore

NORM, EMBEDDING = "model.norm.weight", "model.embed_tokens.weight"


@pytest.mark.parametrize(
    ("family", "dtype", "name"),
    [
        ("llama", torch.bfloat16, "bf16"),
        ("qwen3", torch.float16, "f16"),
        ("llama", torch.float32, "f32"),
    ],
)
def test_matrices_stay_as_stored_and_vectors_become_f32(store, tmp_path, family, dtype, name):
    folder = save_tiny_model(tmp_path / "model", family, dtype=dtype)
    saved = safetensors.torch.load_file(folder / "model.safetensors")
    model = store.open(folder)

    stored = stored_bytes(model)
    assert stored.keys() == saved.keys()
    for key, tensor in saved.items():
        entry = model.manifest.tensors[key]
        kept, kept_name = (tensor.float(), "f32") if tensor.ndim == 1 else (tensor, name)
        assert (entry.dtype, entry.shape, entry.offset % 16) == (kept_name, tensor.shape, 0)
        assert stored[key] == kept.view(torch.uint8).numpy().tobytes()
    assert all(shard.size % 16 == 0 and shard.size <= 4096 for shard in model.manifest.shards)


def test_the_same_weights_have_one_fingerprint_however_they_were_saved(store, folder, tmp_path):
    weights = random_weights()
    split = save_checkpoint(tmp_path / "split", files=3)
    bare = {name.removeprefix("model."): values for name, values in weights.items()}
    extras = {"lm_head.weight": weights[EMBEDDING].copy(), "model.positions": np.arange(7)}
    with_bom = save_checkpoint(tmp_path / "bom")
    (with_bom / "config.json").write_text(json.dumps(CONFIG, indent=1), "utf-8-sig", newline="\r\n")
    twins = [
        split,
        with_bom,
        save_checkpoint(tmp_path / "bare", bare),
        save_checkpoint(tmp_path / "extras", weights | extras),
    ]
    fingerprint = store.open(folder).manifest.fingerprint
    assert [store.open(twin).manifest.fingerprint for twin in twins] == [fingerprint] * 4
    assert stored_bytes(store.open(split)) == expected_bytes(weights)
    other = save_checkpoint(tmp_path / "other", random_weights(seed=1))
    assert store.open(other).manifest.fingerprint != fingerprint


def test_progress_rises_to_the_size_of_the_weights(store, folder):
    reports = []
    store.open(folder, lambda *report: reports.append(report))
    total = sum(map(len, expected_bytes(random_weights()).values()))
    assert reports == sorted(reports)
    assert (reports[0], reports[-1]) == ((0, total), (total, total))


def test_memory_does_not_grow_with_a_tensor(tmp_path):
    config = CONFIG | {"vocab_size": 1 << 20}
    weights = random_weights() | {EMBEDDING: np.ones((1 << 20, 32), np.float16)}  # 64 MiB
    folder = save_checkpoint(tmp_path / "large", weights, config=config)
    tracemalloc.start()
    try:
        model = ModelStore(tmp_path / "home").open(folder)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 16 << 20
    assert [shard.size for shard in model.manifest.shards[:2]] == [32 << 20] * 2


def test_without_weights_only_the_text_files_are_taken(store, folder):
    (folder / "config.json").write_text('{"model_type": "mamba"}')
    (folder / "model.safetensors").write_bytes(b"never read")
    model = store.open(folder, weights=False)
    assert asyncio.run(model.read_file("tokenizer.json")) == b'{"model": {}}'
    assert (model.manifest.config, model.manifest.shards) == ({"model_type": "mamba"}, [])
    assert store.models() == []
    with pytest.raises(TunetabError, match="mamba"):
        store.open(folder)
    with pytest.raises(TunetabError, match=r"has no chat_template\.jinja"):
        asyncio.run(model.read_file("chat_template.jinja"))


def resave(folder, changes):
    weights = {k: v for k, v in (random_weights() | changes).items() if v is not None}
    save_checkpoint(folder, weights)


def index_only(folder, file):
    (folder / "model.safetensors").rename(folder.parent / "outside.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {NORM: file}}))


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-1])


FAULTS = {
    "has no config.json": lambda f: (f / "config.json").unlink(),
    "is an adapter": lambda f: (f / "config.json").rename(f / "adapter_config.json"),
    "config.json of .* cannot be read": lambda f: cut_short(f / "config.json"),
    "cannot be read: Expected `object`": lambda f: (f / "config.json").write_text("[]"),
    "tokenizer.json of .* 128 deep": lambda f: (f / "tokenizer.json").write_text("[" * 999),
    "has no weights": lambda f: (f / "model.safetensors").unlink(),
    "pickle": lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"),
    "model.safetensors of .* is damaged": lambda f: cut_short(f / "model.safetensors"),
    f"lacks {NORM}": lambda f: resave(f, {NORM: None}),
    r"has shape \[31\].* calls for \[32\]": lambda f: resave(f, {NORM: np.ones(31, np.float16)}),
    f"stores {NORM} as I8": lambda f: resave(f, {NORM: np.ones(32, np.int8)}),
    "tie_word_embeddings": lambda f: resave(f, {"lm_head.weight": np.ones((331, 32), np.float16)}),
    "lists 'absent.safetensors'": lambda f: index_only(f, "absent.safetensors"),
    "lists '../outside.safetensors'": lambda f: index_only(f, "../outside.safetensors"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_folder_is_refused_and_the_earlier_import_stays(store, folder, message):
    earlier = store.open(folder)
    FAULTS[message](folder)
    with pytest.raises(TunetabError, match=message):
        store.open(folder)
    assert stored_bytes(store.find(earlier.key)) == expected_bytes(random_weights())
    assert not any((store.home / "staging").iterdir())


@pytest.mark.parametrize("name", ["", "gpt2", "./absent", "a/b/c", "../a", "a b/c"])
def test_a_name_that_is_no_folder_and_no_id_is_refused(store, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TunetabError, match="neither a folder nor a Hugging Face model id"):
        store.open(name)


def test_a_file_is_refused_with_advice(store, folder):
    with pytest.raises(TunetabError, match="the folder that holds"):
        store.open(folder / "model.safetensors")
