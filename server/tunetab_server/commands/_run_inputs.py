"""The files on the disk that a job names."""

from pathlib import Path

from msgspec.structs import replace

from tunetab.formats.settings import with_settings
from tunetab.training.inputs import RunInputs, data_paths
from tunetab.training.job import Job, JobConfig
from tunetab_server.commands._adapters import read_adapter
from tunetab_server.commands._data_files import read_data
from tunetab_server.commands._run_folder import RunFolder
from tunetab_server.paths import expand_home


def read_run_inputs(job: Job, *, started: bool = False) -> RunInputs:
    """A run that has `started`, and so has a checkpoint, can do without its starting adapter."""
    start = job.process.network.pretrained_lora_path
    if start and started and not expand_home(start).exists():
        start = None
    return RunInputs(
        job=job,
        data={path: read_data(Path(path)) for path in data_paths(job.process)},
        initial=read_adapter(Path(start)) if start else None,
    )


def anchored(job: Job, folder: RunFolder) -> Job:
    """With absolute paths, so that the run resumes from any directory."""
    process, out = job.process, folder.path.resolve()
    named = {"network.pretrained_lora_path": process.network.pretrained_lora_path}
    for index, dataset in enumerate(process.datasets):
        named[f"datasets[{index}].folder_path"] = dataset.folder_path
        named[f"datasets[{index}].validation_path"] = dataset.validation_path
    models = {
        "model.name_or_path": process.model.name_or_path,
        "objective.teacher.name_or_path": process.objective.teacher.name_or_path,
    }
    # A Hugging Face id is no path, and stays.
    named |= {key: name for key, name in models.items() if name and expand_home(name).exists()}
    paths = {key: str(expand_home(name).absolute()) for key, name in named.items() if name}
    process = with_settings(process, paths | {"training_folder": str(out.parent)})
    return replace(job, config=JobConfig(name=out.name or None, process=(process,)))
