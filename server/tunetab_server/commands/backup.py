"""`tunetab backup`: a run as one file, for the page or another machine."""

import argparse
import asyncio
from pathlib import Path

from tunetab.errors import TunetabError
from tunetab.export.backup import SUFFIX, About, write_backup
from tunetab.text.chat import ChatFormat
from tunetab.training.inputs import RunInputs
from tunetab.training.run_data import read_run_data
from tunetab.training.saves import load_newest
from tunetab.training.state import find_state
from tunetab_server.commands._models import open_without_weights
from tunetab_server.commands._run_folder import RunFolder
from tunetab_server.commands._run_inputs import read_run_inputs
from tunetab_server.paths import expand_home
from tunetab_server.progress import tell
from tunetab_server.staging import new_files, refuse_existing

HELP = "save a run, with its data and checkpoints, as one file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the run's folder")
    parser.add_argument("--out", type=Path, metavar="FILE", help=f"default: DIR's name + {SUFFIX}")


def run(args: argparse.Namespace) -> None:
    folder = RunFolder(expand_home(args.folder))
    name = folder.path.resolve().name
    out = expand_home(args.out or name + SUFFIX)
    refuse_existing([out])
    asyncio.run(_back_up(folder, About(name=name), out))
    print(out)
    tell("It holds the run's data, so it is as private as that is.")


async def _back_up(folder: RunFolder, about: About, out: Path) -> None:
    inputs = read_run_inputs(folder.read_job(), started=bool(await folder.checkpoints.steps()))
    try:
        await _require_same_data(folder, inputs)
    except TunetabError as error:
        tell(f"Warning: this backup may not resume. {error}")
    size = sum(folder.checkpoints.file(x).stat().st_size for x in await folder.checkpoints.steps())
    with new_files(out, size=size) as draft:
        (draft / out.name).touch(mode=0o600)
        with (draft / out.name).open("wb") as file:
            await write_backup(file, about, inputs, folder.checkpoints)


async def _require_same_data(folder: RunFolder, inputs: RunInputs) -> None:
    """A run's folder only names its data, which may have been edited since."""
    checkpoint, _ = await load_newest(folder.checkpoints)
    if state := find_state(checkpoint):
        chat = await ChatFormat.load(open_without_weights(inputs.process.model.name_or_path))
        if (await read_run_data(inputs, chat)).fingerprints != state.data_fingerprints:
            raise TunetabError("The data or the tokenizer has changed since the run was trained.")
