"""`tunetab data`: what a data file becomes under a model's chat template. It needs no GPU."""

import argparse
import asyncio

import msgspec

from tunetab.formats.settings import with_settings
from tunetab.text.chat import ChatFormat
from tunetab.text.example import Example
from tunetab.text.report import count_of
from tunetab.training.inputs import RunInputs
from tunetab.training.job import Job, Process
from tunetab.training.run_data import RunData, read_run_data
from tunetab_server.commands._data_files import DATA_HELP
from tunetab_server.commands._models import open_without_weights
from tunetab_server.commands._options import MODEL_HELP, add_set_option, read_assignments
from tunetab_server.commands._run_inputs import read_run_inputs
from tunetab_server.progress import RowProgress, tell

HELP = "check a data file or folder, and show the tokens that training would see"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="PATH", help=DATA_HELP)
    parser.add_argument("--model", required=True, metavar="M", help=MODEL_HELP)
    add_set_option(parser, example="train.max_length=512")
    parser.add_argument(
        "--json", action="store_true", help="print each training example's line, ids and labels"
    )


def run(args: argparse.Namespace) -> None:
    changes = read_assignments(args.assignments) | {"datasets[0].folder_path": args.file}
    job = Job.of(with_settings(Process(), changes))
    data = asyncio.run(_read(read_run_inputs(job), args.model))
    if not args.json:
        print(_describe(data))
        return
    tell(_describe(data))
    for example in data.training:
        print(msgspec.json.encode(_as_row(example)).decode())


async def _read(run_inputs: RunInputs, model: str) -> RunData:
    chat = await ChatFormat.load(open_without_weights(model))
    with RowProgress() as progress:
        return await read_run_data(run_inputs, chat, on_progress=progress)


def _describe(data: RunData) -> str:
    reports = [
        (f"{label}: " if len(data.datasets) > 1 else "") + dataset.report.summary(notes_shown=None)
        for label, dataset in data.datasets.items()
    ]
    held = f", with {len(data.held_out):,} more held out for validation" if data.held_out else ""
    steps, examples = count_of(data.total_steps, "step"), count_of(len(data.training), "example")
    warnings = [f"Warning: {warning}" for warning in data.warnings]
    return "\n".join([*reports, *warnings, f"Training would take {steps} on {examples}{held}."])


def _as_row(example: Example) -> dict[str, object]:
    row: dict[str, object] = {"file": example.file} if example.file else {}
    row |= {"line": example.line, "input_ids": example.input_ids, "labels": example.labels}
    if other := example.rejected:
        row["rejected"] = {"input_ids": other.input_ids, "labels": other.labels}
    return row
