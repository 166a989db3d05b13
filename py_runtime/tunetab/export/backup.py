"""A whole run as one file, which resumes in a tab or under `tunetab train`."""

import asyncio
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import IO

import msgspec
from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.export.request import last_part
from tunetab.formats.checkpoint import Checkpoint, DamagedCheckpointError
from tunetab.formats.versions import json_version, require_version
from tunetab.progress import OnProgress, unreported
from tunetab.training.inputs import RunInputs, data_paths
from tunetab.training.job import JobConfig, Process
from tunetab.training.saves import CheckpointStore

FORMAT_VERSION = 1
SUFFIX = ".tunetab"

_ABOUT, _INPUTS, _INITIAL = "tunetab-backup.json", "inputs/", "initial-adapter"
_MOST_GROWTH = 16 << 20
_DIRECTORY_ENTRY = b"PK\x01\x02"
_CHECKPOINT = re.compile(r"checkpoints/(\d{1,9})\.safetensors")


class About(msgspec.Struct, frozen=True, kw_only=True):
    """What a run has beside its job, data and checkpoints."""

    format_version: int = FORMAT_VERSION
    name: str
    system_prompt: str = ""
    try_prompts: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Backup:
    about: About
    inputs: RunInputs
    checkpoints: dict[int, bytes]  # by step; each has passed its checksum
    warnings: list[str]


def relocated(inputs: RunInputs, place: Callable[[str], str]) -> RunInputs:
    """With its data and first adapter at other paths. `place` gets a short, safe, relative one."""
    process, moved = inputs.process, dict[str | None, str | None]({None: None})
    names = [_INITIAL]
    for number, path in enumerate(data_paths(process), 1):
        name = re.sub(r'[\x00-\x1f<>:"|?*]|^\.+$', "_", last_part(path))
        while not name or name.lower() in names:
            name = f"{number}-{name}"
        names.append(name.lower())
        moved[path] = place(name)
    datasets = tuple(
        replace(x, folder_path=moved[x.folder_path], validation_path=moved[x.validation_path])
        for x in process.datasets
    )
    initial = place(_INITIAL) if inputs.initial else None
    network = replace(process.network, pretrained_lora_path=initial)
    return RunInputs(
        job=inputs.job.with_process(replace(process, datasets=datasets, network=network)),
        data={moved[path] or "": inputs.data[path] for path in data_paths(process)},
        initial=inputs.initial,
    )


def _portable(inputs: RunInputs) -> RunInputs:
    """Without what belongs to one machine or account. Above all, a restored run uploads nothing."""
    process, usual = inputs.process, Process()
    process = replace(
        process,
        training_folder=usual.training_folder,
        device=usual.device,
        train=replace(process.train, memory_limit_gib=None),
        save=replace(process.save, push_to_hub=False, hf_repo_id=None, hf_private=True),
    )
    job = replace(inputs.job, config=JobConfig(process=(process,)))
    return relocated(RunInputs(job=job, data=inputs.data, initial=inputs.initial), str)


async def write_backup(
    file: IO[bytes],
    about: About,
    inputs: RunInputs,
    checkpoints: CheckpointStore,
    on_progress: OnProgress = unreported,
) -> None:
    """It holds one checkpoint at a time. `on_progress` counts them."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_ABOUT, msgspec.json.encode(about))
        for name, data in _portable(inputs).to_files().items():
            archive.writestr(_INPUTS + name, data)
        # Newest first: a run that is training deletes its oldest.
        steps = sorted(await checkpoints.steps(), reverse=True)
        for done, step in enumerate(steps, 1):
            if done == 1 or step in await checkpoints.steps():
                archive.writestr(f"checkpoints/{step}.safetensors", await checkpoints.load(step))
            on_progress(done, len(steps))
            await asyncio.sleep(0)


def read_backup(file: IO[bytes], *, name: str) -> Backup:
    try:
        size = file.seek(0, os.SEEK_END)
        with zipfile.ZipFile(file) as archive:
            if _ABOUT not in archive.namelist():
                raise TunetabError("This is not a backup of a run.")
            # No checksum covers the directory, where one wrong length hides all later entries.
            if any(_DIRECTORY_ENTRY in x.extra + x.comment for x in archive.infolist()):
                raise zipfile.BadZipFile("its list of files is broken")
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            # Ours are not compressed, but one that was edited and packed again may be.
            if sum(entry.file_size for entry in entries) > 2 * size + _MOST_GROWTH:
                raise TunetabError("This file unpacks to far more than a backup of its size.")
            described = _unpack(archive, archive.getinfo(_ABOUT))
            require_version(json_version(described), FORMAT_VERSION, subject="The backup")
            about = msgspec.json.decode(described, type=About)
            return _read_parts(about, {x.filename: _unpack(archive, x) for x in entries})
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, OSError, RuntimeError) as error:
        raise TunetabError(f"{name} is damaged, or is not a backup of a run: {error}") from error
    except TunetabError as error:
        raise TunetabError(f"{name}: {error}") from error


def _unpack(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    """No more than the entry declares: zipfile bounds only deflate, and only when given a size."""
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise TunetabError("This backup was packed again. Use the file as it was saved.")
    with archive.open(entry) as part:
        return part.read(entry.file_size)


def _read_parts(about: About, parts: Mapping[str, bytes]) -> Backup:
    inputs, checkpoints, warnings = {}, {}, []
    for name, data in parts.items():
        if "\\" in name or {"", ".", ".."} & set(name.split("/")):
            raise TunetabError(f"The backup holds a file with the unsafe name {name!r:.100}.")
        if name.startswith(_INPUTS):
            inputs[name.removeprefix(_INPUTS)] = data
        elif match := _CHECKPOINT.fullmatch(name):
            try:
                checkpoints[Checkpoint.from_bytes(data).step] = data
            except DamagedCheckpointError as error:  # it was so before it was backed up
                warnings.append(f"The checkpoint of step {match[1]} is left out. {error}")
    if warnings and not checkpoints:
        raise TunetabError(f"{warnings[0]} There is no other.")
    return Backup(
        about=about,
        inputs=_portable(RunInputs.from_files(inputs)),
        checkpoints=checkpoints,
        warnings=warnings,
    )
