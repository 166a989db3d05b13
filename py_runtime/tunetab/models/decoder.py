"""The one forward pass, for training, prefill and decoding."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tunetab.graph.autograd import recomputed
from tunetab.graph.tensor import Tensor
from tunetab.graph.trace import Scalar, declare_constant
from tunetab.models.cache import Cache
from tunetab.models.layout import Layout
from tunetab.models.lora import Adapter
from tunetab.models.model import Model
from tunetab.ops.attention import attention
from tunetab.ops.gated import gated
from tunetab.ops.linear import Lora, linear
from tunetab.ops.norm import rms_norm
from tunetab.ops.rope import rope, rope_angles
from tunetab.ops.rows import look_up


@dataclass(frozen=True)
class Decoder:
    model: Model
    adapter: Adapter | None = None
    # Replaces the adapter's own scale.
    adapter_scale: Scalar | None = None
    cache: Cache | None = None
    # Keep only each block's input, and run the block again in the backward pass.
    recompute: bool = False

    def __call__(self, layout: Layout) -> Tensor:
        """The residual stream after the last block, before `final_norm`."""
        config = self.model.config
        exponents = np.arange(0, config.head_size, 2, dtype=np.float32) / config.head_size
        frequencies = 1 / np.float32(config.rope_theta) ** exponents
        angles = declare_constant(rope_angles(frequencies, layout.max_positions))
        x = look_up(self.model.embedding, layout.tokens)
        for layer in range(config.layers):
            block = partial(self._block, layer, layout, angles)
            x = recomputed(block, x) if self.recompute else block(x)
        return x

    def final_norm(self, x: Tensor) -> Tensor:
        return self._norm("model.norm", x)

    def _block(self, layer: int, layout: Layout, angles: Tensor, x: Tensor) -> Tensor:
        path = f"model.layers.{layer}"
        normed = self._norm(f"{path}.input_layernorm", x)
        mixed = self._attend(layer, layout, angles, normed)
        x = self._linear(f"{path}.self_attn.o_proj", mixed, residual=x)
        normed = self._norm(f"{path}.post_attention_layernorm", x)
        gate = self._linear(f"{path}.mlp.gate_proj", normed)
        up = self._linear(f"{path}.mlp.up_proj", normed)
        return self._linear(f"{path}.mlp.down_proj", gated(gate, up, "silu"), residual=x)

    def _attend(self, layer: int, layout: Layout, angles: Tensor, x: Tensor) -> Tensor:
        config = self.model.config
        path = f"model.layers.{layer}.self_attn"
        q, k, v = (self._linear(f"{path}.{name}_proj", x) for name in "qkv")
        if config.qk_norm:
            q, k = self._norm(f"{path}.q_norm", q), self._norm(f"{path}.k_norm", k)
        q, k = (rope(y, layout.positions, angles, head_size=config.head_size) for y in (q, k))
        if self.cache:
            k, v = self.cache.extend(layer, layout.positions, k, v)
        scale = config.head_size**-0.5
        return attention(q, k, v, layout.spans, head_size=config.head_size, scale=scale)

    def _norm(self, module: str, x: Tensor) -> Tensor:
        return rms_norm(x, self.model.weight(module), eps=self.model.config.norm_eps)

    def _linear(self, module: str, x: Tensor, *, residual: Tensor | None = None) -> Tensor:
        lora = None
        if self.adapter and (matrices := self.adapter.matrices(module)):
            scale = self.adapter.scale if self.adapter_scale is None else self.adapter_scale
            lora = Lora(*matrices, scale)
        return linear(x, self.model.weight(module), lora=lora, residual=residual)
