"""How llama.cpp names and arranges the tensors of a Hugging Face model, in both directions."""

import re
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tunetab.errors import TunetabError
from tunetab.formats.arrays import Floats

# GGUF's architectures, with the model_type of each one's text model.
MODEL_TYPES = {
    "llama": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen35": "qwen3_5_text",
    "gemma3": "gemma3_text",
}
EMBEDDING, HEAD, ROPE_DIVISORS = "token_embd.weight", "output.weight", "rope_freqs.weight"
# Some converters join these tensors of a block, rows after rows.
FUSED = {
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
}

_OUTSIDE_BLOCKS = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
}
_IN_BLOCKS = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.conv1d": "ssm_conv1d",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "linear_attn.norm": "ssm_norm",
    "linear_attn.out_proj": "ssm_out",
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
# These scale norms by 1 + w, and GGUF stores the sum. Only they have a post_attention_norm.
_OFFSET_NORMS = ("qwen35", "gemma3")
_NAME = re.compile(r"(?:model\.layers\.(?P<layer>\d+)\.)?(?P<module>.+?)(?P<kind>\.weight|\.bias|)")

Item = TypeVar("Item", bound=np.generic)


def _parts(name: str) -> tuple[str | None, str, str]:
    match = _NAME.fullmatch(name)
    return (match["layer"], match["module"], match["kind"]) if match else (None, name, "")


@dataclass(frozen=True, kw_only=True)
class GgufLayout:
    """Every `name` is that of a text-only Hugging Face checkpoint."""

    architecture: str
    head_size: int
    # DeltaNet's.
    key_heads: int = 1
    value_heads: int = 1
    value_size: int = 1

    def gguf_name(self, name: str) -> str:
        layer, module, kind = _parts(name)
        names = _OUTSIDE_BLOCKS if layer is None else _IN_BLOCKS
        if module not in names:
            raise TunetabError(f"GGUF has no name for the tensor {name}.")
        if layer is None:
            return names[module] + kind
        if module == "post_attention_layernorm" and self.architecture not in _OFFSET_NORMS:
            module = "pre_feedforward_layernorm"
        return f"blk.{layer}.{names[module]}{kind}"

    def row_order(self, name: str, rows: int) -> NDArray[np.intp]:
        """GGUF's row i is row `order[i]` of the Hugging Face tensor, or of its LoRA B."""
        module, order = _parts(name)[1], np.arange(rows)
        if self.architecture == "llama" and module in ("self_attn.q_proj", "self_attn.k_proj"):
            # llama.cpp's RoPE turns neighbours, where transformers pairs the halves of a head.
            return order.reshape(-1, 2, self.head_size // 2).swapaxes(1, 2).ravel()
        match module.removeprefix("linear_attn."):
            case "in_proj_qkv" | "conv1d" | "in_proj_z":
                size = self.value_size
            case "in_proj_a" | "in_proj_b" | "A_log" | "dt_bias":
                size = 1
            case _:
                return order
        values = order[rows - self.value_heads * size :]  # after the queries and keys, if any
        values[:] = values.reshape(-1, size)[self._value_head_order()].ravel()
        return order

    def column_blocks(self, name: str) -> tuple[int, ...] | None:
        """As `TensorEntry.column_blocks`, for the tensor or its LoRA A."""
        order = self._value_head_order()
        moved = _parts(name)[1] == "linear_attn.out_proj" and order != sorted(order)
        return tuple(order) if moved else None

    def _value_head_order(self) -> list[int]:
        """transformers keeps the value heads of a key head together; llama.cpp deals them out."""
        group = self.value_heads // self.key_heads
        return [key * group + turn for turn in range(group) for key in range(self.key_heads)]

    def _gains_one(self, name: str) -> bool:
        module = _parts(name)[1]
        is_norm = module.endswith("norm") and module != "linear_attn.norm"
        return is_norm and self.architecture in _OFFSET_NORMS

    def to_gguf(self, name: str, values: Floats) -> Floats:
        values = values[self.row_order(name, len(values))]
        if blocks := self.column_blocks(name):
            values = take_column_blocks(values, blocks)
        if name.endswith(".conv1d.weight"):
            return values[:, 0]
        if name.endswith(".A_log"):
            return np.negative(np.exp(values))
        return values + np.float32(1) if self._gains_one(name) else values

    def from_gguf(self, name: str, values: Floats) -> Floats:
        values = values[np.argsort(self.row_order(name, len(values)))]
        if blocks := self.column_blocks(name):
            values = take_column_blocks(values, np.argsort(blocks))
        if name.endswith(".conv1d.weight"):
            return values.reshape(len(values), 1, -1)
        if name.endswith(".A_log"):
            if not (values < 0).all():
                raise TunetabError(
                    f"{self.gguf_name(name)} holds decay rates that are not negative."
                )
            return np.log(-values)
        return values - np.float32(1) if self._gains_one(name) else values


def take_column_blocks(
    matrix: NDArray[Item], blocks: tuple[int, ...] | NDArray[np.intp]
) -> NDArray[Item]:
    """Also right for rows of packed bytes, if each block of columns is whole packed blocks."""
    return matrix.reshape(len(matrix), len(blocks), -1).take(blocks, axis=1).reshape(matrix.shape)
