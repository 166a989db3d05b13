"""Reads a Hugging Face config.json into the decoder's settings, as transformers would read it."""

from dataclasses import replace
from typing import Any

import msgspec

from tunetab.errors import TunetabError
from tunetab.models.architecture import Attention, DeltaNet, Rope
from tunetab.models.architecture import ModelConfig as ModelConfig  # noqa: PLC0414
from tunetab.models.published import (
    Published,
    PublishedDiffusion,
    PublishedLayer,
    PublishedRope,
    refuse,
    require_multiple,
)
from tunetab.ops.attention import MAX_CACHED_HEAD_SIZE, MAX_HEAD_SIZE
from tunetab.ops.canvas import LARGEST_VOCABULARY
from tunetab.ops.experts import MOST_EXPERTS, Experts

_FULL, _SLIDING, _LINEAR = "full_attention", "sliding_attention", "linear_attention"
_DIFFUSION = "diffusion_gemma_text"
_GEMMAS = ("gemma3_text", _DIFFUSION)

# For each family, the defaults of transformers that differ from `Published`'s.
_FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "qwen2": {"num_key_value_heads": 32},
    "qwen3": {"num_key_value_heads": 32, "head_dim": 128},
    "qwen3_5_text": {"num_key_value_heads": 4, "head_dim": 256, "partial_rotary_factor": 0.25},
    "gemma3_text": {
        "vocab_size": 262208,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131072,
        "tie_word_embeddings": True,
        "rope_theta": 1e6,
    },
    _DIFFUSION: {
        "vocab_size": 262144,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131072,
        "tie_word_embeddings": True,
        "sliding_window": 512,
    },
}
# Classes that also see images. We run their text model.
_MULTIMODAL = {"qwen3_5": "qwen3_5_text", "gemma3": "gemma3_text", "diffusion_gemma": _DIFFUSION}
_OUTER_KEYS = ("tie_word_embeddings", "quantization_config", "canvas_length")

# Keys that change the arithmetic unless they are absent, null or one of these.
_ONLY: dict[str, tuple[object, ...]] = {
    "quantization_config": (),
    "attention_bias": (False,),
    "mlp_bias": (False,),
    "attention_dropout": (0,),
    "attn_logit_softcapping": (),
    "final_logit_softcapping": (),
    "use_bidirectional_attention": (False,),
    "rope_interleaved": (False,),
    "attn_output_gate": (True,),
    "per_layer_config": ({},),
}
_ONLY_IN_DIFFUSION = {
    key: allowed
    for key, allowed in _ONLY.items()
    if key not in PublishedDiffusion.__struct_fields__
} | {"use_bidirectional_attention": ("vision",), "tie_word_embeddings": (True,)}
_DIFFUSION_ROPES = {
    _SLIDING: {"rope_theta": 1e4},
    _FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
}


def text_config(published: dict[str, Any]) -> dict[str, Any]:
    """The text model's settings, which a multimodal checkpoint nests."""
    model_type, nested = published.get("model_type"), published.get("text_config")
    if not isinstance(model_type, str) or model_type not in _MULTIMODAL:
        return published
    outer = {key: published[key] for key in _OUTER_KEYS if key in published}
    text = nested if isinstance(nested, dict) else {}
    return text | outer | {"model_type": _MULTIMODAL[model_type]}


def read_config(published: dict[str, Any]) -> ModelConfig:
    """Refuses, by name, whatever would make the decoder compute something else."""
    text = text_config(published)
    model_type = text.get("model_type")
    if not isinstance(model_type, str) or model_type not in _FAMILIES:
        raise TunetabError(
            f"The architecture {model_type!r} is not supported. Tunetab runs "
            f"{', '.join(sorted([*_FAMILIES, *_MULTIMODAL]))}."
        )
    for key, allowed in (_ONLY_IN_DIFFUSION if model_type == _DIFFUSION else _ONLY).items():
        if text.get(key) is not None and text[key] not in allowed:
            refuse(key, text[key])
    try:
        if model_type == _DIFFUSION:
            return _diffusion(msgspec.convert(_FAMILIES[model_type] | text, PublishedDiffusion))
        return _settings(msgspec.convert(_FAMILIES[model_type] | text, Published))
    except msgspec.ValidationError as error:
        raise TunetabError(f"The model's config.json cannot be used: {error}") from error


