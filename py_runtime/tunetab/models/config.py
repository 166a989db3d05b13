"""Reads a Hugging Face config.json into the decoder's settings, as transformers would read it."""

from typing import Annotated, Any, NoReturn

import msgspec

from tunetab.errors import TunetabError
from tunetab.models.architecture import Attention, DeltaNet, Rope
from tunetab.models.architecture import ModelConfig as ModelConfig  # noqa: PLC0414
from tunetab.ops.attention import MAX_HEAD_SIZE

Size = Annotated[int, msgspec.Meta(gt=0)]
Positive = Annotated[float, msgspec.Meta(gt=0)]

_FULL, _SLIDING, _LINEAR = "full_attention", "sliding_attention", "linear_attention"

# For each family, the defaults of transformers that differ from `_Published`'s.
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
}
# Classes that also see images. We run their text model.
_MULTIMODAL = {"qwen3_5": "qwen3_5_text", "gemma3": "gemma3_text"}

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


class _Published(msgspec.Struct, kw_only=True):
    model_type: str
    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Annotated[int, msgspec.Meta(gt=0, le=1024)]
    num_attention_heads: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    max_position_embeddings: Size = 32768
    rms_norm_eps: Positive = 1e-6
    tie_word_embeddings: bool = False
    hidden_act: str = "silu"
    layer_types: list[str] | None = None
    rope_parameters: dict[str, Any] | None = None
    # Before `rope_parameters`, these said the same.
    rope_theta: Positive = 10000.0
    rope_scaling: dict[str, Any] | None = None
    partial_rotary_factor: Positive = 1.0
    # Qwen2 and Qwen3.
    use_sliding_window: bool = False
    sliding_window: Size | None = 4096
    max_window_layers: int = 28
    # Qwen3.5.
    full_attention_interval: Size = 4
    linear_num_key_heads: Size = 16
    linear_num_value_heads: Size = 32
    linear_key_head_dim: Size = 128
    linear_value_head_dim: Size = 128
    linear_conv_kernel_dim: Annotated[int, msgspec.Meta(gt=0, le=8)] = 4
    # Gemma 3.
    hidden_activation: str = "gelu_pytorch_tanh"
    query_pre_attn_scalar: Positive = 256
    sliding_window_pattern: Size = 6
    rope_local_base_freq: Positive = 10000.0


class _PublishedRope(msgspec.Struct, kw_only=True):
    rope_theta: Positive
    partial_rotary_factor: Positive
    factor: Positive = 1.0
    low_freq_factor: Positive = 1.0
    high_freq_factor: Positive = 4.0
    original_max_position_embeddings: Size


def _refuse(key: str, value: object, reason: str = "which is not supported") -> NoReturn:
    raise TunetabError(f"The model's config.json sets {key} to {value!r}, {reason}.")


def text_config(published: dict[str, Any]) -> dict[str, Any]:
    """The text model's settings, which a multimodal checkpoint nests."""
    model_type, nested = published.get("model_type"), published.get("text_config")
    if not isinstance(model_type, str) or model_type not in _MULTIMODAL:
        return published
    outer = {
        k: published[k] for k in ("tie_word_embeddings", "quantization_config") if k in published
    }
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
    for key, allowed in _ONLY.items():
        if text.get(key) is not None and text[key] not in allowed:
            _refuse(key, text[key])
    try:
        return _settings(msgspec.convert(_FAMILIES[model_type] | text, _Published))
    except msgspec.ValidationError as error:
        raise TunetabError(f"The model's config.json cannot be used: {error}") from error


def _settings(given: _Published) -> ModelConfig:
    gemma = given.model_type == "gemma3_text"
    key, allowed = ("hidden_activation", "gelu_pytorch_tanh") if gemma else ("hidden_act", "silu")
    if getattr(given, key) != allowed:
        _refuse(key, getattr(given, key))
    _require_multiple("hidden_size", given.hidden_size, 4)
    _require_multiple("intermediate_size", given.intermediate_size, 4)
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


def _require_multiple(key: str, value: int, multiple: int, most: int | None = None) -> None:
    if value % multiple:
        _refuse(key, value, f"and only multiples of {multiple} are supported")
    if most is not None and value > most:
        _refuse(key, value, f"and at most {most} is supported")


def _layer_types(given: _Published) -> list[str]:
    layers = range(given.num_hidden_layers)
    if given.model_type == "qwen3_5_text":
        other, full = _LINEAR, [(i + 1) % given.full_attention_interval == 0 for i in layers]
    elif given.model_type == "gemma3_text":
        other, full = _SLIDING, [(i + 1) % given.sliding_window_pattern == 0 for i in layers]
    elif given.model_type != "llama" and given.use_sliding_window and given.sliding_window:
        other, full = _SLIDING, [i < given.max_window_layers for i in layers]
    else:
        other, full = _FULL, [True for _ in layers]
    types = given.layer_types or [_FULL if is_full else other for is_full in full]
    if len(types) != len(layers):
        _refuse("layer_types", f"{len(types)} layers", f"but num_hidden_layers is {len(layers)}")
    for kind in set(types) - {_FULL, other}:
        _refuse("layer_types", kind)
    return types


def _attention(given: _Published, kind: str) -> Attention:
    family = given.model_type
    heads = given.num_attention_heads
    kv_heads = given.num_key_value_heads or heads
    head_size = given.head_dim or given.hidden_size // heads
    _require_multiple("head_dim", head_size, 8, MAX_HEAD_SIZE)
    _require_multiple("num_attention_heads", heads, kv_heads)
    if kind == _SLIDING and not given.sliding_window:
        _refuse("sliding_window", None, "though some layers slide")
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


def _rope(given: _Published, kind: str, head_size: int) -> Rope:
    parameters, scaling = given.rope_parameters or {}, given.rope_scaling or {}
    theta = given.rope_theta
    if given.model_type == "gemma3_text":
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
    if rope_type not in ("default", "linear", "llama3"):
        _refuse("rope_type", rope_type)
    rope = msgspec.convert(merged, _PublishedRope)
    size = int(head_size * rope.partial_rotary_factor)
    if size != head_size and (given.model_type != "qwen3_5_text" or size % 2 or size > head_size):
        _refuse("partial_rotary_factor", rope.partial_rotary_factor)
    if rope.low_freq_factor >= rope.high_freq_factor:
        _refuse("low_freq_factor", rope.low_freq_factor, "which is not below high_freq_factor")
    return Rope(
        theta=rope.rope_theta,
        size=size,
        factor=1.0 if rope_type == "default" else rope.factor,
        band=(rope.low_freq_factor, rope.high_freq_factor) if rope_type == "llama3" else None,
        original_positions=rope.original_max_position_embeddings,
    )


def _delta_net(given: _Published) -> DeltaNet:
    _require_multiple("linear_key_head_dim", given.linear_key_head_dim, 4, MAX_HEAD_SIZE)
    _require_multiple("linear_value_head_dim", given.linear_value_head_dim, 4, MAX_HEAD_SIZE)
    _require_multiple(
        "linear_num_value_heads", given.linear_num_value_heads, given.linear_num_key_heads
    )
    return DeltaNet(
        key_heads=given.linear_num_key_heads,
        value_heads=given.linear_num_value_heads,
        key_size=given.linear_key_head_dim,
        value_size=given.linear_value_head_dim,
        conv_taps=given.linear_conv_kernel_dim,
    )
