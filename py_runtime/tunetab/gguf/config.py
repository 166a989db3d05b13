"""A config.json from GGUF metadata, with llama.cpp's defaults for what the file leaves out."""

import math
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import msgspec
from msgspec import field

from tunetab.errors import TunetabError
from tunetab.formats import gguf_header
from tunetab.formats.arrays import Floats
from tunetab.formats.bounds import Positive, Size
from tunetab.formats.gguf_layout import EMBEDDING, HEAD, MODEL_TYPES, ROPE_DIVISORS
from tunetab.gguf.rope import recover_llama3_rope
from tunetab.models.config import read_config

Header = gguf_header.Header[Any]
ReadFloats = Callable[[Header, str], Floats]  # a small tensor of the file, by its name

CLASSES = {
    "llama": "LlamaForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "qwen35": "Qwen3_5ForCausalLM",
    "gemma3": "Gemma3ForCausalLM",
}
_FULL, _SLIDING, _LINEAR = "full_attention", "sliding_attention", "linear_attention"
_GEMMA_27B_LAYERS = 62

# An architecture's keys that leave the logits of text alone, whatever they hold.
_HARMLESS = {
    "vocab_size",
    "pooling_type",
    "rope.dimension_sections",
    "rope.section_order",
    "rope.scaling.finetuned",
    "rope.scaling.original_context_length",
}
# Those that do so with this value. Any other key that is not read is refused.
_NEUTRAL = {
    "attention.causal": True,
    "attn_logit_softcapping": 0,
    "final_logit_softcapping": 0,
    "expert_count": 0,
    "expert_used_count": 0,
    "rope.scaling.attn_factor": 1,
}
# Outside the architecture's keys, only these change the arithmetic: the weights are rotated.
_ROTATED = "prism.hadamard."

Count = Annotated[int, msgspec.Meta(ge=0, le=1024)]


class ModelKeys(msgspec.Struct, kw_only=True):
    block_count: Count
    context_length: Size
    embedding_length: Size
    feed_forward_length: Size
    heads: Size = field(name="attention.head_count")
    kv_heads: Size | None = field(name="attention.head_count_kv", default=None)
    key_length: Size | None = field(name="attention.key_length", default=None)
    value_length: Size | None = field(name="attention.value_length", default=None)
    norm_eps: Positive = field(name="attention.layer_norm_rms_epsilon")
    rope_size: Size | None = field(name="rope.dimension_count", default=None)
    theta: Positive = field(name="rope.freq_base", default=10000.0)
    scaling: str = field(name="rope.scaling.type", default="linear")
    factor: Annotated[float, msgspec.Meta(ge=0)] = field(name="rope.scaling.factor", default=0.0)

    @property
    def head_size(self) -> int:
        return self.key_length or self.embedding_length // self.heads


class GemmaKeys(ModelKeys, kw_only=True):
    window: Annotated[int, msgspec.Meta(ge=0)] = field(name="attention.sliding_window", default=0)
    pattern: Size | list[bool | int] = field(name="attention.sliding_window_pattern", default=6)
    local_theta: Positive = field(name="rope.freq_base_swa", default=10000.0)

    @property
    def query_scalar(self) -> int:
        """The file does not hold it. llama.cpp knows the one exception by its depth."""
        is_27b = self.block_count == _GEMMA_27B_LAYERS
        return self.embedding_length // self.heads if is_27b else self.head_size


class Qwen35Keys(ModelKeys, kw_only=True):
    # The last blocks may be a head that drafts further tokens, which we do not run.
    nextn_predict_layers: Count = 0
    full_attention_interval: Size = 4
    recurrent: list[bool | int] | None = field(name="attention.recurrent_layers", default=None)
    conv_taps: Size = field(name="ssm.conv_kernel")
    key_size: Size = field(name="ssm.state_size")
    key_heads: Size = field(name="ssm.group_count")
    value_heads: Size = field(name="ssm.time_step_rank")
    value_width: Size = field(name="ssm.inner_size")


_OWN_KEYS: dict[str, type[ModelKeys]] = {"gemma3": GemmaKeys, "qwen35": Qwen35Keys}


def refuse(header: Header, key: str, reason: str = "which is not supported") -> NoReturn:
    value = header.metadata.get(key)
    raise TunetabError(f"{header.path} sets {key[:100]!r} to {value!r:.100}, {reason}.")


def make_config(header: Header, read_floats: ReadFloats) -> dict[str, Any]:
    """Refuses, by name, whatever would make the decoder compute something else."""
    architecture = _architecture(header)
    keys = _read_keys(header, architecture)
    embedding = header.tensors.get(EMBEDDING)
    if embedding is None:
        raise TunetabError(f"{header.path} lacks the tensor {EMBEDDING}.")
    config: dict[str, Any] = {
        "architectures": [CLASSES[architecture]],
        "model_type": MODEL_TYPES[architecture],
        "vocab_size": embedding.shape[0],
        "hidden_size": keys.embedding_length,
        "intermediate_size": keys.feed_forward_length,
        "num_hidden_layers": keys.block_count,
        "num_attention_heads": keys.heads,
        "num_key_value_heads": keys.kv_heads or keys.heads,
        "head_dim": keys.head_size,
        "max_position_embeddings": keys.context_length,
        "rms_norm_eps": keys.norm_eps,
        "tie_word_embeddings": HEAD not in header.tensors,
        "rope_parameters": _rope(header, keys, architecture, read_floats),
    }
    if isinstance(keys, GemmaKeys):
        config |= _gemma(keys, config["rope_parameters"])
    if isinstance(keys, Qwen35Keys):
        config |= _qwen35(header, keys)
    try:
        read_config(config)
    except TunetabError as error:
        raise TunetabError(f"{header.path}, read as a Hugging Face model: {error}") from error
    return config


