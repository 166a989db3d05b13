"""The one forward pass, for every family and for training, prefill and decoding."""

from dataclasses import dataclass, field
from functools import partial

from tunetab.graph.autograd import recomputed
from tunetab.graph.tensor import Tensor
from tunetab.graph.trace import Scalar, declare_constant
from tunetab.models.architecture import Attention, DeltaNet, Rope
from tunetab.models.cache import Cache
from tunetab.models.layout import Layout
from tunetab.models.lora import Adapter
from tunetab.models.model import Model
from tunetab.ops.attention import attention
from tunetab.ops.blocks import pick_blocks
from tunetab.ops.convolution import causal_convolution
from tunetab.ops.delta_rule import delta_rule
from tunetab.ops.gated import gated
from tunetab.ops.linear import Lora, linear
from tunetab.ops.norm import rms_norm
from tunetab.ops.rope import rope, rope_angles
from tunetab.ops.rows import look_up, store_rows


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
        blocks = _Blocks(self, layout)
        x = look_up(self.model.embedding, layout.tokens, scale=config.embedding_scale)
        for layer in range(config.layers):
            block = partial(blocks.block, layer)
            x = recomputed(block, x) if self.recompute else block(x)
        return x

    def final_norm(self, x: Tensor) -> Tensor:
        return self.norm("model.norm", x)

    def norm(self, module: str, x: Tensor, *, residual: Tensor | None = None) -> Tensor:
        config, gain = self.model.config, self.model.tensor(f"{module}.weight")
        return rms_norm(x, gain, eps=config.norm_eps, offset=config.norm_offset, residual=residual)

    def linear(self, module: str, x: Tensor, *, addend: Tensor | None = None) -> Tensor:
        lora = None
        if self.adapter and (matrices := self.adapter.matrices(module)):
            scale = self.adapter.scale if self.adapter_scale is None else self.adapter_scale
            lora = Lora(*matrices, scale)
        if order := self.model.input_order(module):
            x = pick_blocks(x, order, size=x.width // len(order))
        return linear(x, self.model.tensor(f"{module}.weight"), lora=lora, addend=addend)


@dataclass(frozen=True)
class _Blocks:
    """The layers, during one forward pass."""

    decoder: Decoder
    layout: Layout
    angles: dict[Rope, Tensor] = field(default_factory=dict)

    def block(self, layer: int, x: Tensor) -> Tensor:
        decoder, config = self.decoder, self.decoder.model.config
        path, mixer = f"model.layers.{layer}", config.mixers[layer]

        def add(x: Tensor, module: str, inner: Tensor, norm: str) -> Tensor:
            if config.sandwich_norms:
                y = decoder.linear(f"{path}.{module}", inner)
                return decoder.norm(f"{path}.{norm}_layernorm", y, residual=x)
            return decoder.linear(f"{path}.{module}", inner, addend=x)

        normed = decoder.norm(f"{path}.input_layernorm", x)
        if isinstance(mixer, Attention):
            x = add(x, "self_attn.o_proj", self._attend(layer, mixer, normed), "post_attention")
        else:
            x = add(x, "linear_attn.out_proj", self._recur(layer, mixer, normed), "post_attention")
        before_mlp = "pre_feedforward" if config.sandwich_norms else "post_attention"
        normed = decoder.norm(f"{path}.{before_mlp}_layernorm", x)
        gate, up = (decoder.linear(f"{path}.mlp.{name}_proj", normed) for name in ("gate", "up"))
        return add(x, "mlp.down_proj", gated(gate, up, config.activation), "post_feedforward")

    def _attend(self, layer: int, mixer: Attention, x: Tensor) -> Tensor:
        decoder, layout, size = self.decoder, self.layout, mixer.head_size
        path = f"model.layers.{layer}.self_attn"

        def project(name: str) -> Tensor:
            bias = decoder.model.tensor(f"{path}.{name}_proj.bias") if mixer.qkv_bias else None
            return decoder.linear(f"{path}.{name}_proj", x, addend=bias)

        q, k, v = map(project, "qkv")
        gate = None
        if mixer.output_gate:
            q, gate = (pick_blocks(q, range(i, 2 * mixer.heads, 2), size=size) for i in (0, 1))
        if mixer.qk_norm:
            q, k = decoder.norm(f"{path}.q_norm", q), decoder.norm(f"{path}.k_norm", k)
        if mixer.rope not in self.angles:
            table = rope_angles(mixer.rope.frequencies(), layout.max_positions)
            self.angles[mixer.rope] = declare_constant(table)
        q, k = (rope(y, layout.positions, self.angles[mixer.rope], head_size=size) for y in (q, k))
        if decoder.cache:
            keys, values = decoder.cache.layers[layer]
            store_rows(keys, layout.positions, k)
            store_rows(values, layout.positions, v)
            k, v = keys, values
        y = attention(q, k, v, layout.spans, head_size=size, scale=mixer.scale, window=mixer.window)
        return y if gate is None else gated(gate, y, "sigmoid")

    def _recur(self, layer: int, mixer: DeltaNet, x: Tensor) -> Tensor:
        decoder, layout, model = self.decoder, self.layout, self.decoder.model
        path = f"model.layers.{layer}.linear_attn"
        names = ("qkv", "z", "a", "b")
        qkv, z, a, b = (decoder.linear(f"{path}.in_proj_{name}", x) for name in names)
        history, states = decoder.cache.layers[layer] if decoder.cache else (None, None)
        kernel = model.tensor(f"{path}.conv1d.weight")
        mixed = causal_convolution(qkv, kernel, layout.positions, history=history)
        if history is not None:
            store_rows(history, layout.history_rows, qkv)
        y = delta_rule(
            mixed,
            a,
            b,
            a_log=model.tensor(f"{path}.A_log"),
            dt_bias=model.tensor(f"{path}.dt_bias"),
            segments=layout.segments,
            heads=mixer,
            states=states,
        )
        normed = rms_norm(y, model.tensor(f"{path}.norm.weight"), eps=model.config.norm_eps)
        return gated(z, normed, "silu")
