"""The browser's database of runs: records, inputs, progress, checkpoints and the queue."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.formats.manifest import Manifest
from tunetab.tab.host import Change, Database, Host, StorageError, StorageFullError
from tunetab.tab.model_cache import describe_size
from tunetab.tab.run_record import FORMAT_VERSION, RunRecord, read_record
from tunetab.training.inputs import RunInputs
from tunetab.training.state import RunState

DATABASE = "tunetab-runs"
# Keys: records and progress by "ID", inputs by "ID/NAME", checkpoints by "ID/STEP".
RECORDS, PROGRESS, INPUTS, CHECKPOINTS = "records", "progress", "inputs", "checkpoints"
QUEUE = "queue"
STORES = RECORDS, PROGRESS, INPUTS, CHECKPOINTS, QUEUE
JOB, MANIFEST = "job.yaml", "manifest.json"


def run_lock(run_id: str) -> str:
    """Held while that run trains or is deleted. It tells other tabs which run is training."""
    return f"tunetab-run-{run_id}"


class RunStore:
    def __init__(
        self, host: Host, database: Database, make_room: Callable[[], Awaitable[None]]
    ) -> None:
        self.host = host
        self._database = database
        self._make_room = make_room

    @classmethod
    async def open(cls, host: Host, *, make_room: Callable[[], Awaitable[None]]) -> "RunStore":
        """`make_room` frees storage that can be had again, when a run does not fit."""
        return cls(host, await host.open_database(DATABASE, FORMAT_VERSION, STORES), make_room)

    async def records(self) -> tuple[list[RunRecord], list[str]]:
        """The readable records, and why each of the others is not."""
        records, problems = [], []
        for key in await self._database.keys(RECORDS):
            if (data := await self.find(RECORDS, key)) is not None:
                try:
                    records.append(read_record(data))
                except TunetabError as error:
                    problems.append(str(error))
        return records, problems

    async def record(self, run_id: str) -> RunRecord:
        return read_record(await self.read(RECORDS, run_id))

    async def find(self, store: str, key: str) -> bytes | None:
        buffer = await self._database.read(store, key)
        return None if buffer is None else self.host.to_bytes(buffer)

    async def read(self, store: str, key: str) -> bytes:
        if (data := await self.find(store, key)) is None:
            raise StorageError("This run is no longer in the browser's storage.")
        return data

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
                used, allowed = map(describe_size, await self.host.storage_use())
                size = describe_size(sum(len(data) for _, _, data in changes if data))
                raise StorageFullError(
                    f"This browser's storage has no room for {size} more ({used} of {allowed} "
                    "used). Delete a run or free some disk space."
                ) from error
        self.host.tell_other_tabs()

    async def add(
        self,
        record: RunRecord,
        inputs: RunInputs,
        manifest: Manifest,
        checkpoints: Mapping[int, bytes],
        state: RunState | None,
    ) -> RunRecord:
        """All of it or nothing. `state` is that of the newest checkpoint."""
        files = inputs.to_files() | {MANIFEST: msgspec.json.encode(manifest)}
        record = replace(
            record.at(state) if state else record,
            input_bytes=sum(map(len, files.values())),
            checkpoint_bytes={step: len(data) for step, data in checkpoints.items()},
        )
        changes: list[Change] = [
            (RECORDS, record.id, msgspec.json.encode(record)),
            (PROGRESS, record.id, msgspec.json.encode(state) if state else None),
            *((INPUTS, f"{record.id}/{name}", data) for name, data in files.items()),
            *((CHECKPOINTS, f"{record.id}/{step}", data) for step, data in checkpoints.items()),
        ]
        await self.write(changes)
        return record

    async def delete(self, run_id: str) -> None:
        changes: list[Change] = [(RECORDS, run_id, None), (PROGRESS, run_id, None)]
        for store in (INPUTS, CHECKPOINTS):
            changes += [(store, key, None) for key in await self.keys_under(store, run_id)]
        await self.write(changes)
