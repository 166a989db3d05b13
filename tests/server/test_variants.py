"""Quantised variants of a model in the store, and through the HTTP interface."""

import json

import gguf
import numpy as np
import pytest

from checkpoints import CONFIG, expected_bytes, random_weights, save_checkpoint, stored_bytes
from dequantized import gguf_type, stored_tensors
from tunetab.errors import TunetabError
from tunetab.formats.manifest import read_manifest
from tunetab.formats.quantization.settings import Quantization, QuantizeKwargs
from tunetab_server.importing.locate import locate

Q8, Q4 = Quantization(quantize="q8_0"), Quantization(quantize="q4_k")
HUB_ID = "someone/tiny"
UP = "model.layers.1.mlp.up_proj.weight"


def weight_downloads(hub):
    return [name for name, _ in hub.downloads if name.endswith(".safetensors")]


def blob_names(*models):
    manifests = [model.manifest for model in models]
    return {blob.sha256 for x in manifests for blob in [*x.shards, *x.files.values()]}


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_variant_has_the_reference_bytes_and_the_planned_size(
    store, tmp_path, monkeypatch, dtype
):
    monkeypatch.setattr("tunetab_server.importing.quantized.PIECE_BYTES", 1000)
    weights = {name: x.astype(dtype) for name, x in random_weights().items()}
    folder = save_checkpoint(tmp_path / "model", weights)
    plan = store.plan(locate(folder), Q8)
    reports = []

    model = store.open(folder, quantization=Q8, on_quantizing=lambda *x: reports.append(x))

    expected = expected_bytes(weights) | {
        name: gguf.quantize(np.float32(x), gguf_type("q8_0")).tobytes()
        for name, x in weights.items()
        if x.ndim == 2 and x.shape[1] % 32 == 0
    }
    assert stored_bytes(model) == expected
    assert plan.types == {name: entry.dtype for name, entry in model.manifest.tensors.items()}
    assert plan.size == sum(shard.size for shard in model.manifest.shards)
    assert reports == sorted(reports)
    assert reports[-1] == (sum(map(len, expected.values())),) * 2


def test_a_neuron_with_a_huge_weight_is_kept_far_more_exactly(store, tmp_path, monkeypatch):
    monkeypatch.setattr("tunetab_server.importing.quantized.PIECE_BYTES", 1000)
    config = CONFIG | {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1}
    weights, name = random_weights(config), "model.layers.0.mlp.down_proj.weight"
    weights[name][-1, 7] = 40
    model = store.open(save_checkpoint(tmp_path / "m", weights, config=config), quantization=Q4)

    errors = np.square(stored_tensors(model)[name] - weights[name])[:-1].mean(axis=0)

    ordinary = errors[32:].mean()
    assert errors[7] < ordinary / 20
    assert errors[:32].mean() < 2 * ordinary


def test_variants_lie_side_by_side_after_one_download(store, hub, folder):
    hub.repos[HUB_ID] = folder
    q8 = store.open(HUB_ID, quantization=Q8)
    assert weight_downloads(hub)
    hub.downloads.clear()
    models = [q8, store.open(HUB_ID, quantization=Q4), store.open(HUB_ID)]
    assert hub.downloads == []
    assert len({model.manifest.fingerprint for model in models}) == 3
    assert {model.manifest.name for model in models} == {HUB_ID}
    assert [store.find(model.key) for model in models] == models
    assert store.models() == models[-1:]
    assert store.open(HUB_ID, pytest.fail, quantization=Quantization(quantize=True)) == q8


def test_a_bad_pattern_is_refused_before_the_download(store, hub, folder):
    hub.repos[HUB_ID] = folder
    settings = Quantization(quantize=True, quantize_kwargs=QuantizeKwargs(exclude=("nothing",)))
    with pytest.raises(TunetabError, match="matches no tensor"):
        store.open(HUB_ID, quantization=settings)
    assert weight_downloads(hub) == []


