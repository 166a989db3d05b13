"""The keys that tell llama.cpp a model's architecture: the reverse of `gguf.config`."""

from dataclasses import replace
from typing import Any, NoReturn

import msgspec
import numpy as np

from tunetab.errors import TunetabError
from tunetab.formats.arrays import Floats
from tunetab.gguf.config import GemmaKeys, ModelKeys, Qwen35Keys
from tunetab.models.architecture import Attention, ModelConfig


def _refuse(feature: str) -> NoReturn:
    raise TunetabError(
        f"llama.cpp would compute something else for this model: it has no way to say {feature}. "
        "Export it as a merged model for transformers."
    )


class GgufArchitecture:
    def __init__(self, config: ModelConfig, name: str) -> None:
        self._config, self._name = config, name
        kinds = {x.window: x for x in config.mixers if isinstance(x, Attention)}
        if not kinds:
            _refuse("that no layer has attention")
        self._sliding = next((x for x in kinds.values() if x.window), None)
        self._full = kinds.get(None) or kinds.popitem()[1]
        if self._sliding and name != "gemma3":
            _refuse(f"that layers of {name} have a sliding window")
        if self._sliding and self._sliding.rope.factor != 1:
            _refuse("that layers with a sliding window scale their positions")
        if self._full.rope.band and name != "llama":
            _refuse(f"that {name} scales positions as Llama 3 does")
        self._keys = self._read_keys()

    def _read_keys(self) -> ModelKeys:
        config, full = self._config, self._full
        stretched = full.rope.factor != 1 and not full.rope.band
        common: dict[str, Any] = {
            "block_count": config.layers,
            "context_length": config.max_positions,
            "embedding_length": config.hidden_size,
            "feed_forward_length": config.intermediate_size,
            "heads": full.heads,
            "kv_heads": full.kv_heads,
            "key_length": full.head_size,
            "value_length": full.head_size,
            "norm_eps": float(config.norm_eps),
            "rope_size": full.rope.size,
            "theta": float(full.rope.theta),
            "factor": float(full.rope.factor) if stretched else 0.0,
        }
        if self._name == "gemma3":
            if sliding := self._sliding:
                common |= {"window": sliding.window, "local_theta": float(sliding.rope.theta)}
                common["pattern"] = self._period(usual=6)
            return GemmaKeys(**common)
        if self._name == "qwen35":
            if (delta_net := config.delta_net) is None:
                _refuse("that Qwen3.5 has no DeltaNet layer")
            return Qwen35Keys(
                **common,
                full_attention_interval=self._period(usual=4),
                conv_taps=delta_net.conv_taps,
                key_size=delta_net.key_size,
                key_heads=delta_net.key_heads,
                value_heads=delta_net.value_heads,
                value_width=delta_net.value_heads * delta_net.value_size,
            )
        return ModelKeys(**common)

    def _period(self, *, usual: int) -> int:
        """Every so many layers has full attention. Only recent readers take a list of layers."""
        full = [isinstance(x, Attention) and not x.window for x in self._config.mixers]
        for period in (usual, *range(1, len(full) + 2)):
            if full == [(layer + 1) % period == 0 for layer in range(len(full))]:
                return period
        _refuse("that the layers with full attention come at uneven steps")

    def metadata(self) -> dict[str, Any]:
        keys = {key: value for key, value in msgspec.to_builtins(self._keys).items() if value}
        keys["vocab_size"] = self._config.vocab_size
        if not self._keys.factor:
            del keys["rope.scaling.type"]
        if isinstance(self._keys, Qwen35Keys):
            # The frequencies are dealt to time, height and width, in all of which text is alike.
            frequencies = range(self._full.rope.size // 2)
            keys["rope.dimension_sections"] = [*(len(frequencies[n::3]) for n in range(3)), 0]
        return {f"{self._name}.{key}": value for key, value in keys.items()}

    @property
    def rope_divisors(self) -> Floats | None:
        rope = self._full.rope
        if not rope.band:
            return None
        return np.divide(replace(rope, factor=1.0, band=None).frequencies(), rope.frequencies())

    @property
    def query_factor(self) -> float:
        """What queries must be multiplied by, since a file cannot say how attention is scaled."""
        if not isinstance(self._keys, GemmaKeys):
            return 1.0
        return float(self._full.scale / self._keys.query_scalar**-0.5)
