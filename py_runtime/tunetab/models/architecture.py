"""The settings of the one decoder, and the tensors that they call for."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tunetab.errors import TunetabError
from tunetab.ops.attention import AttentionHeads
from tunetab.ops.delta_rule import DeltaHeads
from tunetab.ops.experts import Experts

# Prompt and canvas pass through the same weights, but for a factor on the output of each layer.
ENCODER = "model.encoder.language_model"
SELF_CONDITIONING = "model.self_conditioning"


@dataclass(frozen=True, kw_only=True)
class Rope:
    theta: float
    size: int  # the leading values of each head that turn
    # Frequencies are divided by this. With a band, as in Llama 3, only those that make fewer than
    # band[0] turns in the original context are; those over band[1] stay, and the rest blend.
    factor: float = 1.0
    band: tuple[float, float] | None = None
    original_positions: int = 0
    position_scale: float = 1.0
    # As in Gemma 4, only this many of the fastest pairs turn. None: all of them.
    turning_pairs: int | None = None

    def overridden(self, theta: float | None, scale: float | None) -> "Rope":
        """A scale replaces the model's own linear one, and comes on top of a band."""
        rope = replace(self, theta=theta or self.theta)
        if scale is None:
            return rope
        return replace(rope, position_scale=scale, factor=self.factor if self.band else 1.0)

    def frequencies(self) -> NDArray[np.float32]:
        exponents = np.arange(0, self.size, 2, dtype=np.float32) / np.float32(self.size)
        # Rounded to f32 where transformers rounds: a last bit shows at position 8,000.
        plain = 1 / (self.theta ** exponents.astype(np.float64)).astype(np.float32)
        kept = np.zeros_like(plain)
        if self.band:
            low, high = self.band
            turns = plain * self.original_positions / (2 * math.pi)
            kept = np.clip((turns - low) / (high - low), 0, 1)
        scaled = kept * plain + (1 - kept) * plain / self.factor
        if self.turning_pairs is not None:
            scaled[self.turning_pairs :] = 0
        return (scaled * self.position_scale).astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class Attention(AttentionHeads):
    rope: Rope
    qk_norm: bool = False
    qkv_bias: bool = False
    # q_proj also makes a sigmoid gate on the output, held after each head's query.
    output_gate: bool = False
    value_norm: bool = False  # with no gain
    # There is no v_proj: the values start from what k_proj gives.
    keys_as_values: bool = False

    def linear_shapes(self, hidden: int) -> dict[str, tuple[int, int]]:
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        return {
            "self_attn.q_proj": (2 * queries if self.output_gate else queries, hidden),
            "self_attn.k_proj": (keys, hidden),
            **({} if self.keys_as_values else {"self_attn.v_proj": (keys, hidden)}),
            "self_attn.o_proj": (hidden, queries),
        }

    def other_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        if self.qk_norm:
            shapes |= {f"self_attn.{name}_norm.weight": (self.head_size,) for name in "qk"}
        if self.qkv_bias:
            for module, (outputs, _) in list(self.linear_shapes(0).items())[:3]:
                shapes[f"{module}.bias"] = (outputs,)
        return shapes


