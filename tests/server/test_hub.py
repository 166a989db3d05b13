"""Imports from a local stand-in for the Hub, and one from the real Hub."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from huggingface_hub import constants

from checkpoints import expected_bytes, random_weights, save_checkpoint, stored_bytes
from mock_hub import COMMIT
from tunetab.errors import TunetabError
from tunetab_server.catalog import Catalog
from tunetab_server.store import ModelStore

NAME = "someone/tiny"
EXPECTED = expected_bytes(random_weights())


@pytest.fixture
def hub(hub, folder):
    hub.repos[NAME] = folder
    return hub


def weight_requests(hub):
    return [start for name, start in hub.downloads if name.endswith(".safetensors")]


def put_in_download_cache(folder):
    repo = Path(constants.HF_HUB_CACHE, "models--someone--tiny")
    shutil.copytree(folder, repo / "snapshots" / COMMIT)
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text(COMMIT)


@pytest.mark.parametrize("files", [1, 3])
def test_weights_stream_in_with_two_requests_a_file_and_no_copy(store, hub, tmp_path, files):
    hub.repos[NAME] = save_checkpoint(tmp_path / "published", files=files)
    model = store.open(NAME)
    assert stored_bytes(model) == EXPECTED
    assert (model.manifest.name, model.manifest.revision) == (NAME, COMMIT)
    assert weight_requests(hub) == [0, 0] * files
    assert not Path(constants.HF_HUB_CACHE).exists()


def test_a_large_unused_tensor_is_jumped_over(store, hub, folder):
    save_checkpoint(folder, random_weights() | {"a.vision": np.zeros(9 << 20, np.float16)})
    assert stored_bytes(store.open(NAME)) == EXPECTED
    assert weight_requests(hub)[-1] > 18 << 20


def test_an_unsupported_config_is_refused_before_any_weight(store, hub, folder):
    (folder / "config.json").write_text('{"model_type": "mamba"}')
    with pytest.raises(TunetabError, match="mamba"):
        store.open(NAME)
    assert hub.downloads == [("config.json", 0)]


def test_without_weights_none_are_fetched(store, hub):
    assert store.open(NAME, weights=False).manifest.files.keys() == {"tokenizer.json"}
    assert weight_requests(hub) == []


def test_a_download_resumes_where_the_connection_broke(store, hub):
    hub.weights_filter = lambda body: body[:10_000]
    assert stored_bytes(store.open(NAME)) == EXPECTED
    assert weight_requests(hub)[-7:] == list(range(10_000, 80_000, 10_000))


def test_a_download_resumes_through_a_proxy_that_ignores_ranges(store, hub):
    hub.honours_ranges = False
    hub.weights_filter = lambda body: body[: 30_000 * len(weight_requests(hub))]
    assert stored_bytes(store.open(NAME)) == EXPECTED
    assert weight_requests(hub)[-1] == 60_000


def test_a_download_that_keeps_breaking_is_given_up(store, hub):
    hub.weights_filter = lambda body: b""
    with pytest.raises(TunetabError, match="cannot be reached"):
        store.open(NAME)


def test_a_sign_in_page_is_never_taken_for_the_hubs_answer(store, hub, folder):
    for request in [("GET", "tiny"), ("HEAD", "tokenizer.json")]:
        hub.intercepted = [request]
        with pytest.raises(TunetabError, match=r"cannot be reached: .* sign-in page"):
            store.open(NAME)

    def cut_at_half(body):
        if len(weight_requests(hub)) != 2:
            return body
        hub.intercepted.append(("GET", "model.safetensors"))
        return body[: len(body) // 2]

    hub.downloads.clear()
    hub.intercepted, hub.weights_filter = [("GET", "tokenizer.json")], cut_at_half
    model = store.open(NAME)
    assert (stored_bytes(model), hub.intercepted) == (EXPECTED, [])
    tokenizer = (folder / "tokenizer.json").read_bytes()
    assert model.manifest.files["tokenizer.json"].sha256 == hashlib.sha256(tokenizer).hexdigest()


@pytest.mark.parametrize(
    "refusal",
    [(401, "Invalid credentials in Authorization header"), (403, "Enable gated repositories")],
)
def test_a_refused_token_is_not_blamed_on_the_spelling(store, hub, refusal):
    hub.refusal = refusal
    with pytest.raises(TunetabError, match=f"{refusal[1]}. Check your token"):
        store.open(NAME)


def test_a_repository_of_gguf_files_is_named_as_such_though_it_has_a_config(store, hub, folder):
    (folder / "model.safetensors").rename(folder / "tiny-Q4_K_M.gguf")
    with pytest.raises(TunetabError, match="holds GGUF files"):
        store.open(NAME)


def test_bytes_changed_on_the_way_are_refused(store, hub):
    hub.weights_filter = lambda body: body[:-9] + bytes([body[-9] ^ 1]) + body[-8:]
    with pytest.raises(TunetabError, match="does not match its SHA-256"):
        store.open(NAME)
    assert store.models() == []


def test_a_missing_and_a_gated_model_are_explained(store, hub):
    with pytest.raises(TunetabError, match="someone/else was not found"):
        store.open("someone/else")
    hub.gated = True
    with pytest.raises(TunetabError, match=r"someone/tiny is gated.*hf auth login"):
        store.open(NAME)


def test_an_imported_model_opens_with_no_network_and_another_says_why_not(store, hub):
    store.open(NAME)
    hub.__exit__()
    assert stored_bytes(store.open(NAME)) == EXPECTED
    with pytest.raises(TunetabError, match=r"has to be downloaded.*cannot be reached"):
        store.open("someone/else")


def test_offline_mode_is_obeyed_and_the_download_cache_serves(store, hub, folder, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(TunetabError, match="HF_HUB_OFFLINE is set"):
        store.open(NAME)
    put_in_download_cache(folder)
    model = store.open(NAME)
    assert (stored_bytes(model), model.manifest.revision) == (EXPECTED, COMMIT)


def test_what_other_tools_have_downloaded_is_not_fetched_again(store, hub, folder):
    put_in_download_cache(folder)
    assert stored_bytes(store.open(NAME)) == EXPECTED
    assert hub.downloads == []


def test_the_real_model_streams_from_the_real_hub(smollm2, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    store = ModelStore(tmp_path / "home")
    promised = {listed.name: listed.size for listed in Catalog(store).list()}
    model = store.open(name)
    assert model.manifest.download_size == pytest.approx(promised[name], rel=0.01)

    stored, saved = stored_bytes(model), safetensors.torch.load_file(smollm2 / "model.safetensors")
    assert stored.keys() == saved.keys()
    for key, tensor in saved.items():
        kept = tensor.float() if tensor.ndim == 1 else tensor
        same = stored[key] == kept.view(torch.uint8).numpy().tobytes()
        assert same, key
