"""All that a run is made from, apart from the model: a job, its data and a starting adapter."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from tunetab.errors import TunetabError
from tunetab.formats.peft import LoraWeights, read_peft, write_peft
from tunetab.text.rows import Data
from tunetab.training.job import Job, Process, read_job, write_job

_JOB, _DATA, _INITIAL = "job.yaml", "data", "initial"


def data_paths(process: Process) -> list[str]:
    """The files and folders that a job names, each once."""
    named = (path for each in process.datasets for path in (each.folder_path, each.validation_path))
    return list(dict.fromkeys(filter(None, named)))


@dataclass(frozen=True, kw_only=True)
class RunInputs:
    job: Job
    data: Mapping[str, Data]  # by the paths of `data_paths`, whose suffixes give the formats
    initial: LoraWeights | None = None  # the adapter at network.pretrained_lora_path

    def __post_init__(self) -> None:
        for path in data_paths(self.process):
            if path not in self.data:
                raise TunetabError(f"The job needs the data {path}, which was not given.")

    @property
    def process(self) -> Process:
        return self.job.process

    def to_files(self) -> dict[str, bytes]:
        """For storage. Data goes by number, since a job's paths may lead anywhere."""
        files = {_JOB: write_job(self.job)}
        for number, path in enumerate(data_paths(self.process)):
            data = self.data[path]
            if isinstance(data, Mapping):
                files |= {f"{_DATA}/{number}/{name}": part for name, part in data.items()}
            else:
                files[f"{_DATA}/{number}"] = data
        if self.initial is not None:
            adapter = write_peft(self.initial, base_model=self.process.model.name_or_path)
            files |= {f"{_INITIAL}/{name}": part for name, part in adapter.items()}
        return files

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        if _JOB not in files:
            raise TunetabError(f"The run's inputs lack {_JOB}.")
        job = read_job(files[_JOB])
        data: dict[str, Data] = {}
        for number, path in enumerate(data_paths(job.process)):
            key = f"{_DATA}/{number}"
            if key in files:
                data[path] = files[key]
            elif folder := _under(key, files):
                data[path] = folder
        adapter = _under(_INITIAL, files)
        return cls(job=job, data=data, initial=read_peft(adapter) if adapter else None)


def _under(folder: str, files: Mapping[str, bytes]) -> dict[str, bytes]:
    inside = sorted(name for name in files if name.startswith(f"{folder}/"))
    return {name.removeprefix(f"{folder}/"): files[name] for name in inside}