def _settings(given: Published) -> ModelConfig:
    gemma = given.model_type in _GEMMAS
    key, allowed = ("hidden_activation", "gelu_pytorch_tanh") if gemma else ("hidden_act", "silu")
    if getattr(given, key) != allowed:
        refuse(key, getattr(given, key))
    require_multiple("hidden_size", given.hidden_size, 4)
    require_multiple("intermediate_size", given.intermediate_size, 4)
    types = _layer_types(given)
    mixers = {
        kind: _delta_net(given) if kind == _LINEAR else _attention(given, kind) for kind in types
    }
    return ModelConfig(
        model_type=given.model_type,
        vocab_size=given.vocab_size,
        hidden_size=given.hidden_size,
        intermediate_size=given.intermediate_size,
        mixers=tuple(mixers[kind] for kind in types),
        max_positions=given.max_position_embeddings,
        norm_eps=given.rms_norm_eps,
        tied_embeddings=given.tie_word_embeddings,
        activation="gelu" if gemma else "silu",
        embedding_scale=given.hidden_size**0.5 if gemma else 1.0,
        norm_offset=1.0 if given.model_type in ("gemma3_text", "qwen3_5_text") else 0.0,
        sandwich_norms=gemma,
    )


def _diffusion(given: PublishedDiffusion) -> ModelConfig:
    require_multiple("vocab_size", given.vocab_size, 1, LARGEST_VOCABULARY)
    require_multiple("num_experts", given.num_experts, 1, MOST_EXPERTS)
    require_multiple("top_k_experts", given.top_k_experts, 1, given.num_experts)
    require_multiple("moe_intermediate_size", given.moe_intermediate_size, 4)
    given.rope_parameters = given.rope_parameters or _DIFFUSION_ROPES
    # transformers makes the last layer one of full attention, whatever the list says.
    types = given.layer_types = [*_layer_types(given)[:-1], _FULL]
    if given.per_layer_config is msgspec.UNSET:
        full = PublishedLayer(
            head_dim=given.global_head_dim, num_key_value_heads=given.num_global_key_value_heads
        )
        changes = {layer: full for layer, kind in enumerate(types) if kind == _FULL}
    else:
        listed = given.per_layer_config or {}
        for key in [key for key in listed if not key.isdecimal() or int(key) >= len(types)]:
            refuse("per_layer_config", key, "which is not the number of a layer")
        changes = {int(key): layer for key, layer in listed.items()}

    def mixer(kind: str, own: PublishedLayer) -> Attention:
        sizes = {key: size for key, size in msgspec.structs.asdict(own).items() if size}
        attention = _attention(msgspec.structs.replace(given, **sizes), kind)
        return replace(attention, scale=1.0, value_norm=True, keys_as_values=kind == _FULL)

    return replace(
        _settings(given),
        mixers=tuple(mixer(kind, changes.get(n, PublishedLayer())) for n, kind in enumerate(types)),
        experts=Experts(
            count=given.num_experts,
            active=given.top_k_experts,
            inner_size=given.moe_intermediate_size,
        ),
        logit_cap=given.final_logit_softcapping,
        canvas_length=given.canvas_length,
    )


