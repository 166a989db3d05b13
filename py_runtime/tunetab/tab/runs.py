"""All the runs in this browser, whichever tab trains them."""

import asyncio
import itertools
import time
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tunetab.errors import TunetabError
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.manifest import Manifest
from tunetab.tab.commands import Refresh
from tunetab.tab.host import LockHeldError
from tunetab.tab.run_database import run_lock
from tunetab.tab.run_messages import Phase, RunEntry
from tunetab.tab.run_queue import RunQueue
from tunetab.tab.run_record import RunRecord, settled_fields
from tunetab.tab.run_store import StoredRun
from tunetab.training.inputs import RunInputs
from tunetab.training.state import find_state

if TYPE_CHECKING:
    from tunetab.tab.shell import Shell

_LONGEST_NAME = 200


class Runs:
    def __init__(self, shell: "Shell") -> None:
        self._shell = shell
        self._runs: dict[str, StoredRun] = {}
        # For each run that another tab is training, the task that waits for its lock.
        self._elsewhere: dict[str, asyncio.Task[None]] = {}
        self.queue = RunQueue(shell, self.fetch)

    @property
    def all(self) -> list[StoredRun]:
        """Newest first."""
        return sorted(self._runs.values(), key=lambda run: -run.record.created)

    def get(self, run_id: str) -> StoredRun | None:
        return self._runs.get(run_id)

    async def fetch(self, run_id: str) -> StoredRun:
        """As storage has it now: another tab may have just made or changed it."""
        return self._take(await self._shell.store.record(run_id))

    def locate(self, params: Mapping[str, str]) -> tuple[StoredRun | None, int]:
        """The run and checkpoint that a URL's `run` and `step` name, or (None, 0).

        Without `run` it is the newest run that has a checkpoint, and without a `step` that is
        still kept, the run's result.
        """
        named = [self.get(params["run"])] if "run" in params else self.all
        for stored in named:
            if stored and stored.checkpoints:
                kept = {str(step): step for step in stored.checkpoints}
                result = kept.get(str(stored.record.result_step), stored.checkpoints[-1])
                return stored, kept.get(params.get("step", ""), result)
        return None, 0

    def _take(self, record: RunRecord) -> StoredRun:
        stored = self._runs.setdefault(record.id, StoredRun(self._shell.store, record))
        stored.take(record)
        return stored

    async def refresh(self) -> None:
        """Catches up with storage and with the other tabs."""
        shell, known = self._shell, set(self._runs)
        # Locks first: a run that ends in between must not look as if it had been interrupted.
        own = self.queue.current
        locks = await shell.host.held_locks()
        records, problems = await shell.store.records()
        if problems:
            shell.area("runs").notify("warning", problems[0])
        for run_id in known - {record.id for record in records}:
            del self._runs[run_id]
        for record in records:
            self._take(record)
            unknown = record.id not in (own, self.queue.current, *self._elsewhere)
            if unknown and run_lock(record.id) in locks:
                self._elsewhere[record.id] = asyncio.ensure_future(self._outwait(record.id))
        shell.gpu.training_elsewhere = bool(self._elsewhere)
        with shell.area("runs").reporting():
            await self.queue.refresh()

    async def _outwait(self, run_id: str) -> None:
        async with self._shell.host.lock(run_lock(run_id), wait=True):
            pass
        del self._elsewhere[run_id]
        self._shell.send(Refresh())

    async def adopt(
        self,
        inputs: RunInputs,
        manifest: Manifest,
        checkpoints: Mapping[int, bytes],
        *,
        name: str,
        run_id: str | None = None,
        **fields: Any,
    ) -> StoredRun:
        """Stores a run, with any checkpoints that it has already. `fields` are its record's."""
        newest = Checkpoint.from_bytes(checkpoints[max(checkpoints)]) if checkpoints else None
        state = find_state(newest)
        if state and not fields.get("system_prompt"):
            fields["system_prompt"] = state.system_prompt or ""
        if newest and state:
            fields |= settled_fields(state, newest.adapter)
        now = time.time()
        record = RunRecord(
            id=run_id or uuid.uuid4().hex,
            created=now,
            updated=now,
            name=self.unused_name(name),
            model_name=manifest.name,
            data_name=", ".join(x.folder_path or "" for x in inputs.process.datasets),
            **fields,
        )
        stored = self._take(
            await self._shell.store.add(record, inputs, manifest, checkpoints, state)
        )
        self._shell.changed()
        return stored

    def unused_name(self, wanted: str) -> str:
        taken, name = {run.record.name for run in self._runs.values()}, wanted[:_LONGEST_NAME]
        numbered = (f"{name} ({number})" for number in itertools.count(2))
        return next(x for x in itertools.chain([name], numbered) if x not in taken)

    async def rename(self, run_id: str, name: str) -> None:
        if not name.strip():
            raise TunetabError("A run needs a name.")
        await (await self.fetch(run_id)).change(name=name.strip()[:_LONGEST_NAME])

    async def delete(self, run_id: str) -> None:
        try:
            async with self._shell.host.lock(run_lock(run_id), wait=False):
                await self.queue.forget(run_id)
                await self._shell.store.delete(run_id)
        except LockHeldError as error:
            raise TunetabError("That run is training. Stop it before deleting it.") from error
        await self.refresh()

    def phase(self, stored: StoredRun) -> Phase:
        record, entry = stored.record, self.queue.entry(stored.id)
        if self.queue.stretch and self.queue.current == stored.id:
            return self.queue.stretch.phase
        if stored.id in self._elsewhere:
            return "elsewhere"
        if not record.data_name:
            return "imported"
        if record.finished:
            return "finished"
        if record.ending:
            return record.ending
        if entry is None or entry.state == "done":
            return "stopped"
        if entry.state == "interrupted" or entry.state == "failed":
            return entry.state
        return "queued"

    def describe(self, stored: StoredRun) -> RunEntry:
        record, phase = stored.record, self.phase(stored)
        if stored.standing:
            record = record.at(stored.standing().state)
        return RunEntry(
            id=record.id,
            name=record.name,
            data_name=record.data_name,
            model_name=record.model_name,
            objective=record.objective,
            created=record.created,
            phase=phase,
            step=record.step,
            total_steps=record.total_steps,
            loss=record.loss,
            validation_loss=record.validation_loss,
            checkpoints=stored.checkpoints,
            result_step=stored.record.result_step,
            unsaved=stored.unsaved,
            can_delete=stored.id not in (self.queue.current, *self._elsewhere),
        )
