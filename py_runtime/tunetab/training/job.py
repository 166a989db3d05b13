"""A training job, made of sections, and its file in YAML or JSON."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import msgspec
from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.formats.settings import Label, Settings, about, read_settings
from tunetab.formats.settings_file import parse_settings_file, write_settings_file
from tunetab.formats.versions import require_version
from tunetab.gpu.choice import DeviceChoice
from tunetab.training.objectives.settings import ObjectiveSettings
from tunetab.training.sections import (
    FOR_IMAGES,
    DatasetSettings,
    ModelSettings,
    NetworkSettings,
    SampleSettings,
    SaveSettings,
    TrainSettings,
    for_images,
)

FORMAT_VERSION = 1


class Process(Settings, frozen=True, kw_only=True):
    refused_keys: ClassVar[Mapping[str, str]] = for_images("trigger_word")
    refused_values: ClassVar[Mapping[tuple[str, str], str]] = {
        ("type", "sd_trainer"): f"that {FOR_IMAGES} (text_trainer)"
    }

    type: Annotated[Literal["text_trainer"], about("Process type", "Always text_trainer.")] = (
        "text_trainer"
    )
    training_folder: Annotated[
        Label, about("Output folder", "Where the command line puts the run, under the job's name.")
    ] = "output"
    device: Annotated[
        str, about("Device", "auto, cpu, gpu:N, cuda:N (NVIDIA) or mps (Apple), with N from 0.")
    ] = "auto"
    model: Annotated[ModelSettings, about("Model", "The base model.")] = ModelSettings()
    datasets: Annotated[tuple[DatasetSettings, ...], about("Datasets", "What to train on.")] = ()
    network: Annotated[NetworkSettings, about("Adapter", "What is trained.")] = NetworkSettings()
    objective: Annotated[ObjectiveSettings, about("Objective", "What training minimises.")] = (
        ObjectiveSettings()
    )
    train: Annotated[TrainSettings, about("Training", "How long and how fast.")] = TrainSettings()
    save: Annotated[SaveSettings, about("Saving", "Checkpoints and the result.")] = SaveSettings()
    sample: Annotated[SampleSettings, about("Samples", "Answers that show progress.")] = (
        SampleSettings()
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        DeviceChoice.read(self.device)


class JobConfig(Settings, frozen=True, kw_only=True):
    name: Annotated[Label | None, about("Name", "The run's name, and that of its folder.")] = None
    process: Annotated[tuple[Process, ...], about("Process", "Exactly one.")] = (Process(),)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.process) != 1:
            raise TunetabError(f"config.process must list one process, not {len(self.process)}.")


class Job(Settings, frozen=True, kw_only=True):
    refused_keys: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("process", *Process.__struct_fields__), "belongs in the list under config.process"
    )

    format_version: Annotated[Literal[1], about("Format version", "Of this file.")] = 1
    job: Annotated[Literal["train", "extension"], about("Job type", "Both mean the same.")] = (
        "train"
    )
    config: Annotated[JobConfig, about("Job", "Its name and its process.")] = JobConfig()
    meta: Annotated[dict[str, Any] | None, about("Notes", "The author's own; not read.")] = None

    @classmethod
    def of(cls, process: Process, *, name: str | None = None) -> Self:
        return cls(config=JobConfig(name=name, process=(process,)))

    @property
    def process(self) -> Process:
        return self.config.process[0]

    def with_process(self, process: Process) -> Self:
        return replace(self, config=replace(self.config, process=(process,)))


def read_job(data: bytes, *, name: str = "job.yaml") -> Job:
    """The file is JSON if its name says so, else YAML."""
    given = parse_settings_file(data, name=name)
    version = str(given.get("format_version")) if isinstance(given, dict) else ""
    if version.isdecimal() and len(version) < 10 and int(version) > FORMAT_VERSION:
        require_version(int(version), FORMAT_VERSION, subject=name)
    try:
        return read_settings(Job, given)
    except TunetabError as error:
        raise TunetabError(f"{name}: {error}") from error


def write_job(job: Job | Process, *, name: str = "job.yaml") -> bytes:
    """Every setting is spelt out, so that a later change of defaults does not alter the job."""
    whole = job if isinstance(job, Job) else Job.of(job)
    return write_settings_file(msgspec.to_builtins(whole), name=name)
