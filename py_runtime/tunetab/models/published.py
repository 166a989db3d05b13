"""The keys of a config.json that Tunetab reads, with the defaults of transformers."""

from typing import Annotated, Any, NoReturn

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.bounds import Positive, Size


class Published(msgspec.Struct, kw_only=True):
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


class PublishedLayer(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    head_dim: Size | None = None
    num_key_value_heads: Size | None = None


class PublishedDiffusion(Published, kw_only=True):
    canvas_length: Size = 256
    num_experts: Size
    top_k_experts: Size
    moe_intermediate_size: Size
    final_logit_softcapping: Positive = 30.0
    per_layer_config: dict[str, PublishedLayer] | msgspec.UnsetType | None = msgspec.UNSET
    # Before `per_layer_config`, these said the same of the layers with full attention.
    global_head_dim: Size = 512
    num_global_key_value_heads: Size | None = None


class PublishedRope(msgspec.Struct, kw_only=True):
    rope_theta: Positive
    partial_rotary_factor: Positive
    factor: Positive = 1.0
    low_freq_factor: Positive = 1.0
    high_freq_factor: Positive = 4.0
    original_max_position_embeddings: Size


def refuse(key: str, value: object, reason: str = "which is not supported") -> NoReturn:
    raise TunetabError(f"The model's config.json sets {key} to {value!r}, {reason}.")


def require_multiple(key: str, value: int, multiple: int, most: int | None = None) -> None:
    if value % multiple:
        refuse(key, value, f"and only multiples of {multiple} are supported")
    if most is not None and value > most:
        refuse(key, value, f"and at most {most} is supported")
