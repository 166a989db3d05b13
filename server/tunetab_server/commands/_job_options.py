"""The job that a command line describes, for `train` and `queue add`."""

import argparse
import shlex
from importlib.util import decode_source
from pathlib import Path

from tunetab.errors import TunetabError
from tunetab.formats.settings import with_settings
from tunetab.text.files import SUFFIXES
from tunetab.training.job import Job, Process, read_job
from tunetab.training.objectives.create import BUILT_IN
from tunetab_server.commands._data_files import DATA_HELP
from tunetab_server.commands._options import MODEL_HELP, add_set_option, read_assignments
from tunetab_server.commands._run_folder import RunFolder
from tunetab_server.paths import expand_home, read_file

_DATA_ONLY = set(SUFFIXES) - {".json", ".txt"}


def add_job_arguments(parser: argparse.ArgumentParser, *, default_out: str) -> None:
    parser.add_argument("job", nargs="?", type=Path, metavar="JOB", help="a YAML or JSON job file")
    parser.add_argument("--model", metavar="M", help=MODEL_HELP)
    parser.add_argument(
        "--data", action="append", default=[], metavar="PATH", help=f"{DATA_HELP}; may be repeated"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help=f"the run's folder (default: {default_out})"
    )
    add_set_option(parser, example="train.lr=1e-4")
    parser.add_argument("--resume", action="store_true", help="continue the run in DIR")
    parser.add_argument(
        "--objective",
        metavar="NAME|FILE",
        help=f"{', '.join(BUILT_IN)}, or a Python file with your own objective",
    )
    parser.add_argument(
        "--allow-code", action="store_true", help="let the Python in the job's objective.code run"
    )


def allows_code(args: argparse.Namespace) -> bool:
    """Naming a file is consent, and its text replaces any code that the job has."""
    return bool(args.allow_code or (args.objective and args.objective.lower() not in BUILT_IN))


def resolve_job(args: argparse.Namespace) -> tuple[Job, RunFolder]:
    """Flags and --set go over the job file or, when resuming without one, the run's own job."""
    assigned = read_assignments(args.assignments)
    flags = {f"datasets[{index}].folder_path": path for index, path in enumerate(args.data)}
    if args.model is not None:
        flags["model.name_or_path"] = args.model
    if args.objective and args.objective.lower() in BUILT_IN:
        flags["objective.type"] = args.objective
    elif args.objective:
        flags["objective.code"] = _read_code(Path(args.objective))

    def changed(process: Process) -> Process:
        # The flags also go first, since --set may reach into the datasets that they add.
        return with_settings(with_settings(with_settings(process, flags), assigned), flags)

    job = _read_job_file(args.job) if args.job else Job()
    process = changed(job.process)
    folder = RunFolder(
        expand_home(args.out or Path(process.training_folder, job.config.name or ""))
    )
    if args.resume and not args.job and folder.job.exists():
        job = folder.read_job()
        process = changed(job.process)
    if not process.datasets or process.datasets[0].folder_path is None:
        no_run = f"{folder.path} holds no run to resume. " if args.resume else ""
        raise TunetabError(f"{no_run}Name the data with --data PATH, or in a job file.")
    return job.with_process(process), folder


def _read_job_file(path: Path) -> Job:
    if RunFolder(expand_home(path)).job.exists():
        again = f"--out {shlex.quote(str(path))} --resume"
        raise TunetabError(f"{path} is a run's folder, not a job file. To continue it: {again}")
    if expand_home(path).is_dir() or path.suffix.lower() in _DATA_ONLY:
        raise TunetabError(f"{path} is not a job file. Name data with --data.")
    return read_job(read_file(path, what="job file"), name=str(path))


def _read_code(path: Path) -> str:
    if not (path.suffix or expand_home(path).exists()):
        raise TunetabError(
            f"There is no objective {path}. Name a Python file, or one of {', '.join(BUILT_IN)}."
        )
    try:
        return decode_source(read_file(path, what="objective"))
    except (SyntaxError, UnicodeError) as error:
        raise TunetabError(f"The objective {path} is not UTF-8 text.") from error
