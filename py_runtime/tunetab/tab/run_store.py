"""Runs as the browser keeps them: a record, the job, its data, its manifest and its checkpoints."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.manifest import Manifest, read_manifest
from tunetab.tab.areas import Area
from tunetab.tab.events import WeightFormat
from tunetab.tab.host import Change, Database, Host, StorageError, StorageFullError
from tunetab.tab.model_cache import describe_size
from tunetab.tab.settings import describe_settings
from tunetab.text.dataset import Dataset
from tunetab.training.batches import count_steps
from tunetab.training.events import StepRecord
from tunetab.training.job import Process, read_job, write_job
from tunetab.training.saves import load_newest

DATABASE = "tunetab-runs"
FORMAT_VERSION = 1
# Keys: records by "ID", inputs by "ID/NAME", checkpoints by "ID/STEP".
STORES = _RECORDS, _INPUTS, _CHECKPOINTS = "records", "inputs", "checkpoints"
_JOB, _DATA, _MANIFEST = "job.yaml", "data", "manifest.json"


@dataclass(frozen=True, kw_only=True)
class NewRun:
    manifest: Manifest
    weight_format: WeightFormat | None  # None: the model's default
    process: Process
    data_name: str
    data: bytes
    dataset: Dataset
    try_prompts: tuple[str, ...]


class RunRecord(msgspec.Struct, frozen=True, kw_only=True):
    """What the page shows of a run without reading a checkpoint."""

    format_version: int = FORMAT_VERSION
    id: str
    created: float
    updated: float
    name: str
    model_name: str
    weight_format: WeightFormat | None = None
    data_name: str
    settings: str
    system_prompt: str
    try_prompts: tuple[str, ...]
    total_steps: int
    active: bool = True  # it was started and nothing has ended it, unless its tab went away
    losses: tuple[float, ...] = ()  # up to the newest checkpoint
    tokens_per_second: float | None = None

    @property
    def step(self) -> int:
        return len(self.losses)


class _Versioned(msgspec.Struct):
    format_version: int


def _read_record(data: bytes) -> RunRecord:
    try:
        if msgspec.json.decode(data, type=_Versioned).format_version > FORMAT_VERSION:
            raise TunetabError("A run was saved by a newer Tunetab. Update Tunetab to open it.")
        return msgspec.json.decode(data, type=RunRecord)
    except msgspec.DecodeError as error:
        raise TunetabError(
            f"A saved run is damaged, and has been left as it is: {error}"
        ) from error


class RunStore:
    def __init__(
        self, host: Host, database: Database, make_room: Callable[[], Awaitable[None]]
    ) -> None:
        self._host = host
        self._database = database
        self._make_room = make_room

    @classmethod
    async def open(cls, host: Host, *, make_room: Callable[[], Awaitable[None]]) -> "RunStore":
        """`make_room` frees storage that can be had again, when a run does not fit."""
        return cls(host, await host.open_database(DATABASE, FORMAT_VERSION, STORES), make_room)

    async def records(self) -> tuple[list[RunRecord], list[str]]:
        """The readable records, and why each of the others is not."""
        records, problems = [], []
        for key in await self._database.keys(_RECORDS):
            if (buffer := await self._database.read(_RECORDS, key)) is not None:
                try:
                    records.append(_read_record(self._host.to_bytes(buffer)))
                except TunetabError as error:
                    problems.append(str(error))
        return records, problems

    async def record(self, run_id: str) -> RunRecord:
        return _read_record(await self.read(_RECORDS, run_id))

    async def read(self, store: str, key: str) -> bytes:
        buffer = await self._database.read(store, key)
        if buffer is None:
            raise StorageError("This run is no longer in the browser's storage.")
        return self._host.to_bytes(buffer)

    async def keys_under(self, store: str, run_id: str) -> list[str]:
        return [key for key in await self._database.keys(store) if key.startswith(f"{run_id}/")]

    async def write(self, changes: Sequence[Change]) -> None:
        try:
            await self._database.write(changes)
        except StorageFullError:
            await self._make_room()
            try:
                await self._database.write(changes)
            except StorageFullError as error:
                used, allowed = map(describe_size, await self._host.storage_use())
                size = describe_size(sum(len(data) for _, _, data in changes if data))
                raise StorageFullError(
                    f"This browser's storage has no room for {size} more ({used} of {allowed} "
                    "used). Delete a run or free some disk space."
                ) from error
        self._host.tell_other_tabs()

    async def delete(self, run_id: str) -> None:
        changes: list[Change] = [(_RECORDS, run_id, None)]
        for store in (_INPUTS, _CHECKPOINTS):
            changes += [(store, key, None) for key in await self.keys_under(store, run_id)]
        await self.write(changes)


class StoredRun:
    """One run, and its CheckpointStore.

    A checkpoint that does not fit stays in memory, where chat, download and resume still find it.
    """

    def __init__(self, store: RunStore, record: RunRecord) -> None:
        self._store = store
        self._unsaved: tuple[RunRecord, bytes] | None = None
        # A stop and a checkpoint both change the record, and neither may undo the other.
        self._writing = asyncio.Lock()
        self.id = record.id
        self.saved = record
        self._stored_steps: set[int] = set()
        # The trainer's steps so far, for the record that goes with each checkpoint.
        self.history: Callable[[], Sequence[StepRecord]] = list

    @classmethod
    def begin(cls, store: RunStore, new: NewRun) -> "StoredRun":
        """Nothing is stored until `store_inputs`."""
        now = time.time()
        record = RunRecord(
            id=uuid.uuid4().hex,
            created=now,
            updated=now,
            name=new.data_name,
            model_name=new.manifest.name,
            weight_format=new.weight_format,
            data_name=new.data_name,
            settings=describe_settings(new.process),
            system_prompt=new.dataset.system_prompt or "",
            try_prompts=new.try_prompts,
            total_steps=count_steps(len(new.dataset.examples), new.process.train),
        )
        return cls(store, record)

    @property
    def record(self) -> RunRecord:
        """As of the newest checkpoint, stored or not."""
        return self._unsaved[0] if self._unsaved else self.saved

    @property
    def unsaved(self) -> bool:
        return self._unsaved is not None

    async def store_inputs(self, new: NewRun) -> None:
        inputs = {
            _JOB: write_job(new.process),
            _DATA: new.data,
            _MANIFEST: msgspec.json.encode(new.manifest),
        }
        changes = [(_INPUTS, f"{self.id}/{name}", data) for name, data in inputs.items()]
        await self._commit(self.saved, changes)

    async def process(self) -> Process:
        return read_job(await self._store.read(_INPUTS, f"{self.id}/{_JOB}")).process

    async def data(self) -> bytes:
        return await self._store.read(_INPUTS, f"{self.id}/{_DATA}")

    async def manifest(self) -> Manifest:
        """As it was when the run began, whatever the server has imported since."""
        return read_manifest(await self._store.read(_INPUTS, f"{self.id}/{_MANIFEST}"))

    async def reread(self) -> None:
        self.take(await self._store.record(self.id))

    def take(self, record: RunRecord) -> None:
        """Takes the record as storage has it, which another tab may have moved on."""
        self.saved = record
        if self._unsaved and self._unsaved[0].step <= record.step:
            self._unsaved = None

    async def set_active(self, active: bool) -> None:
        async with self._writing:
            await self._commit(replace(self.saved, active=active), [])

    async def _commit(self, record: RunRecord, changes: Sequence[Change]) -> None:
        record = replace(record, updated=time.time())
        await self._store.write([*changes, (_RECORDS, self.id, msgspec.json.encode(record))])
        self.saved = record

    async def steps(self) -> list[int]:
        keys = await self._store.keys_under(_CHECKPOINTS, self.id)
        self._stored_steps = {int(key.partition("/")[2]) for key in keys}
        return self.checkpoints

    @property
    def checkpoints(self) -> list[int]:
        """Their steps as last seen, ascending."""
        return sorted(self._stored_steps | ({self.record.step} if self._unsaved else set()))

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

    async def load(self, step: int) -> bytes:
        if self._unsaved and step == self.record.step:
            return self._unsaved[1]
        return await self._store.read(_CHECKPOINTS, f"{self.id}/{step}")

    async def save(self, step: int, data: bytes) -> None:
        history = self.history()[:step]
        async with self._writing:
            record = replace(
                self.saved,
                losses=tuple(entry.loss for entry in history),
                tokens_per_second=history[-1].tokens_per_second if history else None,
            )
            try:
                await self._commit(record, [(_CHECKPOINTS, f"{self.id}/{step}", data)])
            except StorageError:
                self._unsaved = record, data
                raise
        self._unsaved = None
        self._stored_steps.add(step)

    async def delete(self, step: int) -> None:
        await self._store.write([(_CHECKPOINTS, f"{self.id}/{step}", None)])
        self._stored_steps.discard(step)
