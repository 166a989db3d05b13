"""A model in each of the weight formats that the page offers, known without its weights."""

from dataclasses import dataclass
from typing import Any

import msgspec

from tunetab.formats.manifest import BLOCKS, Manifest, WeightType
from tunetab.formats.quantization.settings import Quantization
from tunetab.models.config import read_config
from tunetab.models.weight_plan import WeightPlan, plan_weights
from tunetab.tab.events import WeightFormat

# Each format as `model.quantize` spells it.
QUANTIZE: dict[WeightFormat, bool | str] = {"stored": False, "q8_0": "q8_0", "q4_k": "q4_k"}


class Original(msgspec.Struct):
    """The server's plan of a model as stored."""

    config: dict[str, Any]
    types: dict[str, WeightType]
    size: int
    manifest_url: str | None


@dataclass(frozen=True, kw_only=True)
class Variant:
    format: WeightFormat
    config: dict[str, Any]
    weights: WeightPlan
    size: int  # with the tokenizer's files


class Variants:
    def __init__(self, original: Original, *, fixed: bool = False) -> None:
        """`fixed`: there is no server that could make another format."""
        config, stored = read_config(original.config), original.types
        # A model that is already quantised is never rounded again.
        formats: list[WeightFormat] = ["stored"] if fixed or _packed(stored) else list(QUANTIZE)
        plans = {
            name: plan_weights(config, Quantization(quantize=QUANTIZE[name]), stored=stored)
            for name in formats
        }
        text_size = original.size - plans["stored"].size
        self.by_format = {
            name: Variant(
                format=name, config=original.config, weights=plan, size=plan.size + text_size
            )
            for name, plan in plans.items()
        }
        self._default = self._quantizing(plan_weights(config, stored=stored).quantized)

    def choose(self, wanted: WeightFormat | None) -> Variant:
        """The model's own default, unless it can be had in the wanted format."""
        return self.by_format.get(wanted, self._default) if wanted else self._default

    def of_manifest(self, manifest: Manifest) -> Variant:
        return self._quantizing(_packed({key: x.dtype for key, x in manifest.tensors.items()}))

    def _quantizing(self, types: dict[str, WeightType]) -> Variant:
        matching = (x for x in self.by_format.values() if x.weights.quantized == types)
        return next(matching, self.by_format["stored"])


def _packed(types: dict[str, WeightType]) -> dict[str, WeightType]:
    return {name: dtype for name, dtype in types.items() if BLOCKS[dtype][0] > 1}
