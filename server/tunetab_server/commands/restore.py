"""`tunetab restore`: a backup as a run's folder, which `tunetab train --resume` goes on with."""

import argparse
import asyncio
import shlex
from collections.abc import Mapping
from pathlib import Path

from tunetab.errors import TunetabError
from tunetab.export.backup import Backup, read_backup, relocated
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.peft import write_peft
from tunetab.training.state import find_state
from tunetab_server.commands._run_folder import RunFolder
from tunetab_server.commands._run_inputs import anchored
from tunetab_server.paths import expand_home
from tunetab_server.progress import tell
from tunetab_server.staging import new_folder, refuse_filled

HELP = "unpack a run that was backed up, here or in the page"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="the backup")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new folder")


def run(args: argparse.Namespace) -> None:
    path, out = expand_home(args.file), expand_home(args.out)
    refuse_filled(out)
    if not path.is_file():
        raise TunetabError(f"There is no file {path}.")
    with path.open("rb") as file:
        backup = read_backup(file, name=str(path))
    for warning in backup.warnings:
        tell(f"Warning: {warning}")
    with new_folder(out, size=path.stat().st_size) as draft:
        _write_inputs(backup, draft, out.absolute())
        asyncio.run(_write_results(backup, RunFolder(draft)))
    print(out)
    if backup.inputs.process.datasets:
        tell(f"To go on with it: tunetab train --out {shlex.quote(str(out))} --resume")


def _write_inputs(backup: Backup, draft: Path, out: Path) -> None:
    """The files go into `draft`, and the job names them where they will be."""
    inputs = relocated(backup.inputs, lambda name: str(out / "inputs" / name))
    contents = dict(inputs.data)
    if inputs.initial and (start := inputs.process.network.pretrained_lora_path):
        contents[start] = write_peft(inputs.initial, base_model=inputs.process.model.name_or_path)
    for path, data in contents.items():
        for name, part in data.items() if isinstance(data, Mapping) else [("", data)]:
            file = draft / Path(path).relative_to(out) / name
            if not file.is_relative_to(draft):  # as with a drive's letter on Windows
                raise TunetabError(f"The backup holds a file with the unsafe name {name!r:.100}.")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(part)
    RunFolder(draft).write_job(anchored(inputs.job, RunFolder(out)))


async def _write_results(backup: Backup, folder: RunFolder) -> None:
    if not backup.checkpoints:
        return
    for step, data in backup.checkpoints.items():
        await folder.checkpoints.save(step, data)
    result = Checkpoint.from_bytes(backup.checkpoints[max(backup.checkpoints)])
    if state := find_state(result):
        folder.write_logs(state)
        if state.result_step in backup.checkpoints.keys() - {result.step}:
            result = Checkpoint.from_bytes(backup.checkpoints[state.result_step])
    dtype = backup.inputs.process.save.dtype
    folder.write_adapter(
        write_peft(
            result.result, base_model=result.base_model, nested=result.base_nested, dtype=dtype
        )
    )
