"""`tunetab queue`: jobs that train one after another."""

import argparse
import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial
from itertools import count
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from tunetab.errors import TunetabError
from tunetab.formats.settings import with_settings
from tunetab.text.report import count_of
from tunetab.training.job import Job
from tunetab.training.queue import Entry, JobQueue
from tunetab_server.commands._job_options import add_job_arguments, allows_code, resolve_job
from tunetab_server.commands._run_folder import RunFolder
from tunetab_server.commands._run_inputs import anchored, read_run_inputs
from tunetab_server.commands._training import prepare, train
from tunetab_server.disk import write_atomically
from tunetab_server.paths import expand_home
from tunetab_server.progress import tell
from tunetab_server.store import ModelStore

HELP = "line up training jobs, and run them one after another"

# `list` takes the runner's lock for an instant, to see whether it is free.
_LOCK_PATIENCE_SECONDS = 0.2


class QueueFile:
    """A `QueueStore` in a folder. The system frees a file lock when its process dies."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "queue.json"

    async def read(self) -> bytes | None:
        return self.path.read_bytes() if self.path.exists() else None

    async def write(self, data: bytes) -> None:
        write_atomically(self.path, data)

    @asynccontextmanager
    async def editing(self) -> AsyncIterator[None]:
        with FileLock(self.path.with_name("editing.lock")):
            yield

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            lock = self._runner_lock().acquire(timeout=_LOCK_PATIENCE_SECONDS)
        except Timeout as error:
            raise TunetabError(
                "Another tunetab queue run is at work. It also takes the jobs added meanwhile."
            ) from error
        with lock:
            yield

    async def is_running(self) -> bool:
        try:
            with self._runner_lock().acquire(blocking=False):
                return False
        except Timeout:
            return True

    def _runner_lock(self) -> FileLock:
        return FileLock(self.path.with_name("running.lock"))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    add = actions.add_parser("add", help="check a job and queue it; takes the options of train")
    add_job_arguments(add, default_out="the first free output/job-N")
    add.set_defaults(action=_add)
    listing = actions.add_parser("list", help="show every job and its state")
    listing.add_argument("--json", action="store_true", help="print a JSON object for each job")
    listing.set_defaults(action=_list)
    actions.add_parser("run", help="train until no job waits").set_defaults(action=_run)
    for name, action, purpose in [
        ("remove", _remove, "take jobs off the queue; their folders stay"),
        ("retry", _retry, "let failed jobs wait again"),
    ]:
        by_id = actions.add_parser(name, help=purpose)
        by_id.add_argument("ids", nargs="+", type=int, metavar="ID")
        by_id.set_defaults(action=action)


def run(args: argparse.Namespace) -> None:
    store = QueueFile(ModelStore().home / "queue")
    asyncio.run(args.action(JobQueue(store, name=str(store.path)), args))


async def _add(queue: JobQueue, args: argparse.Namespace) -> None:
    job, folder = resolve_job(args)
    if not (args.out or job.config.name or args.resume):
        free = (folder.path / f"job-{number}" for number in count(1))
        folder = RunFolder(next(path for path in free if not path.exists()))
    target = str(folder.path.resolve())
    pending = {entry.target: entry for entry in await queue.entries() if entry.pending}
    if target in pending:
        raise TunetabError(
            f"Job {pending[target].id} is already queued for {folder.path}. Choose another folder "
            "with --out."
        )
    await folder.refuse_overwriting(resume=args.resume)
    checkable = job
    if _awaited(job, pending.values()):
        without = with_settings(job.process, {"network.pretrained_lora_path": None})
        checkable = job.with_process(without)
    inputs = read_run_inputs(checkable, started=bool(await folder.checkpoints.steps()))
    prepared = await prepare(inputs, folder, resume=args.resume, allow_code=allows_code(args))
    for warning in prepared.warnings:
        tell(f"Warning: {warning}")
    with folder.locked():
        folder.write_job(anchored(job, folder))
    entry = await queue.add(target, name=job.config.name or "", allow_code=allows_code(args))
    tell(f"Queued {count_of(prepared.schedule.total_steps, 'step')} for {folder.path}.")
    print(entry.id)


def _awaited(job: Job, entries: Iterable[Entry]) -> Entry | None:
    """The entry that has yet to write the adapter that the job starts from."""
    start = job.process.network.pretrained_lora_path
    path = expand_home(start).resolve() if start else None
    unfinished = (entry for entry in entries if entry.state != "done")
    return next((each for each in unfinished if RunFolder(Path(each.target)).adapter == path), None)


async def _list(queue: JobQueue, args: argparse.Namespace) -> None:
    entries = await queue.entries()
    for entry in entries:
        step = await _saved_step(entry)
        if args.json:
            row = {"id": entry.id, "state": entry.state, "saved_step": step, "out": entry.target}
            print(msgspec.json.encode(row | {"error": entry.error}).decode())
        else:
            print(f"{entry.id:>3}  {entry.state:<11}  step {step:<7,}  {entry.target}")
            for line in (entry.error or "").splitlines():
                print(f"     {line}")
    if not entries:
        tell("The queue is empty.")


async def _run(queue: JobQueue, _: argparse.Namespace) -> None:
    latest: dict[int, Entry] = {}

    def report(entry: Entry) -> None:
        latest[entry.id] = entry
        cause = f" {entry.error}" if entry.error else ""
        tell(f"Job {entry.id} ({entry.target}): {entry.state}.{cause}")

    await queue.run(partial(_train, queue), saved_step=_saved_step, on_change=report)
    if any(entry.pending for entry in latest.values()):
        tell("To go on with the queue: tunetab queue run")
        raise KeyboardInterrupt
    if failed := [str(entry.id) for entry in latest.values() if entry.state == "failed"]:
        raise TunetabError(
            f"{len(failed)} of {count_of(len(latest), 'job')} failed: {', '.join(failed)}. "
            "tunetab queue list gives the causes."
        )
    tell(f"{count_of(len(latest), 'job')} done." if latest else "No job is waiting.")


async def _train(queue: JobQueue, entry: Entry) -> bool:
    folder = RunFolder(Path(entry.target))
    job = folder.read_job()
    # A job that was stopped on the way has left an adapter, but not the one that was meant.
    if (source := _awaited(job, await queue.entries())) is not None:
        raise TunetabError(f"It starts from the adapter of job {source.id}, which is not done.")
    resume = folder.metrics.exists() or bool(await folder.checkpoints.steps())
    return await train(job, folder, resume=resume, allow_code=entry.allow_code)


async def _saved_step(entry: Entry) -> int:
    return max(await RunFolder(Path(entry.target)).checkpoints.steps(), default=0)


async def _remove(queue: JobQueue, args: argparse.Namespace) -> None:
    for entry_id in args.ids:
        entry = await queue.remove(entry_id)
        tell(f"Removed job {entry.id}. Its folder stays: {entry.target}")


async def _retry(queue: JobQueue, args: argparse.Namespace) -> None:
    for entry_id in args.ids:
        await queue.retry(entry_id)
        tell(f"Job {entry_id} waits again.")
