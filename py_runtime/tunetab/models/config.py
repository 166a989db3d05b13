"""Reads a Hugging Face config.json into the settings of the one decoder."""

from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from tunetab.errors import TunetabError

Count = Annotated[int, msgspec.Meta(gt=0)]


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    model_type: str
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    max_positions: int
    norm_eps: float
    rope_theta: float
    tied_embeddings: bool
    qk_norm: bool

    def linear_shapes(self) -> dict[str, tuple[int, int]]:
        """(outputs, inputs) of every linear module that LoRA can adapt, by module path."""
        hidden, inner = self.hidden_size, self.intermediate_size
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        block = {
            "self_attn.q_proj": (queries, hidden),
            "self_attn.k_proj": (keys, hidden),
            "self_attn.v_proj": (keys, hidden),
            "self_attn.o_proj": (hidden, queries),
            "mlp.gate_proj": (inner, hidden),
            "mlp.up_proj": (inner, hidden),
            "mlp.down_proj": (hidden, inner),
        }
        return {
            f"model.layers.{layer}.{module}": shape
            for layer in range(self.layers)
            for module, shape in block.items()
        }

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor that the decoder reads, by Hugging Face name."""
        table = (self.vocab_size, self.hidden_size)
        shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens": table, **self.linear_shapes()}
        norms = {"input_layernorm": self.hidden_size, "post_attention_layernorm": self.hidden_size}
        if self.qk_norm:
            norms |= {"self_attn.q_norm": self.head_size, "self_attn.k_norm": self.head_size}
        for layer in range(self.layers):
            shapes |= {f"model.layers.{layer}.{norm}": (width,) for norm, width in norms.items()}
        shapes["model.norm"] = (self.hidden_size,)
        if not self.tied_embeddings:
            shapes["lm_head"] = table
        return {f"{module}.weight": shape for module, shape in shapes.items()}

    def check_token_ids(self, ids: ArrayLike) -> None:
        values = np.asarray(ids)
        if values.dtype.kind not in "iu":
            raise TunetabError(f"Token ids must be whole numbers, not {values.dtype}.")
        for outside in values[(values < 0) | (values >= self.vocab_size)][:1]:
            raise TunetabError(f"Token id {outside} is outside a vocabulary of {self.vocab_size}.")


class _Published(msgspec.Struct, kw_only=True):
    """The keys of config.json that we read, with transformers' defaults."""

    model_type: str
    vocab_size: Count
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Count
    num_attention_heads: Count
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    max_position_embeddings: Count = 2048
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    tie_word_embeddings: bool = False


def read_config(published: dict[str, Any]) -> ModelConfig:
    """Refuses, by name, whatever would make the decoder compute something else."""
    model_type = published.get("model_type")
    if model_type not in ("llama", "qwen3"):
        raise TunetabError(f"The architecture {model_type!r} is not supported.")
    given = msgspec.convert(published, _Published)
    rope = published.get("rope_parameters") or {}
    return ModelConfig(
        model_type=given.model_type,
        vocab_size=given.vocab_size,
        hidden_size=given.hidden_size,
        intermediate_size=given.intermediate_size,
        layers=given.num_hidden_layers,
        heads=given.num_attention_heads,
        kv_heads=given.num_key_value_heads or given.num_attention_heads,
        head_size=given.head_dim or given.hidden_size // given.num_attention_heads,
        max_positions=given.max_position_embeddings,
        norm_eps=given.rms_norm_eps,
        rope_theta=rope.get("rope_theta", given.rope_theta),
        tied_embeddings=given.tie_word_embeddings,
        qk_norm=model_type == "qwen3",
    )