def _layer_types(given: Published) -> list[str]:
    layers = range(given.num_hidden_layers)
    if given.model_type == "qwen3_5_text":
        other, full = _LINEAR, [(i + 1) % given.full_attention_interval == 0 for i in layers]
    elif given.model_type in _GEMMAS:
        other, full = _SLIDING, [(i + 1) % given.sliding_window_pattern == 0 for i in layers]
    elif given.model_type != "llama" and given.use_sliding_window and given.sliding_window:
        other, full = _SLIDING, [i < given.max_window_layers for i in layers]
    else:
        other, full = _FULL, [True for _ in layers]
    types = given.layer_types or [_FULL if is_full else other for is_full in full]
    if len(types) != len(layers):
        refuse("layer_types", f"{len(types)} layers", f"but num_hidden_layers is {len(layers)}")
    for kind in set(types) - {_FULL, other}:
        refuse("layer_types", kind)
    return types


def _attention(given: Published, kind: str) -> Attention:
    family = given.model_type
    heads = given.num_attention_heads
    kv_heads = given.num_key_value_heads or heads
    head_size = given.head_dim or given.hidden_size // heads
    widest = MAX_CACHED_HEAD_SIZE if family == _DIFFUSION else MAX_HEAD_SIZE
    require_multiple("head_dim", head_size, 8, widest)
    require_multiple("num_attention_heads", heads, kv_heads)
    if kind == _SLIDING and not given.sliding_window:
        refuse("sliding_window", None, "though some layers slide")
    return Attention(
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        scale=(given.query_pre_attn_scalar if family == "gemma3_text" else head_size) ** -0.5,
        rope=_rope(given, kind, head_size),
        window=given.sliding_window if kind == _SLIDING else None,
        qk_norm=family not in ("llama", "qwen2"),
        qkv_bias=family == "qwen2",
        output_gate=family == "qwen3_5_text",
    )


def _rope(given: Published, kind: str, head_size: int) -> Rope:
    parameters, scaling = given.rope_parameters or {}, given.rope_scaling or {}
    theta = given.rope_theta
    if given.model_type in _GEMMAS:
        parameters = msgspec.convert(parameters.get(kind) or {}, dict[str, Any])
        if kind == _SLIDING:
            theta, scaling = given.rope_local_base_freq, {}
    defaults = {
        "rope_theta": theta,
        "partial_rotary_factor": given.partial_rotary_factor,
        "original_max_position_embeddings": given.max_position_embeddings,
    }
    merged = defaults | parameters | scaling
    rope_type = merged.get("rope_type", merged.get("type", "default"))
    proportional = rope_type == "proportional" and given.model_type == _DIFFUSION
    if rope_type not in ("default", "linear", "llama3") and not proportional:
        refuse("rope_type", rope_type)
    rope = msgspec.convert(merged, PublishedRope)
    size = int(head_size * rope.partial_rotary_factor)
    if proportional and size <= head_size:
        return Rope(
            theta=rope.rope_theta, size=head_size, factor=rope.factor, turning_pairs=size // 2
        )
    if size != head_size and (given.model_type != "qwen3_5_text" or size % 2 or size > head_size):
        refuse("partial_rotary_factor", rope.partial_rotary_factor)
    if rope.low_freq_factor >= rope.high_freq_factor:
        refuse("low_freq_factor", rope.low_freq_factor, "which is not below high_freq_factor")
    return Rope(
        theta=rope.rope_theta,
        size=size,
        factor=1.0 if rope_type == "default" else rope.factor,
        band=(rope.low_freq_factor, rope.high_freq_factor) if rope_type == "llama3" else None,
        original_positions=rope.original_max_position_embeddings,
    )


def _delta_net(given: Published) -> DeltaNet:
    require_multiple("linear_key_head_dim", given.linear_key_head_dim, 4, MAX_HEAD_SIZE)
    require_multiple("linear_value_head_dim", given.linear_value_head_dim, 4, MAX_HEAD_SIZE)
    require_multiple(
        "linear_num_value_heads", given.linear_num_value_heads, given.linear_num_key_heads
    )
    return DeltaNet(
        key_heads=given.linear_num_key_heads,
        value_heads=given.linear_num_value_heads,
        key_size=given.linear_key_head_dim,
        value_size=given.linear_value_head_dim,
        conv_taps=given.linear_conv_kernel_dim,
    )
