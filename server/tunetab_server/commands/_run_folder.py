"""The folder of a `tunetab train` run.

adapter/             the result, in PEFT's layout
metrics.jsonl        a line an update
validation.jsonl     a line a validation, if the run holds examples out
samples.jsonl        a line an answer, if the run has sample prompts
checkpoints/         step-000120.safetensors and so on
tunetab-job.yaml     every setting, from which --resume starts
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.versions import FormatVersionError
from tunetab.training.events import Sampled, StepRecord, Validated
from tunetab.training.job import Job, read_job, write_job
from tunetab.training.state import RunState
from tunetab_server.disk import take_lock, write_atomically

_CHECKPOINT_NAME = re.compile(r"step-(\d{6,})\.safetensors")

_Record = StepRecord | Validated | Sampled


class CheckpointFolder:
    """A `CheckpointStore` on the disk."""

    def __init__(self, path: Path) -> None:
        self.path = path

    async def steps(self) -> list[int]:
        names = (_CHECKPOINT_NAME.fullmatch(file.name) for file in self.path.glob("step-*"))
        return [int(name[1]) for name in names if name]

    async def load(self, step: int) -> bytes:
        return self.file(step).read_bytes()

    async def save(self, step: int, data: bytes) -> None:
        write_atomically(self.file(step), data)

    async def delete(self, step: int) -> None:
        self.file(step).unlink()

    def file(self, step: int) -> Path:
        return self.path / f"step-{step:06}.safetensors"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.adapter = path / "adapter"
        self.metrics = path / "metrics.jsonl"
        self.validation = path / "validation.jsonl"
        self.samples = path / "samples.jsonl"
        self.job = path / "tunetab-job.yaml"
        self.checkpoints = CheckpointFolder(path / "checkpoints")

    def read_job(self) -> Job:
        if not self.job.is_file():
            raise TunetabError(f"{self.path} is not a run's folder: it has no {self.job.name}.")
        return read_job(self.job.read_bytes(), name=str(self.job))

    def write_job(self, job: Job) -> None:
        write_atomically(self.job, write_job(job))

    async def refuse_overwriting(self, *, resume: bool) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise TunetabError(f"{self.path} is a file, and --out names a folder.")
        self._refuse_newer()
        if await self.checkpoints.steps():
            if resume:
                return
            raise TunetabError(
                f"{self.path} already holds a run. Add --resume to continue it, or choose another "
                "folder with --out."
            )
        # A run that died before its first checkpoint leaves its job and metrics, and may restart.
        logs = [] if resume and self.job.exists() else [self.metrics, self.validation, self.samples]
        for file in [*self.adapter.glob("adapter_*"), *logs]:
            if file.exists() and file.stat().st_size:
                raise TunetabError(
                    f"{file} already exists, and there is no checkpoint beside it. Move it away, "
                    "or choose another folder with --out."
                )

    def _refuse_newer(self) -> None:
        """The folder has the version of its job. A job that is only damaged may be replaced."""
        try:
            self.read_job()
        except FormatVersionError:
            raise
        except TunetabError:
            pass

    @contextmanager
    def locked(self) -> Iterator[None]:
        busy = f"Another tunetab train is writing to {self.path}."
        lock = take_lock(self.path / ".lock", writing=self.path, busy=busy)
        try:
            yield
        finally:
            lock.release()

    def write_logs(self, state: RunState) -> None:
        """Replaces the logs, which drops whatever was done after the checkpoint."""
        logs: dict[Path, Sequence[_Record]] = {
            self.metrics: state.history,
            self.validation: state.validations,
            self.samples: state.samples,
        }
        for path, records in logs.items():
            if records or path == self.metrics or path.exists():
                write_atomically(path, b"".join(map(_lines, records)))

    def append(self, record: _Record) -> None:
        paths = {Validated: self.validation, Sampled: self.samples}
        with paths.get(type(record), self.metrics).open("ab") as file:
            file.write(_lines(record))

    def write_adapter(self, files: Mapping[str, bytes]) -> None:
        # The config goes last: a folder without one is not taken for an adapter.
        for name in sorted(files, key=lambda name: name.endswith(".json")):
            write_atomically(self.adapter / name, files[name])


def _lines(record: _Record) -> bytes:
    if isinstance(record, Sampled):
        rows = [{"step": record.step} | msgspec.structs.asdict(each) for each in record.answers]
    else:
        shape = StepRecord if isinstance(record, StepRecord) else Validated
        rows = [{key: getattr(record, key) for key in shape.__struct_fields__}]
    return msgspec.json.Encoder().encode_lines(rows)
