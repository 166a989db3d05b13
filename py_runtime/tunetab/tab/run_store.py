"""One run as the browser keeps it."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.manifest import Manifest, read_manifest
from tunetab.formats.settings import with_settings
from tunetab.tab.areas import Area
from tunetab.tab.host import Change, StorageError
from tunetab.tab.run_database import CHECKPOINTS, INPUTS, JOB, MANIFEST, PROGRESS, RECORDS, RunStore
from tunetab.tab.run_record import RunRecord
from tunetab.training.inputs import RunInputs
from tunetab.training.job import Job, Process, read_job
from tunetab.training.saves import load_newest
from tunetab.training.state import RunState


class Standing(NamedTuple):
    """Where a run that is training stands."""

    state: RunState
    measured: Mapping[str, Any]  # further fields of its record


class _Unsaved(NamedTuple):
    standing: Standing
    checkpoint: bytes


class StoredRun:
    """One run, and its CheckpointStore.

    A checkpoint that does not fit stays in memory, where chat, export and resume still find it.
    """

    def __init__(self, store: RunStore, record: RunRecord) -> None:
        self._store = store
        self._saved = record
        self._unsaved: _Unsaved | None = None
        self._unsaved_fields: dict[str, Any] = {}
        self.id = record.id
        self.standing: Callable[[], Standing] | None = None  # set while it trains here

    @property
    def record(self) -> RunRecord:
        """As of the newest checkpoint, stored or not."""
        record = replace(self._saved, **self._unsaved_fields)
        return _advanced(record, *self._unsaved) if self._unsaved else record

    @property
    def unsaved(self) -> bool:
        return self._unsaved is not None

    @property
    def checkpoints(self) -> list[int]:
        """Their steps, ascending."""
        return sorted(self.record.checkpoint_bytes)

    @property
    def size(self) -> int:
        return self._saved.input_bytes + sum(self._saved.checkpoint_bytes.values())

    async def job(self) -> Job:
        return read_job(await self._store.read(INPUTS, f"{self.id}/{JOB}"))

    async def process(self) -> Process:
        return (await self.job()).process

    async def settled_process(self) -> Process:
        """To show: with its objective, rate, rank and steps filled in, once they are known."""
        record = self.record
        objective = {"objective.type": record.objective} if record.objective else {}
        return with_settings(await self.process(), {**record.settled, **objective})

    async def inputs(self) -> RunInputs:
        keys = await self._store.keys_under(INPUTS, self.id)
        files = {key.partition("/")[2]: await self._store.read(INPUTS, key) for key in keys}
        return RunInputs.from_files(files)

    async def manifest(self) -> Manifest:
        """As it was when the run began, whatever the server has imported since."""
        return read_manifest(await self._store.read(INPUTS, f"{self.id}/{MANIFEST}"))

    async def state(self) -> RunState | None:
        """Its steps, validations and samples. None before its first checkpoint or step."""
        if self.standing:
            return self.standing().state
        if self._unsaved:
            return self._unsaved.standing.state
        data = await self._store.find(PROGRESS, self.id)
        try:
            return None if data is None else msgspec.json.decode(data, type=RunState)
        except msgspec.DecodeError as error:
            raise TunetabError(f"The curves of {self.record.name} are damaged: {error}") from error

    async def checkpoint(self, area: Area, step: int | None = None) -> Checkpoint:
        """A damaged newest checkpoint gives way to the one before, with a warning in `area`."""
        if step is not None and step < self.record.step:
            return Checkpoint.from_bytes(await self.load(step))
        checkpoint, warnings = await load_newest(self)
        if checkpoint is None:
            raise TunetabError("This run has no checkpoint in the browser's storage.")
        if warnings:
            area.notify("warning", f"{warnings[0]} Using step {checkpoint.step:,} instead.")
        return checkpoint

    def take(self, record: RunRecord) -> None:
        """Takes the record as storage has it, which another tab may have moved on."""
        if record.updated <= self._saved.updated:
            return
        self._saved, self._unsaved_fields = record, {}
        if self._unsaved and self._unsaved.standing.state.step <= record.step:
            self._unsaved = None

    async def change(self, **fields: Any) -> None:
        await self._commit(lambda record: replace(record, **fields))

    async def note(self, **fields: Any) -> None:
        """`change`, but a full store only keeps it in memory: that must not stop a run."""
        try:
            await self.change(**fields)
        except StorageError:
            self._unsaved_fields |= fields

    async def _commit(self, edit: Callable[[RunRecord], RunRecord], *changes: Change) -> None:
        # A checkpoint, a pause and another tab's rename all change the record; none may undo one.
        async with self._store.host.lock(f"tunetab-record-{self.id}", wait=True):
            stored = await self._store.record(self.id)
            record = edit(replace(stored, **self._unsaved_fields))
            record = replace(record, updated=max(time.time(), stored.updated + 1e-3))
            await self._store.write([*changes, (RECORDS, self.id, msgspec.json.encode(record))])
            self._saved, self._unsaved_fields = record, {}

    async def steps(self) -> list[int]:
        return self.checkpoints

    async def load(self, step: int) -> bytes:
        if self._unsaved and step == self.record.step:
            return self._unsaved.checkpoint
        return await self._store.read(CHECKPOINTS, f"{self.id}/{step}")

    async def save(self, step: int, data: bytes) -> None:
        assert self.standing is not None
        standing = self.standing()
        progress = msgspec.json.encode(standing.state)
        try:
            await self._commit(
                lambda record: _advanced(record, standing, data),
                (CHECKPOINTS, f"{self.id}/{step}", data),
                (PROGRESS, self.id, progress),
            )
        except StorageError:
            # A copy, since training goes on adding to the state.
            then = standing._replace(state=msgspec.json.decode(progress, type=RunState))
            self._unsaved = _Unsaved(then, data)
            raise
        self._unsaved = None

    async def delete(self, step: int) -> None:
        def without(record: RunRecord) -> RunRecord:
            kept = {x: size for x, size in record.checkpoint_bytes.items() if x != step}
            return replace(record, checkpoint_bytes=kept)

        await self._commit(without, (CHECKPOINTS, f"{self.id}/{step}", None))


def _advanced(record: RunRecord, standing: Standing, checkpoint: bytes) -> RunRecord:
    sizes = record.checkpoint_bytes | {standing.state.step: len(checkpoint)}
    return replace(record.at(standing.state), checkpoint_bytes=sizes, **standing.measured)
