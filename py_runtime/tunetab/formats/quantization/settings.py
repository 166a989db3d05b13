"""The settings that choose a model's weight types, the same in a job, a command and a request."""

from tunetab.errors import TunetabError
from tunetab.formats.manifest import WeightType
from tunetab.formats.quantization.quantize import QUANTIZERS
from tunetab.formats.settings import Settings

Choice = bool | WeightType | None

_SPELLINGS: dict[str, Choice] = {"true": True, "false": False} | {x: x for x in QUANTIZERS}


class QuantizeKwargs(Settings, frozen=True, kw_only=True):
    exclude: tuple[str, ...] = ()  # patterns of the tensors to leave as stored


class Quantization(Settings, frozen=True, kw_only=True):
    """Each choice is false (as stored), true (the default type) or a type's name, in any case."""

    quantize: bool | str | None = None  # None: by the model's size
    quantize_te: bool | str | None = None  # of the embedding and the head; None: as the rest
    quantize_kwargs: QuantizeKwargs = QuantizeKwargs()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.choices()

    def choices(self) -> tuple[Choice, Choice]:
        """For the layers, and for the embedding."""
        return _read("quantize", self.quantize), _read("quantize_te", self.quantize_te)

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
