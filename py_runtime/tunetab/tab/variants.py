"""A model in each of the weight formats that the page offers, known without its weights."""

from dataclasses import dataclass
from typing import Any

from tunetab.formats.listing import PlannedModel
from tunetab.formats.manifest import BLOCKS, Manifest, WeightType
from tunetab.formats.quantization.settings import AS_STORED, Quantization
from tunetab.models.config import read_config
from tunetab.models.weight_plan import WeightPlan, plan_weights
from tunetab.tab.events import WeightFormat

# Each format as `model.quantize` spells it.
QUANTIZE: dict[WeightFormat, bool | str] = {"stored": False, "q8_0": "q8_0", "q4_k": "q4_k"}


@dataclass(frozen=True, kw_only=True)
class Variant:
    format: WeightFormat
    custom: bool  # a job's own mixture of types, of which `format` says nothing
    settings: Quantization  # that ask the server for it
    config: dict[str, Any]
    weights: WeightPlan
    size: int  # with the tokenizer's files


class Variants:
    def __init__(self, original: PlannedModel, *, fixed: bool = False) -> None:
        """`fixed`: there is no server that could make another format."""
        self._original, self._config = original, read_config(original.config)
        stored = original.types
        as_stored = plan_weights(self._config, AS_STORED, stored=stored)
        self._text_size = original.size - as_stored.size
        # A model that is already quantised is never rounded again.
        formats: list[WeightFormat] = ["stored"] if fixed or _packed(stored) else list(QUANTIZE)
        self.by_format = {x: self._plan(Quantization(quantize=QUANTIZE[x]), x) for x in formats}
        self._default = self._quantizing(plan_weights(self._config, stored=stored).quantized)
        self._custom: dict[Quantization, Variant] = {}

    def _plan(self, settings: Quantization, weight_format: WeightFormat | None) -> Variant:
        plan = plan_weights(self._config, settings, stored=self._original.types)
        return Variant(
            format=weight_format or "stored",
            custom=weight_format is None,
            settings=settings,
            config=self._original.config,
            weights=plan,
            size=plan.size + self._text_size,
        )

    def with_settings(self, settings: Quantization) -> Variant:
        """One of the offered formats, if the settings come to the same."""
        if settings.is_default:
            return self._default
        if (plain := Quantization(**settings.own_fields())) not in self._custom:
            custom = self._plan(plain, None)
            same = (x for x in self.by_format.values() if x.weights.types == custom.weights.types)
            self._custom[plain] = next(same, custom)
        return self._custom[plain]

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
