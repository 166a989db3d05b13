"""`tunetab evaluate`: the base model against an adapter, on rows that it was not trained on."""

import argparse
import asyncio
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

import msgspec

from tunetab.errors import TunetabError
from tunetab.evaluation.comparison import check_examples, compare
from tunetab.evaluation.results import Row, Summary, summarize
from tunetab.evaluation.rows import OtherFile, Rows, choose_rows, holds_out
from tunetab.evaluation.settings import EvaluationSettings
from tunetab.evaluation.tables import write_jsonl, write_spreadsheet
from tunetab.formats.quantization.settings import Quantization
from tunetab.formats.settings import with_settings
from tunetab.models.config import read_config
from tunetab.text.chat import ChatFormat
from tunetab.training.inputs import RunInputs
from tunetab.training.saves import load_newest
from tunetab.training.state import RunState, find_state
from tunetab_server.commands._adapter_origin import find_origin, quantization_for
from tunetab_server.commands._adapters import read_adapter_for
from tunetab_server.commands._data_files import read_data
from tunetab_server.commands._models import loaded_model, open_without_weights
from tunetab_server.commands._options import (
    MODEL_HELP,
    add_quantize_options,
    add_set_option,
    read_assignments,
    read_quantize_options,
)
from tunetab_server.commands._run_folder import RunFolder
from tunetab_server.commands._run_inputs import read_run_inputs
from tunetab_server.paths import expand_home
from tunetab_server.progress import Progress, RowProgress, tell
from tunetab_server.staging import refuse_existing

HELP = "score an adapter against its base model"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, metavar="RUN", help="a run's folder")
    parser.add_argument("--model", metavar="M", help=f"{MODEL_HELP} (default: the run's)")
    add_quantize_options(parser)
    parser.add_argument(
        "--adapter",
        type=Path,
        metavar="DIR",
        help="a PEFT adapter's folder, a LoRA GGUF file or a checkpoint (default: the run's)",
    )
    rows = parser.add_mutually_exclusive_group()
    rows.add_argument(
        "--data", type=Path, metavar="PATH", help="a file or folder (default: the held-out rows)"
    )
    rows.add_argument("--training-rows", action="store_true", help="those that the run has seen")
    add_set_option(parser, example="max_rows=50")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="write every row's answers, as .xlsx or .jsonl"
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def run(args: argparse.Namespace) -> None:
    asyncio.run(_evaluate(args))


class _Subject(NamedTuple):
    model: str
    quantization: Quantization
    adapter: Path
    run: RunInputs | None = None
    state: RunState | None = None


async def _evaluate(args: argparse.Namespace) -> None:
    settings = with_settings(EvaluationSettings(), read_assignments(args.assignments))
    out = _check_out(args.out) if args.out else None
    subject = await _read_subject(args)
    source = open_without_weights(subject.model)
    config, chat = read_config(source.manifest.config), await ChatFormat.load(source)
    weights = read_adapter_for(subject.adapter, config)
    quantization = subject.quantization
    if subject.run is None:
        origin = await find_origin(subject.adapter, weights)
        quantization = quantization_for(source, quantization, origin)
    wanted: Rows = "training" if args.training_rows else "held_out"
    if args.data:
        wanted = OtherFile(args.data.name or str(args.data), read_data(args.data))
    with RowProgress() as reading:
        examples, notes = await choose_rows(
            wanted, chat, settings, run=subject.run, state=subject.state, on_progress=reading
        )
    for note in notes:
        tell(f"Warning: {note}")
    check_examples(examples, config)

    async with loaded_model(subject.model, quantization) as model:
        with Progress("Evaluating", unit="answer") as progress:
            found = compare(model, chat, weights, examples, settings, on_progress=progress)
            async with aclosing(found):
                rows = [row async for row in found]
    summary = summarize(rows)
    print(msgspec.json.encode(summary).decode() if args.json else _describe(summary))
    if out:
        _write(out, rows, data_name=wanted.name if isinstance(wanted, OtherFile) else "")


async def _read_subject(args: argparse.Namespace) -> _Subject:
    quantization = read_quantize_options(args)
    if args.folder is None:
        if not (args.model and args.adapter and args.data):
            raise TunetabError("Name a run's folder, or all of --model, --adapter and --data.")
        return _Subject(args.model, quantization, args.adapter)
    folder = RunFolder(expand_home(args.folder))
    job = folder.read_job()
    if not (args.data or args.training_rows or holds_out(job.process)):
        raise TunetabError(
            f"The run in {args.folder} held no rows out. Name other rows with --data, or use "
            "--training-rows."
        )
    checkpoint, _ = await load_newest(folder.checkpoints)
    return _Subject(
        args.model or job.process.model.name_or_path,
        job.process.model if quantization.is_default else quantization,
        args.adapter or folder.adapter,
        read_run_inputs(job, started=True),
        find_state(checkpoint),
    )


def _check_out(path: Path) -> Path:
    out = expand_home(path)
    if out.suffix.lower() not in (".xlsx", ".jsonl"):
        raise TunetabError(f"--out is {path}, and must end in .xlsx or .jsonl.")
    refuse_existing([out])
    if not out.parent.is_dir():
        raise TunetabError(f"{path} cannot be written: there is no folder {out.parent}.")
    return out


def _write(out: Path, rows: list[Row], *, data_name: str) -> None:
    spreadsheet = out.suffix.lower() == ".xlsx"
    data = write_spreadsheet(rows, data_name=data_name) if spreadsheet else write_jsonl(rows)
    try:
        out.write_bytes(data)
    except OSError as error:
        raise TunetabError(f"{out} cannot be written: {error.strerror}.") from error


def _describe(summary: Summary) -> str:
    sides = summary.base, summary.adapter
    table = [("", "Base", "Adapter"), ("Loss", *(f"{side.loss:.4f}" for side in sides))]
    if summary.answered:
        table.append(("Exact match", *(f"{side.exact:,}/{summary.answered:,}" for side in sides)))
    lines = [f"{name:<12}{base:>12}{adapter:>12}" for name, base, adapter in table]
    lowered = f"The adapter lowers the loss on {summary.improved:,} of {summary.rows:,} rows."
    return "\n".join([*lines, lowered])
