"""`generate`, `bench` and `train` on a block-diffusion model."""

import json

import msgspec
import pytest

from tiny_diffusion import (
    CANVAS,
    load_reference,
    reference_generation,
    save_huge_config,
    save_tiny_diffusion,
)
from tunetab.benchmark.shapes import SHAPES
from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab.models.room import require_room


@pytest.fixture(scope="module")
def diffusion_model(tmp_path_factory):
    return save_tiny_diffusion(tmp_path_factory.mktemp("diffusion"))


def test_generate_prints_the_tokens_of_transformers(tunetab, diffusion_model):
    result = tunetab(
        "generate",
        *("--model", diffusion_model, "--raw", "--prompt", "<|im_start|>", "--json"),
        settings=["seed=1", f"n_predict={CANVAS}", "max_denoising_steps=3"],
    )
    expected, _ = reference_generation(
        load_reference(diffusion_model), [1], seed=1, max_new_tokens=CANVAS, max_denoising_steps=3
    )
    assert json.loads(result.out)["token_ids"] == expected
    assert "Denoising: step 3 of 3" in result.err


def test_bench_times_canvas_steps_on_random_weights(tunetab, diffusion_model, monkeypatch):
    config = json.loads((diffusion_model / "config.json").read_text())
    monkeypatch.setitem(SHAPES, "tiny", config)
    result = tunetab("bench", "--shape", "tiny", "--profile", settings=["steps=3"])
    assert f"3 steps over a canvas of {CANVAS} after 32 prompt tokens" in result.out
    assert "a canvas step: " in result.out
    assert "experts/group" in result.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--data", "data.jsonl"], "cannot train it"),
        (["bench", "--task", "train"], "cannot train it"),
        (["generate", "--prompt", "a", "--set", "top_p=0.95"], "top_p has no meaning"),
    ],
)
def test_refusals_need_no_gpu(tunetab, diffusion_model, without_gpu, arguments, message):
    result = tunetab(*arguments, "--model", diffusion_model)
    assert result.status != 0
    assert message in result.err


@pytest.mark.parametrize("command", [["generate", "--prompt", "a"], ["bench"]])
def test_a_model_too_large_is_refused_before_its_weights_are_fetched(
    tunetab, diffusion_model, hub, tmp_path, command
):
    hub.repos["someone/large"] = save_huge_config(tmp_path / "large", diffusion_model)

    result = tunetab(*command, "--model", "someone/large", "--quantize", "q4_k")

    assert result.status != 0
    assert "GiB of weights" in result.err
    assert "model.safetensors" not in {name for name, _ in hub.downloads}


def test_a_gpu_is_asked_for_the_memory_and_gets_it_back(native, monkeypatch):
    device, create = native.device, native.device.create_buffer
    before = device.allocated_bytes

    def create_within_ten_more_mib(size):
        if device.allocated_bytes + size > before + (10 << 20):
            raise OutOfMemoryError("The GPU ran out of memory.")
        return create(size)

    monkeypatch.setattr(device, "adapter", msgspec.structs.replace(device.adapter, software=False))
    monkeypatch.setattr(device, "create_buffer", create_within_ten_more_mib)
    native.run(require_room, "small", int((before + (9 << 20)) / 1.1))
    with pytest.raises(TunetabError, match=r"large has .* of weights and needs about"):
        native.run(require_room, "large", before + (10 << 20))
    assert device.allocated_bytes == before
