import json

import pytest
import torch
from gguf import GGMLQuantizationType as Type
from safetensors.numpy import load_file

from gguf_files import convert
from tiny_models import save_tiny_model
from tiny_tokenizer import save_tiny_tokenizer
from tunetab.errors import TunetabError
from tunetab_server.cli import main
from tunetab_server.model_info import Shape, TypeTotal, model_info

SHAPE = Shape(
    layers=3,
    attention_layers=1,
    hidden_size=64,
    intermediate_size=100,
    vocab_size=331,
    heads=4,
    kv_heads=2,
    head_size=24,
    tied_embeddings=True,
)


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen")
    return save_tiny_tokenizer(
        save_tiny_model(folder, "qwen3.5", dtype=torch.float32, hidden_size=64)
    )


@pytest.fixture
def sizes(qwen):
    return [tensor.size for tensor in load_file(qwen / "model.safetensors").values()]


@pytest.fixture
def draft(qwen):
    return convert(qwen, matrix_type=lambda name: Type.Q4_0 if "embd" in name else Type.F32)


def test_a_folder(qwen, sizes):
    info = model_info(qwen, skip=["vocab_size"])
    assert (info.format, info.architecture, info.refusal) == ("safetensors", "qwen3_5_text", None)
    assert (info.shape, info.parameters, info.context_length) == (SHAPE, sum(sizes), 512)
    assert info.tensor_types == {"F32": TypeTotal(len(sizes), sum(sizes), 4 * sum(sizes))}
    config = json.loads((qwen / "config.json").read_text())
    del config["vocab_size"]
    assert info.metadata == config


def test_a_gguf_file(draft, sizes, tmp_path):
    path = draft.write(tmp_path / "model.gguf")
    info = model_info(path)
    assert (info.format, info.architecture, info.refusal) == ("gguf", "qwen35", None)
    assert (info.shape, info.parameters, info.context_length) == (SHAPE, sum(sizes), 512)
    assert info.tensor_types["Q4_0"] == TypeTotal(1, 331 * 64, 331 * 2 * 18)
    assert info.size == sum(data.nbytes for _, data in draft.tensors.values())
    assert draft.metadata.keys() - info.metadata.keys() == {
        f"tokenizer.ggml.{key}" for key in ("tokens", "token_type", "merges")
    }
    assert model_info(path, skip=()).metadata == draft.metadata
    with pytest.raises(TunetabError, match="skip takes a list"):
        model_info(path, skip="general.type")


def test_a_hub_model_is_described_without_its_weights(hub, qwen):
    hub.repos["someone/tiny"] = qwen
    header_bytes = 8 + int.from_bytes((qwen / "model.safetensors").read_bytes()[:8], "little")
    hub.weights_filter = lambda body: body[:header_bytes]
    info, local = model_info("someone/tiny"), model_info(qwen)
    assert (info.name, len(info.revision), info.refusal) == ("someone/tiny", 40, None)
    assert (info.shape, info.tensor_types) == (SHAPE, local.tensor_types)
    assert set(hub.downloads) == {("config.json", 0), ("model.safetensors", 0)}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"general.architecture": "phi3"}, "'phi3'"), ({"tokenizer.ggml.pre": "tekken"}, "'tekken'")],
)
def test_a_file_that_cannot_be_used_is_still_described(draft, sizes, tmp_path, changes, cause):
    draft.metadata |= changes | {"phi3.context_length": 512}
    info = model_info(draft.write(tmp_path / "model.gguf"))
    assert cause in info.refusal
    assert (info.parameters, info.context_length) == (sum(sizes), 512)


def test_a_folder_that_cannot_be_used_is_still_described(tmp_path):
    with pytest.raises(TunetabError, match=r"has no config\.json"):
        model_info(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "bert", "max_position_embeddings": 9}')
    info = model_info(tmp_path)
    assert (info.architecture, info.context_length) == ("bert", 9)
    assert (info.format, info.shape, info.parameters, info.size) == (None,) * 4
    assert "'bert' is not supported" in info.refusal


def test_the_command(draft, sizes, tmp_path, capsys):
    draft.metadata["note\x1b[2J"] = "\x9b2J\n" + "x" * 200
    path = str(draft.write(tmp_path / "model.gguf"))
    assert main(["info", path]) == 0
    text = capsys.readouterr().out
    assert f"Parameters:   {sum(sizes):,}\n" in text
    assert "3 layers (2 DeltaNet), hidden 64" in text
    assert all(line.isprintable() for line in text.split("\n"))
    assert "x" * 200 not in text

    assert main(["info", path, "--json", "--skip", "general.type"]) == 0
    info = json.loads(capsys.readouterr().out)
    assert (info["parameters"], info["shape"]["layers"]) == (sum(sizes), 3)
    assert info["metadata"]["note\x1b[2J"].endswith("x" * 200)
    assert not {"general.type", "tokenizer.ggml.tokens"} & info["metadata"].keys()
