"""The quantisation settings, through each command that takes them."""

import json

import pytest

from tiny_runs import save_tiny_chat_model
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.quantization.settings import Quantization
from tunetab_server.commands import bench, generate
from tunetab_server.store import ModelStore


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return save_tiny_chat_model(folder, hidden_size=32, intermediate_size=64, head_dim=16)


pytestmark = pytest.mark.usefixtures("shared_device")


class ReachedError(BaseException):
    """Ends a command once it has chosen its weights."""


def test_a_run_is_bound_to_its_variant(tunetab, model, tmp_path):
    flags = ["--model", model, "--data", "data.jsonl", "--out", "run"]
    settings = ["model.quantize=true", "train.steps=1", "train.lr_scheduler=constant"]
    first = tunetab("train", *flags, settings=settings)
    assert first.status == 0
    assert "quantised to q8_0" in first.err
    (saved,) = (tmp_path / "run" / "checkpoints").iterdir()
    variant = ModelStore().open(model, quantization=Quantization(quantize="q8_0"))
    assert (
        Checkpoint.from_bytes(saved.read_bytes()).base_fingerprint == variant.manifest.fingerprint
    )

    resume = ["train", "--out", "run", "--resume", "--set", "train.steps=2"]
    changed = tunetab(*resume, settings=["model.quantize=q5_0"])
    assert changed.status != 0
    assert "quantize settings have changed" in changed.err
    assert tunetab(*resume).status == 0
    lines = (tmp_path / "run" / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == [1, 2]


def test_generate_loads_the_variant(tunetab, model, monkeypatch):
    async def stop(loaded, *_, **__):
        raise ReachedError(loaded.embedding.parts[0].dtype, *map(loaded.tensor, names))

    names = ["model.layers.0.mlp.up_proj.weight", "model.layers.1.mlp.up_proj.weight"]
    monkeypatch.setattr(generate.Generator, "create", stop)
    flags = ["--quantize", "q5_0", "--quantize-te", "q8_0", "--exclude", "layers.1"]
    with pytest.raises(ReachedError) as reached:
        tunetab("generate", "--model", model, "--prompt", "Hi", *flags)
    embedding, first, second = reached.value.args
    assert (embedding, first.dtype, second.dtype) == ("q8_0", "q5_0", "bf16")


@pytest.mark.parametrize("by_shape", [True, False])
def test_bench_measures_the_types_asked_for(tunetab, model, monkeypatch, by_shape):
    async def stop(device, request, source):
        raise ReachedError(request.types)

    monkeypatch.setattr(bench, "run_benchmark", stop)
    subject = ["--shape", "qwen3.5-0.8b"] if by_shape else ["--model", model]
    with pytest.raises(ReachedError) as reached:
        tunetab("bench", *subject, "--quantize", "q4_k")
    assert reached.value.args[0]["model.embed_tokens.weight"] == ("q4_k" if by_shape else "q5_0")
