"""The one forward pass, for every family and for training, prefill and decoding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest

import numpy as np

from tunetab.graph.autograd import recomputed
from tunetab.graph.tensor import Tensor
from tunetab.graph.trace import Scalar, declare_constant
from tunetab.models.architecture import ENCODER, SELF_CONDITIONING, Attention, DeltaNet, Rope
from tunetab.models.cache import Cache
from tunetab.models.layout import Layout
from tunetab.models.lora import Adapter
from tunetab.models.model import Model
from tunetab.ops.attention import attention, cached_attention
from tunetab.ops.blocks import pick_blocks
from tunetab.ops.convolution import causal_convolution
from tunetab.ops.delta_rule import delta_rule, delta_step
from tunetab.ops.dropout import Dropout
from tunetab.ops.experts import Experts, ExpertWeights, mixture_of_experts
from tunetab.ops.gated import gated
from tunetab.ops.kv_cache import store_key_values
from tunetab.ops.linear import Layer, Lora, linear
from tunetab.ops.norm import rms_norm
from tunetab.ops.product import product
from tunetab.ops.rope import rope, rope_angles
from tunetab.ops.rows import look_up, store_rows
from tunetab.ops.scaling import scaled
from tunetab.ops.vocabulary import logits_of


@dataclass(frozen=True)
class Decoder:
    model: Model
    adapter: Adapter | None = None
    # Replaces the adapter's own scale.
    adapter_scale: Scalar | None = None
    dropout: Dropout | None = None  # of the adapter's inputs
    cache: Cache | None = None
    # This many of the first blocks keep only their input, and run again in the backward pass.
    recomputed_blocks: int = 0
    # llama.cpp's overrides: another theta, and a factor on every position.
    rope_base: float | None = None
    rope_scale: float | None = None
    # Called while tracing, with each linear module's "<path>.input" and each layer's output.
    observe: Callable[[str, Tensor], object] = lambda name, tensor: None

    def __call__(self, layout: Layout, self_conditioning: Tensor | None = None) -> Tensor:
        """The residual stream after the last block, before `final_norm`.

        A canvas takes `self_conditioning`: each position's mean embedding under the last step's
        prediction, or zeros.
        """
        config = self.model.config
        blocks = _Blocks(self, layout)
        x = look_up(self.model.embedding, layout.tokens, scale=config.embedding_scale)
        if self_conditioning is not None:
            x = blocks.conditioned(x, self_conditioning)
        for layer in range(config.layers):
            block = partial(blocks.block, layer)
            x = recomputed(block, x) if layer < self.recomputed_blocks else block(x)
            self.observe(f"model.layers.{layer}", x)
        return x

    def final_norm(self, x: Tensor) -> Tensor:
        return self.norm("model.norm", x)

    def norm(self, module: str, x: Tensor, *, residual: Tensor | None = None) -> Tensor:
        config, gain = self.model.config, self.model.tensor(f"{module}.weight")
        return rms_norm(x, gain, eps=config.norm_eps, offset=config.norm_offset, residual=residual)

    def logits(self, x: Tensor) -> Tensor:
        """Of a few rows of the residual stream, padded to a multiple of 4."""
        return logits_of(self.final_norm(x), self.model.head)

    def linear(
        self, group: Sequence[str], x: Tensor, addends: Sequence[Tensor] = ()
    ) -> list[Tensor]:
        """Applies one of the config's `linear_groups`."""
        adapter, lora = self.adapter, None
        if adapter and (a := adapter.stacked_a(group)):
            scale = adapter.scale if self.adapter_scale is None else self.adapter_scale
            lora = Lora(a, scale, self.dropout.at(group[0]) if self.dropout else None)
        layers = []
        for path, addend in zip_longest(group, addends):
            self.observe(f"{path}.input", x)
            b_transposed = adapter.b_transposed(path) if adapter else None
            layers.append(Layer(self.model.tensor(f"{path}.weight"), b_transposed, addend))
        if order := self.model.input_order(group[0]):
            x = pick_blocks(x, order, size=x.width // len(order))
        return linear(x, layers, lora)


@dataclass(frozen=True)
class _Blocks:
    """The layers, during one forward pass."""

    decoder: Decoder
    layout: Layout
    angles: dict[Rope, Tensor] = field(default_factory=dict)
    ones: dict[int, Tensor] = field(default_factory=dict)

    def conditioned(self, x: Tensor, signal: Tensor) -> Tensor:
        inner = self._mlp_inner(SELF_CONDITIONING, f"{SELF_CONDITIONING}.pre_norm", signal)
        (y,) = self.decoder.linear([f"{SELF_CONDITIONING}.down_proj"], inner, [x])
        return self._norm_without_gain(y, y.width)

    def block(self, layer: int, x: Tensor) -> Tensor:
        decoder, config = self.decoder, self.decoder.model.config
        path, mixer = f"model.layers.{layer}", config.mixers[layer]

        def add(x: Tensor, module: str, inner: Tensor, norm: str) -> Tensor:
            if config.sandwich_norms:
                (y,) = decoder.linear([f"{path}.{module}"], inner)
                return decoder.norm(f"{path}.{norm}_layernorm", y, residual=x)
            return decoder.linear([f"{path}.{module}"], inner, [x])[0]

        normed = decoder.norm(f"{path}.input_layernorm", x)
        if isinstance(mixer, Attention):
            x = add(x, "self_attn.o_proj", self._attend(layer, mixer, normed), "post_attention")
        else:
            x = add(x, "linear_attn.out_proj", self._recur(layer, mixer, normed), "post_attention")
        before_mlp = "pre_feedforward" if config.sandwich_norms else "post_attention"
        inner = self._mlp_inner(f"{path}.mlp", f"{path}.{before_mlp}_layernorm", x)
        if not config.experts:
            return add(x, "mlp.down_proj", inner, "post_feedforward")

        norm = f"{path}.post_feedforward_layernorm"
        y = decoder.norm(f"{norm}_1", *decoder.linear([f"{path}.mlp.down_proj"], inner))
        y = decoder.norm(f"{norm}_2", self._consult(path, config.experts, x), residual=y)
        side = "model" if self.layout.canvas else ENCODER
        factor = decoder.model.tensor(f"{side}.layers.{layer}.layer_scalar")
        return scaled(decoder.norm(norm, y, residual=x), factor)

    def _mlp_inner(self, mlp: str, norm: str, x: Tensor) -> Tensor:
        decoder = self.decoder
        gate, up = decoder.linear([f"{mlp}.gate_proj", f"{mlp}.up_proj"], decoder.norm(norm, x))
        return gated(gate, up, decoder.model.config.activation)

    def _consult(self, path: str, experts: Experts, x: Tensor) -> Tensor:
        model, config = self.decoder.model, self.decoder.model.config
        routed = rms_norm(x, model.tensor(f"{path}.router.scale"), eps=config.norm_eps)
        router = model.tensor(f"{path}.router.proj.weight")
        scores = product(routed, router, transposed=True, scale=config.hidden_size**-0.5)
        weights = ExpertWeights(
            model.table(f"{path}.experts.gate_up_proj"),
            model.table(f"{path}.experts.down_proj"),
            model.tensor(f"{path}.router.per_expert_scale"),
        )
        normed = self.decoder.norm(f"{path}.pre_feedforward_layernorm_2", x)
        return mixture_of_experts(normed, scores, weights, experts, config.activation)

    def _norm_without_gain(self, x: Tensor, size: int) -> Tensor:
        if size not in self.ones:
            self.ones[size] = declare_constant(np.ones((1, size), np.float32))
        return rms_norm(x, self.ones[size], eps=self.decoder.model.config.norm_eps)

    def _attend(self, layer: int, mixer: Attention, x: Tensor) -> Tensor:
        decoder, layout, size = self.decoder, self.layout, mixer.head_size
        path = f"model.layers.{layer}.self_attn"
        group = [f"{path}.{name}_proj" for name in ("qk" if mixer.keys_as_values else "qkv")]
        biases = [decoder.model.tensor(f"{module}.bias") for module in group if mixer.qkv_bias]
        projected = decoder.linear(group, x, biases)
        q, k, v = projected[0], projected[1], projected[-1]
        if mixer.value_norm:
            v = self._norm_without_gain(v, size)
        if layout.canvas and mixer.window:
            # The window does not slide over a canvas: all of it sees what its first row would.
            mixer = replace(mixer, window=mixer.window - 1 + x.rows.capacity)
        gate = None
        if mixer.output_gate:
            q, gate = (pick_blocks(q, range(i, 2 * mixer.heads, 2), size=size) for i in (0, 1))
        if mixer.qk_norm:
            q, k = decoder.norm(f"{path}.q_norm", q), decoder.norm(f"{path}.k_norm", k)
        angles = self._angles(mixer)
        q, k = (rope(y, layout.places, angles, head_size=size) for y in (q, k))
        if decoder.cache:
            cached = decoder.cache.attention[layer]
            store_key_values(cached, layout.places, k, v, head_size=size)
            y = cached_attention(q, cached, layout.spans, mixer, decoding=layout.decoding)
        else:
            y = attention(q, k, v, layout.spans, mixer)
        return y if gate is None else gated(gate, y, "sigmoid")

    def _angles(self, mixer: Attention) -> Tensor:
        settings = mixer.rope
        # As in llama.cpp, the overrides leave a sliding layer's own RoPE alone.
        if mixer.window is None or not self.decoder.model.config.sandwich_norms:
            settings = settings.overridden(self.decoder.rope_base, self.decoder.rope_scale)
        if settings not in self.angles:
            table = rope_angles(settings.frequencies(), self.layout.max_positions)
            self.angles[settings] = declare_constant(table)
        return self.angles[settings]

    def _recur(self, layer: int, mixer: DeltaNet, x: Tensor) -> Tensor:
        decoder, layout, model = self.decoder, self.layout, self.decoder.model
        path = f"model.layers.{layer}.linear_attn"
        group = [f"{path}.in_proj_{name}" for name in ("qkv", "z", "b", "a")]
        qkv, z, b, a = decoder.linear(group, x)
        history, states = decoder.cache.recurrent[layer] if decoder.cache else (None, None)
        kernel = model.tensor(f"{path}.conv1d.weight")
        mixed = causal_convolution(
            qkv, kernel, layout.places, history=history, remember=layout.decoding
        )
        decay = {name.lower(): model.tensor(f"{path}.{name}") for name in ("A_log", "dt_bias")}
        if states and layout.decoding:
            y = delta_step(mixed, a, b, places=layout.places, heads=mixer, states=states, **decay)
        else:
            if history:
                store_rows(history, layout.history_rows, qkv)
            y = delta_rule(
                mixed, a, b, segments=layout.segments, heads=mixer, states=states, **decay
            )
        normed = rms_norm(y, model.tensor(f"{path}.norm.weight"), eps=model.config.norm_eps)
        return gated(z, normed, "silu")