@dataclass(frozen=True, kw_only=True)
class DeltaNet(DeltaHeads):
    conv_taps: int

    def linear_shapes(self, hidden: int) -> dict[str, tuple[int, int]]:
        values = self.value_heads * self.value_size
        return {
            "linear_attn.in_proj_qkv": (self.channels, hidden),
            "linear_attn.in_proj_z": (values, hidden),
            "linear_attn.in_proj_b": (self.value_heads, hidden),
            "linear_attn.in_proj_a": (self.value_heads, hidden),
            "linear_attn.out_proj": (hidden, values),
        }

    def other_shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            "linear_attn.conv1d.weight": (self.channels, 1, self.conv_taps),
            "linear_attn.A_log": (self.value_heads,),
            "linear_attn.dt_bias": (self.value_heads,),
            "linear_attn.norm.weight": (self.value_size,),
        }


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    model_type: str
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    # What mixes the tokens in each layer.
    mixers: tuple[Attention | DeltaNet, ...]
    max_positions: int
    norm_eps: float
    tied_embeddings: bool
    activation: Literal["silu", "gelu"] = "silu"
    embedding_scale: float = 1.0
    # Norms scale by this plus their weight, except DeltaNet's own.
    norm_offset: float = 0.0
    # The output of the mixer and of the MLP is normalised too.
    sandwich_norms: bool = False
    # They work beside each layer's MLP, as in Gemma 4.
    experts: Experts | None = None
    logit_cap: float | None = None
    # Set for a block-diffusion model, which writes this many tokens at a time.
    canvas_length: int | None = None

    @property
    def layers(self) -> int:
        return len(self.mixers)

    @property
    def delta_net(self) -> DeltaNet | None:
        return next((mixer for mixer in self.mixers if isinstance(mixer, DeltaNet)), None)

    def linear_shapes(self) -> dict[str, tuple[int, int]]:
        """(outputs, inputs) of every linear module, by module path. Experts are not among them."""
        hidden, inner = self.hidden_size, self.intermediate_size
        mlp = {
            "gate_proj": (inner, hidden),
            "up_proj": (inner, hidden),
            "down_proj": (hidden, inner),
        }
        feed_forward = {f"mlp.{module}": shape for module, shape in mlp.items()}
        if self.experts:
            feed_forward["router.proj"] = (self.experts.count, hidden)
        shapes = {
            f"model.layers.{layer}.{module}": shape
            for layer, mixer in enumerate(self.mixers)
            for module, shape in (mixer.linear_shapes(hidden) | feed_forward).items()
        }
        if self.canvas_length:
            shapes |= {f"{SELF_CONDITIONING}.{module}": shape for module, shape in mlp.items()}
        return shapes

    def linear_groups(self) -> list[list[str]]:
        """The paths of `linear_shapes`, with those that read the same input together."""
        groups: dict[str, list[str]] = {}
        for path in self.linear_shapes():
            parent, _, name = path.rpartition(".")
            writes_back = name in ("o_proj", "out_proj", "down_proj")
            groups.setdefault(path if writes_back else parent, []).append(path)
        return list(groups.values())

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor that the decoder reads, by its name in a text-only checkpoint."""
        table = (self.vocab_size, self.hidden_size)
        shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens.weight": table}
        shapes |= {f"{path}.weight": shape for path, shape in self.linear_shapes().items()}
        norms = ["input", "post_attention"]
        if self.sandwich_norms:
            norms += ["pre_feedforward", "post_feedforward"]
        for layer, mixer in enumerate(self.mixers):
            own = {f"{norm}_layernorm.weight": (self.hidden_size,) for norm in norms}
            for name, shape in (mixer.other_shapes() | own | self._expert_shapes()).items():
                shapes[f"model.layers.{layer}.{name}"] = shape
        if self.canvas_length:
            shapes[f"{SELF_CONDITIONING}.pre_norm.weight"] = (self.hidden_size,)
            for side in ("model", ENCODER):
                shapes |= {f"{side}.layers.{n}.layer_scalar": (1,) for n in range(self.layers)}
        shapes["model.norm.weight"] = (self.hidden_size,)
        if not self.tied_embeddings:
            shapes["lm_head.weight"] = table
        return shapes

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.weight_shapes().values()))

    def _expert_shapes(self) -> dict[str, tuple[int, ...]]:
        """The experts' matrices are stacked, so that they quantise and stream like any other."""
        if not self.experts:
            return {}
        count, inner, hidden = self.experts.count, self.experts.inner_size, self.hidden_size
        return {
            "experts.gate_up_proj": (count * 2 * inner, hidden),
            "experts.down_proj": (count * hidden, inner),
            "router.scale": (hidden,),
            "router.per_expert_scale": (count,),
            "pre_feedforward_layernorm_2.weight": (hidden,),
            "post_feedforward_layernorm_1.weight": (hidden,),
            "post_feedforward_layernorm_2.weight": (hidden,),
        }

    def require_trainable(self) -> None:
        if self.canvas_length:
            raise TunetabError(
                "DiffusionGemma is a block-diffusion model. Tunetab generates text with it, but "
                "cannot train it or give it an adapter. Choose another model to train."
            )

    def require_next_token(self, what: str) -> None:
        if self.canvas_length:
            raise TunetabError(
                f"A block-diffusion model predicts no next token, so it has no {what}. "
                "canvas_logits and canvas_step give what it predicts."
            )

    def check_token_ids(self, ids: ArrayLike) -> None:
        values = np.asarray(ids)
        if values.dtype.kind not in "iu":
            raise TunetabError(f"Token ids must be whole numbers, not {values.dtype}.")
        for outside in values[(values < 0) | (values >= self.vocab_size)][:1]:
            raise TunetabError(f"Token id {outside} is outside a vocabulary of {self.vocab_size}.")
