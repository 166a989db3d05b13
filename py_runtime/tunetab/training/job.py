"""The settings of a training job, and its file in YAML or JSON. Everything has a default."""

import json
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal

import msgspec
import yaml
from msgspec import Meta

from tunetab.errors import TunetabError
from tunetab.formats.quantization.settings import Quantization
from tunetab.formats.settings import Settings, read_settings
from tunetab.formats.settings import with_settings as with_settings  # noqa: PLC0414
from tunetab.text.columns import Columns
from tunetab.training.trainer import Precision

FORMAT_VERSION = 1

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_RANK = 16
DEFAULT_ALPHA = 32.0

Positive = Annotated[int, Meta(gt=0)]
Count = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
Name = Annotated[str, Meta(min_length=1)]
Scheduler = Literal["constant", "linear", "cosine"]


def _refusals(*, later: str = "", images: str = "") -> dict[str, str]:
    return {
        **dict.fromkeys(later.split(), "is not supported yet"),
        **dict.fromkeys(images.split(), "is for image models, and Tunetab trains text models"),
    }


class ModelSettings(Quantization, frozen=True, kw_only=True):
    refused_keys: ClassVar[Mapping[str, str]] = _refusals(images="is_flux is_lumina2")

    name_or_path: Name = DEFAULT_MODEL


class DatasetSettings(Settings, frozen=True, kw_only=True):
    refused_keys: ClassVar[Mapping[str, str]] = _refusals(
        later="mask_min_value default_caption caption_dropout_rate is_reg network_weight",
        images="mask_path caption_ext shuffle_tokens cache_latents_to_disk resolution",
    )

    folder_path: Name | None = None  # a file, or a folder of them
    columns: Columns = Columns()


class NetworkSettings(Settings, frozen=True, kw_only=True):
    """None takes the value from the adapter that the run starts from, or else the default."""

    refused_keys: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("r", "rank"), "is called network.linear here"
    )

    type: Literal["lora"] = "lora"
    linear: Positive | None = None  # the rank; DEFAULT_RANK
    linear_alpha: Amount | None = None  # DEFAULT_ALPHA
    layers: Annotated[tuple[Count, ...], Meta(min_length=1)] | None = None  # all
    modules: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None  # all
    pretrained_lora_path: Name | None = None


class OptimizerSettings(Settings, frozen=True, kw_only=True):
    weight_decay: Amount = 0.0
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    eps: Annotated[float, Meta(gt=0)] = 1e-8


class TrainSettings(Settings, frozen=True, kw_only=True):
    refused_keys: ClassVar[Mapping[str, str]] = _refusals(
        later="ema_config",
        images="bypass_guidance_embedding train_unet train_text_encoder noise_scheduler",
    )

    steps: Count | None = None  # None: as many as `epochs` take
    epochs: Amount = 3.0
    batch_size: Positive = 4
    gradient_accumulation: Positive = 1
    lr: Amount = 5e-4
    lr_scheduler: Scheduler = "linear"
    warmup_steps: Count = 0
    optimizer: Literal["adamw"] = "adamw"
    optimizer_params: OptimizerSettings = OptimizerSettings()
    max_grad_norm: Amount = 1.0  # 0 turns clipping off
    max_length: Annotated[int, Meta(ge=2)] = 2048
    validation_fraction: Fraction = 0.0
    shuffle: bool = True
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    dtype: Precision = "f32"  # of the operands of large products
    gradient_checkpointing: bool | None = None  # None: the memory plan decides
    memory_limit_gib: Annotated[float, Meta(gt=0)] | None = None

    @property
    def memory_limit(self) -> int | None:
        """In bytes."""
        return None if self.memory_limit_gib is None else int(self.memory_limit_gib * 2**30)


class SaveSettings(Settings, frozen=True, kw_only=True):
    refused_keys: ClassVar[Mapping[str, str]] = _refusals(later="dtype push_to_hub")

    save_every: Count = 0  # 0: only by time, at a stop and at the end
    max_step_saves_to_keep: Count = 4


class Process(Settings, frozen=True, kw_only=True):
    refused_keys: ClassVar[Mapping[str, str]] = _refusals(later="sample device")

    type: Literal["text_trainer"] = "text_trainer"
    training_folder: Name = "output"
    model: ModelSettings = ModelSettings()
    datasets: tuple[DatasetSettings, ...] = ()
    network: NetworkSettings = NetworkSettings()
    train: TrainSettings = TrainSettings()
    save: SaveSettings = SaveSettings()

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.datasets) > 1:
            raise TunetabError(
                f"datasets lists {len(self.datasets)} files, and a job trains on one. Join them."
            )


class JobConfig(Settings, frozen=True, kw_only=True):
    name: Name | None = None  # the run's folder inside training_folder
    process: tuple[Process, ...] = (Process(),)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.process) != 1:
            raise TunetabError(f"config.process must list one process, not {len(self.process)}.")


class Job(Settings, frozen=True, kw_only=True):
    refused_keys: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("process", *Process.__struct_fields__), "belongs in the list under config.process"
    )

    format_version: Literal[1] = 1
    job: Literal["train", "extension"] = "train"
    config: JobConfig = JobConfig()
    meta: dict[str, Any] | None = None  # the author's own notes

    @property
    def process(self) -> Process:
        return self.config.process[0]


def read_process(given: Mapping[str, object]) -> Process:
    return read_settings(Process, given)


def read_job(data: bytes, *, name: str = "job.yaml") -> Job:
    """The file is JSON if its name says so, else YAML."""
    try:
        if name.lower().endswith(".json"):
            given = json.loads(data, object_pairs_hook=_without_repeats)
        else:
            given = yaml.load(data, _JobLoader)
    except (ValueError, yaml.YAMLError) as error:
        raise TunetabError(f"{name} cannot be read: {' '.join(str(error).split())}") from error
    if given is None:
        raise TunetabError(f"{name} is empty.")
    version = given.get("format_version") if isinstance(given, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise TunetabError(
            f"{name} has format version {version}, and this Tunetab reads version "
            f"{FORMAT_VERSION}. Update Tunetab."
        )
    try:
        return read_settings(Job, given)
    except TunetabError as error:
        raise TunetabError(f"{name}: {error}") from error


def write_job(process: Process) -> bytes:
    """YAML with every setting spelt out, so that a later change of defaults does not alter it."""
    job = msgspec.to_builtins(Job(config=JobConfig(process=(process,))))
    return yaml.safe_dump(job, sort_keys=False, allow_unicode=True).encode()


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Both parsers would let the last of two equal keys win, silently."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key} appears twice in one section")
        mapping[key] = value
    return mapping


class _JobLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _without_repeats((str(key.value), value) for key, value in node.value)
        return super().construct_mapping(node, deep)
