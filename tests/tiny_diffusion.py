"""A tiny random DiffusionGemma saved by transformers, and transformers' own run of it."""

import json
import shutil
from unittest import mock

import numpy as np
import torch
import transformers
from transformers.models.diffusion_gemma.generation_diffusion_gemma import (
    EntropyBoundSampler,
    EntropyBoundSamplerConfig,
)

from portable.diffusion_cases import gumbel_noise
from tiny_tokenizer import END_OF_TURN, save_tiny_tokenizer
from tunetab.benchmark.shapes import SHAPES

CANVAS, VOCABULARY = 14, 331
# The window is shorter than a canvas, and the cap low enough to bend every large logit.
_TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": 40,
    "intermediate_size": 100,
    "num_hidden_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window": 9,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "num_global_key_value_heads": 1,
    "global_head_dim": 24,
    "num_experts": 7,
    "top_k_experts": 3,
    "moe_intermediate_size": 20,
    "final_logit_softcapping": 12.0,
    "max_position_embeddings": 512,
    "use_bidirectional_attention": "vision",
    "eos_token_id": END_OF_TURN,
}
_VISION = {
    "model_type": "gemma4_vision",
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 8,
    "position_embedding_size": 4,
}
# Sharp enough that positions differ in entropy, and damped so that a canvas tends to settle. With
# full-size branches steps are chaotic: PyTorch's f32 strays 1e-3 from its float64 within twelve.
_FACTORS = {
    "embed_tokens": 4,
    "router.proj": 4,
    "self_conditioning.down_proj": 0.5,
    "post_attention_layernorm": 0.4,
    "post_feedforward_layernorm.": 0.4,
}
SCHEDULE = {"max_denoising_steps": 5, "t_max": 0.9, "t_min": 0.3}


def save_tiny_diffusion(folder, **text):
    torch.manual_seed(0)
    config = transformers.DiffusionGemmaConfig(
        text_config=_TEXT | text, vision_config=dict(_VISION), canvas_length=CANVAS
    )
    model = transformers.DiffusionGemmaForBlockDiffusion(config)
    with torch.no_grad():
        for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
            if name.endswith("layer_scalar"):  # the encoder's and the decoder's are not tied
                tensor.uniform_(0.5, 1.5)
            elif tensor.ndim == 1 and tensor.requires_grad:
                tensor.add_(0.3 * torch.randn_like(tensor))
            elif tensor.requires_grad:
                tensor.normal_(std=tensor.shape[-1] ** -0.5)
            tensor.mul_(next((factor for part, factor in _FACTORS.items() if part in name), 1))
    model.generation_config.update(
        **SCHEDULE, sampler_config=EntropyBoundSamplerConfig(1.5), eos_token_id=END_OF_TURN
    )
    model.to(torch.bfloat16).save_pretrained(folder)
    return save_tiny_tokenizer(folder)


def save_huge_config(folder, tiny):
    """The tiny model's files, under a config beyond any one card."""
    shutil.copytree(tiny, folder)
    config = SHAPES["diffusiongemma-26b-a4b"] | {"num_hidden_layers": 900}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def load_reference(folder):
    return transformers.DiffusionGemmaForBlockDiffusion.from_pretrained(folder, dtype=torch.float32)


@torch.no_grad()
def reference_logits(model, prompt, canvas, self_conditioning=None):
    given = None if self_conditioning is None else torch.tensor(self_conditioning)[None]
    output = model(
        input_ids=torch.tensor([prompt]),
        decoder_input_ids=torch.tensor([canvas]),
        self_conditioning_logits=given,
    )
    return output.logits[0].numpy()


def entropies_of(logits):
    return torch.distributions.Categorical(logits=torch.as_tensor(logits)).entropy().numpy()


def reference_generation(model, prompt, *, seed, **settings):
    """`generate` itself, with Tunetab's random numbers: its new tokens, and what each step saw."""
    random, steps = np.random.default_rng(seed), []
    accept = EntropyBoundSampler.accept_canvas

    def uniform_tokens(*, low, high, size, device):
        return torch.tensor(random.integers(low, high, size))

    def draw(probabilities, num_samples):
        noise = gumbel_noise(random.integers(0, 2**32, len(probabilities)), probabilities.shape[1])
        return (probabilities.double().log() + torch.tensor(noise)).argmax(-1, keepdim=True)

    def watch(sampler, current, drawn, logits, step):
        canvas = accept(sampler, current, drawn, logits, step)
        accepted = sampler.accepted_token_mask[0].tolist()
        steps.append((logits[0].argmax(-1).tolist(), entropies_of(logits[0]), accepted))
        return canvas

    with (
        mock.patch("torch.randint", uniform_tokens),
        mock.patch("torch.multinomial", draw),
        mock.patch.object(EntropyBoundSampler, "accept_canvas", watch),
    ):
        output = model.generate(torch.tensor([prompt]), **settings)
    return output.sequences[0, len(prompt) :].tolist(), steps
