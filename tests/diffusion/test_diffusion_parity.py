"""DiffusionGemma against transformers: canvas logits, steps, and whole generations."""

import msgspec
import numpy as np
import pytest
import torch

from dequantized import stored_tensors
from oracle import relative_error
from portable.diffusion import canvas_passes, watched_generation
from tiny_diffusion import (
    CANVAS,
    VOCABULARY,
    entropies_of,
    load_reference,
    reference_generation,
    reference_logits,
    save_tiny_diffusion,
)
from tunetab.formats.names import text_only_name
from tunetab.formats.quantization.settings import Quantization
from tunetab.gpu.device import Limits
from tunetab.models.model import Model

TOLERANCE = 1e-4
_RANDOM = np.random.default_rng(0)
PROMPT, *CANVASES = (_RANDOM.integers(3, 320, n).tolist() for n in (27, CANVAS, CANVAS))


def check_canvas_passes(host, source, model):
    first, second = CANVASES
    plain = reference_logits(model, PROMPT, first)
    given = 3 * np.random.default_rng(1).standard_normal(plain.shape, np.float32)
    given[0, 5:] = -np.inf
    expected = {
        "plain": plain,
        "entropies": entropies_of(plain / 0.7),
        "after logits": reference_logits(model, PROMPT, second, given),
        "after a step": reference_logits(model, PROMPT, second, plain / 0.7),
    }

    seen = host.run(canvas_passes, source, PROMPT, CANVASES, given)

    assert seen["argmax"].tolist() == plain.argmax(1).tolist()
    for name, values in expected.items():
        assert relative_error(seen[name], values) <= TOLERANCE, name
    assert relative_error(expected["after logits"], expected["after a step"]) > 0.1


def test_canvas_logits_and_steps_match(host, diffusion):
    check_canvas_passes(host, diffusion.source, diffusion.model)


def check_generation(host, diffusion, **settings):
    tokens, steps = reference_generation(
        diffusion.model, PROMPT, seed=1, max_new_tokens=2 * CANVAS, **settings
    )

    params = {"seed": 1, "n_predict": 2 * CANVAS} | settings
    our_tokens, our_steps, reads = host.run(watched_generation, diffusion.source, PROMPT, params)

    assert our_tokens == tokens
    assert len(tokens) == 2 * CANVAS
    for ours, (argmax, entropies, accepted) in zip(our_steps, steps, strict=True):
        assert (ours[0], ours[2]) == (argmax, accepted)
        assert relative_error(ours[1], entropies) <= TOLERANCE
    assert reads == [2 * 4 * CANVAS] * len(steps)  # an argmax and an entropy for each position
    return steps


def test_two_canvases_match_step_by_step(host, diffusion):
    steps = check_generation(host, diffusion)
    assert len(steps) == 10  # by the model's generation_config.json
    assert all(1 < sum(accepted) < CANVAS for _, _, accepted in steps)


@pytest.mark.parametrize("stability", [0, 2])
def test_a_stable_and_confident_canvas_stops_early(native, diffusion, stability):
    steps = check_generation(
        native,
        diffusion,
        max_denoising_steps=12,
        stability_threshold=stability,
        t_max=0.45,
        confidence_threshold=0.25,
    )
    assert 2 * (stability + 1) < len(steps) < 24


def test_quantised_experts_in_several_bindings_match(native, store, tmp_path, monkeypatch):
    sizes = {"hidden_size": 256, "moe_intermediate_size": 96, "vocab_size": 3 * VOCABULARY}
    folder = save_tiny_diffusion(tmp_path, **sizes)
    source = store.open(folder, quantization=Quantization(quantize="q4_k"))
    limits = Limits(max_storage_buffer_binding_size=100_000)
    # A listed vendor's products would cut their depth, and the parts outgrow such a binding.
    adapter = msgspec.structs.replace(native.device.adapter, limits=limits, vendor="")
    monkeypatch.setattr(native.device, "adapter", adapter)
    model, decoded = load_reference(folder), stored_tensors(source)
    for name, tensor in model.state_dict().items():
        if (values := decoded.get(text_only_name(name))) is not None:
            tensor.copy_(torch.tensor(values).reshape(tensor.shape))

    check_canvas_passes(native, source, model)

    ours = Model(native.device, source.manifest)
    names = ("experts.gate_up_proj", "experts.down_proj", "router.proj.weight")
    tables = [ours.embedding, *(ours.table(f"model.layers.0.{name}") for name in names)]
    assert [(table.parts[0].dtype, len(table.parts)) for table in tables] == [
        ("q4_k", 2),
        ("q4_k", 3),
        ("q5_0", 2),
        ("bf16", 1),
    ]