def test_variants_follow_a_changed_folder(store, folder):
    before = store.open(folder, quantization=Q8)
    other = store.open(folder, quantization=Q4)
    save_checkpoint(folder, random_weights(seed=1))
    after = store.open(folder, quantization=Q8)
    assert after.manifest.fingerprint != before.manifest.fingerprint
    assert store.find(other.key) is None
    held = {path.name for path in store.blobs.folder.iterdir()}
    assert held == blob_names(after, store.open(folder))


def test_a_variant_that_lost_a_shard_is_made_again_the_same(store, folder):
    model = store.open(folder, quantization=Q4)
    expected = stored_bytes(model)
    store.blobs.path(model.manifest.shards[0].sha256).unlink()
    assert stored_bytes(store.open(folder, quantization=Q4)) == expected


def test_a_failure_while_quantising_keeps_the_original_and_nothing_else(store, tmp_path):
    weights = random_weights()
    weights[UP][3, 3] = np.nan
    folder = save_checkpoint(tmp_path / "model", weights)
    with pytest.raises(TunetabError, match=f"{UP} of .* holds a value of size nan"):
        store.open(folder, quantization=Q8)
    assert not any((store.home / "staging").iterdir())
    held = {path.name for path in store.blobs.folder.iterdir()}
    assert held == blob_names(store.open(folder, pytest.fail))


def test_a_request_is_sized_first_and_then_imported(client, hub, tmp_path):
    config = CONFIG | {"hidden_size": 256}
    hub.repos[HUB_ID] = save_checkpoint(tmp_path / "wide", config=config)
    request = {"name": HUB_ID, "quantize": "q4_k", "quantize_kwargs": {"exclude": ["up_proj"]}}
    planned = client.post("api/plans", json=request).json()
    assert (planned["config"], planned["manifest_url"]) == (config, None)
    assert set(planned["types"].values()) == {"q4_k", "bf16", "f32"}
    assert weight_downloads(hub) == []

    lines = client.post("api/imports", json=request).text.splitlines()
    *progress, result = map(json.loads, lines)

    assert (progress[-1]["stage"], progress[-1]["done"]) == ("quantizing", progress[-1]["total"])
    manifest = read_manifest(client.get(result["manifest_url"]).content)
    assert manifest.download_size == planned["size"]
    assert manifest.tensors[UP].dtype == "f16"
    assert client.post("api/plans", json=request).json()["manifest_url"] == result["manifest_url"]


def test_a_large_model_is_listed_and_imported_in_its_default_type(
    client, store, folder, monkeypatch
):
    monkeypatch.setattr("tunetab.models.weight_plan.SMALL_MODEL_PARAMETERS", 1000)
    estimate = client.get("api/models").json()[0]["size"]
    store.open(folder, quantization=Quantization(quantize=False))
    assert not client.get("api/models").json()[0]["imported"]

    lines = client.post("api/imports", json={"name": str(folder)}).text.splitlines()

    listed = client.get("api/models").json()[0]
    assert listed["manifest_url"] == json.loads(lines[-1])["manifest_url"]
    manifest = read_manifest(client.get(listed["manifest_url"]).content)
    assert manifest.tensors[UP].dtype == "q8_0"
    assert listed["size"] == manifest.download_size
    assert estimate == sum(shard.size for shard in manifest.shards)


@pytest.mark.parametrize(
    ("settings", "status", "message"),
    [
        ({"quantize": "q3"}, 400, "quantize cannot be 'q3'"),
        ({"quantise": True}, 400, "Did you mean quantize?"),
        ({"quantize_kwargs": {"exclude": ["x"]}}, 422, "matches no tensor"),
        ({"name": "/not/offered"}, 422, "tunetab --model FOLDER"),
    ],
)
def test_a_bad_plan_request_names_the_cause(client, folder, settings, status, message):
    response = client.post("api/plans", json={"name": str(folder)} | settings)
    assert response.status_code == status
    assert message in response.text