def _architecture(header: Header) -> str:
    metadata = header.metadata
    if metadata.get("general.type", "model") != "model":
        refuse(header, "general.type", "so it is not a whole language model")
    if metadata.get("split.count", 0) not in (0, 1):
        refuse(header, "split.count", "so it is one part. Join them with llama-gguf-split --merge")
    architecture = metadata.get("general.architecture")
    if not isinstance(architecture, str) or architecture not in MODEL_TYPES:
        refuse(header, "general.architecture", f"and Tunetab reads {', '.join(MODEL_TYPES)}")
    return architecture


def _read_keys(header: Header, architecture: str) -> ModelKeys:
    shape = _OWN_KEYS.get(architecture, ModelKeys)
    prefix = f"{architecture}."
    own = {k.removeprefix(prefix): v for k, v in header.metadata.items() if k.startswith(prefix)}
    if own.get("rope.scaling.type", "none") not in ("none", "linear"):
        refuse(header, f"{prefix}rope.scaling.type")
    known = _HARMLESS | {entry.encode_name for entry in msgspec.structs.fields(shape)}
    for key, value in own.items():
        if key not in known and value != _NEUTRAL.get(key):
            refuse(header, prefix + key)
        if isinstance(value, float) and not math.isfinite(value):
            refuse(header, prefix + key, "which is not a finite number")
    for key in header.metadata:
        if key.startswith(_ROTATED):
            refuse(header, key)
    try:
        keys = msgspec.convert(own, shape)
    except msgspec.ValidationError as error:
        reason = str(error).replace("`$.", f"`{prefix}")
        raise TunetabError(f"The metadata of {header.path} cannot be used: {reason}") from error
    if not keys.head_size:
        refuse(header, f"{prefix}attention.head_count", "which leaves nothing for each head")
    if keys.value_length not in (None, keys.head_size):
        refuse(header, f"{prefix}attention.value_length", f"and keys have {keys.head_size}")
    return keys


def _rope(
    header: Header, keys: ModelKeys, architecture: str, read_floats: ReadFloats
) -> dict[str, Any]:
    rope: dict[str, Any] = {"rope_type": "default", "rope_theta": keys.theta}
    size = keys.rope_size or keys.head_size
    if architecture == "qwen35":
        fraction = size / keys.head_size
        # Readers multiply and round down.
        exact = int(fraction * keys.head_size) == size
        rope["partial_rotary_factor"] = fraction if exact else math.nextafter(fraction, math.inf)
    elif size != keys.head_size:
        refuse(header, f"{architecture}.rope.dimension_count", f"and heads have {keys.head_size}")
    stretched = keys.scaling == "linear" and keys.factor not in (0, 1)
    if architecture == "llama" and ROPE_DIVISORS in header.tensors:
        if stretched:
            refuse(header, "llama.rope.scaling.factor", f"which cannot go with {ROPE_DIVISORS}")
        scaling = None
        if header.tensors[ROPE_DIVISORS].shape == (size // 2,):
            divisors = read_floats(header, ROPE_DIVISORS)
            scaling = recover_llama3_rope(divisors, theta=keys.theta)
        if scaling is None:
            raise TunetabError(
                f"{ROPE_DIVISORS} of {header.path} is not Llama 3's scaling of RoPE, "
                "and no other is supported."
            )
        return rope | scaling
    return rope | {"rope_type": "linear", "factor": keys.factor} if stretched else rope


def _gemma(keys: GemmaKeys, rope: dict[str, Any]) -> dict[str, Any]:
    sliding = keys.pattern
    if isinstance(sliding, int):
        sliding = [(layer + 1) % sliding != 0 for layer in range(keys.block_count)]
    return {
        "layer_types": [_SLIDING if slides and keys.window else _FULL for slides in sliding],
        "sliding_window": keys.window or keys.context_length,
        "query_pre_attn_scalar": keys.query_scalar,
        "rope_parameters": {
            _FULL: rope,
            _SLIDING: {"rope_type": "default", "rope_theta": keys.local_theta},
        },
    }


def _qwen35(header: Header, keys: Qwen35Keys) -> dict[str, Any]:
    layers = keys.block_count - keys.nextn_predict_layers
    recurrent = keys.recurrent or [
        (layer + 1) % keys.full_attention_interval != 0 for layer in range(layers)
    ]
    if keys.value_width % keys.value_heads:
        refuse(header, "qwen35.ssm.inner_size", f"which is not {keys.value_heads} equal heads")
    return {
        "num_hidden_layers": layers,
        "layer_types": [_LINEAR if recurs else _FULL for recurs in recurrent[:layers]],
        "linear_conv_kernel_dim": keys.conv_taps,
        "linear_key_head_dim": keys.key_size,
        "linear_num_key_heads": keys.key_heads,
        "linear_value_head_dim": keys.value_width // keys.value_heads,
        "linear_num_value_heads": keys.value_heads,
    }
