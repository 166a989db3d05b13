"""What is to be exported, in which format, and what is known of its training."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

from tunetab.errors import TunetabError
from tunetab.formats.manifest import BLOCKS, Manifest, ModelSource
from tunetab.formats.peft import LoraWeights
from tunetab.models.config import ModelConfig, read_config
from tunetab.models.lora import check_lora

Format = Literal["peft", "merged", "gguf", "gguf-lora"]
ExportType = Literal["f16", "q8_0", "f32", "bf16"]

# The types that each format offers, its default first. Nothing is merged into bf16, whose rounding
# takes about half of a small update away.
TYPES: dict[Format, tuple[ExportType, ...]] = {
    "peft": ("f32", "f16", "bf16"),
    "merged": ("f16", "f32"),
    "gguf": ("f16", "q8_0", "f32"),
    "gguf-lora": ("f32",),
}


def choose_type(kind: Format, wanted: ExportType | None) -> ExportType:
    if kind not in TYPES:
        raise TunetabError(f"There is no format {kind!r}. There are {', '.join(TYPES)}.")
    if wanted is not None and wanted not in TYPES[kind]:
        raise TunetabError(f"The format {kind} holds {' or '.join(TYPES[kind])}, not {wanted}.")
    return wanted or TYPES[kind][0]


@dataclass(frozen=True, kw_only=True)
class Prompting:
    """How the model was prompted in training, which becomes the export's default."""

    system_prompt: str = ""
    thinking: bool | None = None  # the template's enable_thinking; None leaves its own default

    def under(self, system_prompt: str | None) -> Self:
        """None changes nothing, and a blank one is none."""
        if system_prompt is None:
            return self
        return replace(self, system_prompt=system_prompt if system_prompt.strip() else "")


@dataclass(frozen=True, kw_only=True)
class Training:
    """For the model card. Nothing in here may come from the text of the data."""

    settings: dict[str, str] = field(default_factory=dict)
    scores: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Export:
    format: Format
    base: ModelSource  # what a merged format is merged into
    adapter: LoraWeights
    dtype: ExportType | None = None  # None: the format's default
    name: str = "model"  # a folder's name, or a GGUF file's
    prompting: Prompting = Prompting()
    trained_on: Manifest | None = None  # the weights that training saw, if they are known
    training: Training | None = None

    def __post_init__(self) -> None:
        choose_type(self.format, self.dtype)
        check_lora(self.config, self.adapter)

    @cached_property
    def config(self) -> ModelConfig:
        return read_config(self.base.manifest.config)

    @property
    def stored_type(self) -> ExportType:
        return choose_type(self.format, self.dtype)

    @property
    def merges(self) -> bool:
        return self.format in ("merged", "gguf")

    @property
    def base_note(self) -> str:
        """Which weights the adapter was trained on, and which it is merged into."""
        base = self.base.manifest
        weights = f"the {describe_weights(base)} weights of {short_name(base)}"
        if self.trained_on is None:
            return f"{'Merged into' if self.merges else 'For'} {weights}."
        trained = f"the {describe_weights(self.trained_on)} weights"
        if not self.merges:
            return f"Trained on {trained} of {short_name(self.trained_on)}."
        if self.trained_on.fingerprint == base.fingerprint:
            return f"Merged into {weights}, which it was trained on."
        return f"Merged into {weights}. It was trained on {trained}, so answers may differ."


def short_name(manifest: Manifest) -> str:
    """A Hub id, or the last part of a path: the rest is private, and of no use elsewhere."""
    return manifest.name if manifest.revision else last_part(manifest.name)


def last_part(path: str) -> str:
    """Of a path from any system."""
    return path.replace("\\", "/").rstrip("/").rpartition("/")[2]


def describe_weights(manifest: Manifest) -> str:
    """Such as "bf16" or "quantised (q4_k, q5_0)"."""
    types = sorted({entry.dtype for entry in manifest.tensors.values() if len(entry.shape) == 2})
    packed = [dtype for dtype in types if BLOCKS[dtype][0] > 1]
    return f"quantised ({', '.join(packed)})" if packed else " and ".join(types) or "original"
