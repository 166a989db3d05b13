"""The settings that choose a model's weight types, the same in a job, a command and a request."""

from typing import Annotated, Any

from tunetab.errors import TunetabError
from tunetab.formats.manifest import WeightType
from tunetab.formats.quantization.quantize import QUANTIZERS
from tunetab.formats.settings import Settings, about

Choice = bool | WeightType | None

_SPELLINGS: dict[str, Choice] = {"true": True, "false": False} | {x: x for x in QUANTIZERS}


class QuantizeKwargs(Settings, frozen=True, kw_only=True):
    exclude: Annotated[
        tuple[str, ...],
        about("Left as stored", "Patterns of tensors not to quantise, such as down_proj."),
    ] = ()


class Quantization(Settings, frozen=True, kw_only=True):
    """Each choice is false (as stored), true (the default type) or a type's name, in any case."""

    quantize: Annotated[
        bool | str | None,
        about(
            "Weight format",
            "false (as stored), true, q8_0, q5_0 or q4_k. Unset, the model's size decides.",
        ),
    ] = None
    quantize_te: Annotated[
        bool | str | None,
        about("Embedding format", "That of the embedding and the head. Unset, as the rest."),
    ] = None
    quantize_kwargs: Annotated[
        QuantizeKwargs, about("Exceptions", "Tensors that keep their stored type.")
    ] = QuantizeKwargs()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.choices()

    def choices(self) -> tuple[Choice, Choice]:
        """For the layers, and for the embedding."""
        return _read("quantize", self.quantize), _read("quantize_te", self.quantize_te)

    def own_fields(self) -> dict[str, Any]:
        """Without those that a subclass adds, such as a model's name."""
        return {key: getattr(self, key) for key in Quantization.__struct_fields__}

    @property
    def is_default(self) -> bool:
        return self.choices() == (None, None) and not self.quantize_kwargs.exclude


def _read(key: str, value: bool | str | None) -> Choice:
    if not isinstance(value, str):
        return value
    if value.lower() not in _SPELLINGS:
        raise TunetabError(f"{key} cannot be {value!r}: expected {' or '.join(_SPELLINGS)}.")
    return _SPELLINGS[value.lower()]


DEFAULT_QUANTIZATION = Quantization()
AS_STORED = Quantization(quantize=False)
