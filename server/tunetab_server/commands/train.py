"""`tunetab train`: the page's training run, on the native device."""

import argparse
import asyncio
import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tqdm import tqdm

from tunetab.errors import TunetabError
from tunetab.gpu.device import describe_bytes
from tunetab.models.config import read_config
from tunetab.training.events import Finished, Started, Stepped, Validated, Warned
from tunetab.training.job import Job, Process, read_job, with_settings, write_job
from tunetab.training.preparation import RunData, prepare_run
from tunetab.training.run import TrainingRun
from tunetab_server.commands import _inputs as inputs
from tunetab_server.commands._data_files import DATA_HELP, read_data
from tunetab_server.commands._run_folder import RunFolder, write_atomically
from tunetab_server.paths import expand_home
from tunetab_server.progress import Progress, tell

HELP = "train a LoRA adapter on this machine's GPU"

_DATA_KEY = "datasets[0].folder_path"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", type=Path, metavar="JOB", help="a YAML or JSON job file")
    parser.add_argument("--model", metavar="M", help=inputs.MODEL_HELP)
    parser.add_argument("--data", metavar="PATH", help=DATA_HELP)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="the run's folder (default: output)"
    )
    inputs.add_set_option(parser, example="train.lr=1e-4")
    parser.add_argument("--resume", action="store_true", help="continue the run in DIR")


def run(args: argparse.Namespace) -> None:
    finished = asyncio.run(_train(*_resolve_job(args), resume=args.resume))
    if finished.stopped:
        raise KeyboardInterrupt


def _resolve_job(args: argparse.Namespace) -> tuple[Process, RunFolder]:
    """Flags and --set go over the job file or, when resuming without one, the run's own job."""
    changes = inputs.read_assignments(args.assignments)
    flags = {"model.name_or_path": args.model, _DATA_KEY: args.data}
    changes |= {key: value for key, value in flags.items() if value is not None}

    job = _read_job_file(args.job) if args.job else Job()
    process = with_settings(job.process, changes)
    out = args.out or Path(process.training_folder, job.config.name or "")
    folder = RunFolder(expand_home(out))
    if args.resume and not args.job and folder.job.exists():
        process = with_settings(_read_job_file(folder.job).process, changes)
    return process, folder


def _read_job_file(path: Path) -> Job:
    return read_job(inputs.read_file(path, what="job file"), name=str(path))


async def _train(process: Process, folder: RunFolder, *, resume: bool) -> Finished:
    if not process.datasets or process.datasets[0].folder_path is None:
        no_run = f"{folder.path} holds no run to resume. " if resume else ""
        raise TunetabError(f"{no_run}Name the data with --data PATH, or in a job file.")
    await folder.refuse_overwriting(resume=resume)
    data_path = Path(process.datasets[0].folder_path)
    data = read_data(data_path)
    start = process.network.pretrained_lora_path
    initial = inputs.read_adapter(Path(start)) if start else None

    source = inputs.open_without_weights(process.model.name_or_path)
    config = read_config(source.manifest.config)
    dataset = await inputs.read_examples(data_path, data, source, process)
    tell(dataset.report.summary())
    prepared = await prepare_run(
        config,
        RunData.from_dataset(dataset, process),
        process,
        folder.checkpoints,
        initial=initial,
        resume=resume,
    )

    with folder.locked():
        await folder.refuse_overwriting(resume=resume)  # another run may have just ended
        async with inputs.loaded_model(process.model.name_or_path, process.model) as model:
            training = await TrainingRun.from_prepared(model, prepared)
            try:
                write_atomically(folder.job, write_job(_with_absolute_paths(process, folder)))
                with _stopping_on_signal(training):
                    finished = await _follow(training, folder)
                    await _export(training, folder, finished)
            finally:
                training.dispose()
    return finished


def _with_absolute_paths(process: Process, folder: RunFolder) -> Process:
    """So that the run resumes from any directory. A Hugging Face id is no path, and stays."""
    named = {
        "training_folder": str(folder.path),
        "model.name_or_path": process.model.name_or_path,
        _DATA_KEY: process.datasets[0].folder_path,
        "network.pretrained_lora_path": process.network.pretrained_lora_path,
    }
    paths = {key: expand_home(Path(name)) for key, name in named.items() if name}
    return with_settings(
        process, {key: str(path.absolute()) for key, path in paths.items() if path.exists()}
    )


@contextmanager
def _stopping_on_signal(training: TrainingRun) -> Iterator[None]:
    def stop(*_: object) -> None:
        training.stop()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with suppress(RuntimeError):  # the signal came in the middle of another write
            tell("\nStopping after this step. Ctrl-C again quits without saving it.")

    earlier = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


async def _follow(training: TrainingRun, folder: RunFolder) -> Finished:
    with Progress("Training", unit="step") as progress:
        async for event in training.events():
            match event:
                case Started():
                    folder.write_logs(event.history, event.validations)
                    tell(_describe_start(event, training))
                case Stepped():
                    left = tqdm.format_interval(event.seconds_left)
                    speed = f"{event.tokens_per_second:,.0f} tokens/s"
                    progress(
                        event.step,
                        training.total_steps,
                        f"loss {event.loss:.4f}, {speed}, {left} left",
                    )
                case Validated():
                    tell(f"Validation loss at step {event.step}: {event.loss:.4f}")
                case Warned():
                    tell(f"Warning: {event.message}")
                case Finished():
                    finished = event
            if isinstance(event, Stepped | Validated):
                # A full disk must not end the run. The logs are written whole again at its end.
                with suppress(OSError):
                    folder.append(event)
    return finished


def _describe_start(started: Started, training: TrainingRun) -> str:
    held_out = f" ({started.validation_examples:,} held out)" if started.validation_examples else ""
    resumed = f", resuming after step {started.step:,}" if started.step else ""
    return (
        f"Training on {started.training_examples:,} examples{held_out} for "
        f"{started.total_steps:,} steps{resumed}, in "
        f"{describe_bytes(training.trainer.plan.total_bytes)} of GPU memory."
    )


async def _export(training: TrainingRun, folder: RunFolder, finished: Finished) -> None:
    again = f"tunetab train --out {shlex.quote(str(folder.path))} --resume"
    try:
        folder.write_adapter(await training.trainer.export_adapter())
        folder.write_logs(training.history, training.validations)
    except OSError as error:
        advice = f" The checkpoint is whole, so put that right and run: {again}"
        raise TunetabError(
            f"The results could not be written to {folder.path}: {error.strerror}."
            f"{advice if finished.saved else ''}"
        ) from error
    if finished.stopped:
        advice = f" To go on: {again}" if finished.saved else ""
        tell(f"Stopped after step {finished.step:,} of {training.total_steps:,}.{advice}")
    print(folder.adapter)
