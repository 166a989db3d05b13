"""`tunetab data`: what a data file becomes under a model's chat template. It needs no GPU."""

import argparse
import asyncio
from pathlib import Path

import msgspec

from tunetab.text.validation import split_validation
from tunetab.training.batches import count_steps
from tunetab.training.job import Process, with_settings
from tunetab_server.commands import _inputs as inputs
from tunetab_server.commands._data_files import DATA_HELP, read_data
from tunetab_server.progress import tell

HELP = "check a data file or folder, and show the tokens that training would see"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="PATH", help=DATA_HELP)
    parser.add_argument("--model", required=True, metavar="M", help=inputs.MODEL_HELP)
    inputs.add_set_option(parser, example="train.max_length=512")
    parser.add_argument(
        "--json", action="store_true", help="print each training example's line, ids and labels"
    )


def run(args: argparse.Namespace) -> None:
    process = with_settings(Process(), inputs.read_assignments(args.assignments))
    data = read_data(args.file)
    source = inputs.open_without_weights(args.model)
    dataset = asyncio.run(inputs.read_examples(args.file, data, source, process))
    training, validation = split_validation(
        dataset.examples, fraction=process.train.validation_fraction, seed=process.train.seed
    )

    held_out = f", with {len(validation):,} more held out for validation" if validation else ""
    report = (
        f"{dataset.report.summary(notes_shown=None)}\nTraining would take "
        f"{count_steps(len(training), process.train):,} steps on {len(training):,} examples"
        f"{held_out}."
    )
    if not args.json:
        print(report)
        return
    tell(report)
    for example in training:
        row = {"line": example.line, "input_ids": example.input_ids, "labels": example.labels}
        print(msgspec.json.encode({"file": example.file} | row if example.file else row).decode())
