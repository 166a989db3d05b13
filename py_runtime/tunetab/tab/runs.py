"""All the runs in this browser, the one that is shown, and the one that is training."""

import asyncio
from collections.abc import Callable, Mapping

from tunetab.errors import TunetabError
from tunetab.tab import events
from tunetab.tab.areas import Area
from tunetab.tab.engine import Engine
from tunetab.tab.gpu_use import GpuUse
from tunetab.tab.host import Host, LockHeldError
from tunetab.tab.run_store import NewRun, RunStore, StoredRun
from tunetab.tab.training import Session, run_lock


class Runs:
    """`changed` is called after every change; `stale` when `refresh` should be called."""

    def __init__(
        self,
        host: Host,
        store: RunStore,
        engine: Engine,
        gpu: GpuUse,
        *,
        run: Area,
        files: Area,
        changed: Callable[[], None],
        stale: Callable[[], None],
    ) -> None:
        self._host = host
        self._store = store
        self._engine = engine
        self._gpu = gpu
        self._area = run
        self._files_area = files
        self._changed = changed
        self._stale = stale
        self._runs: dict[str, StoredRun] = {}
        self._session: Session | None = None
        # For each run that another tab is training, the task that waits for its lock.
        self._elsewhere: dict[str, asyncio.Task[None]] = {}
        self._obstacle: str | None = None
        self.shown: StoredRun | None = None

    @property
    def all(self) -> list[StoredRun]:
        """Newest first."""
        return sorted(self._runs.values(), key=lambda run: -run.record.created)

    def get(self, run_id: str) -> StoredRun | None:
        return self._runs.get(run_id)

    def locate(self, params: Mapping[str, str]) -> tuple[StoredRun | None, int]:
        """The run and checkpoint that a URL's `run` and `step` name, or (None, 0).

        Without `run` it is the newest run that has a checkpoint, and without a `step` that is
        still kept, the run's newest.
        """
        named = [self.get(params["run"])] if "run" in params else self.all
        for stored in named:
            if stored and stored.checkpoints:
                wanted = (x for x in stored.checkpoints if str(x) == params.get("step"))
                return stored, next(wanted, stored.checkpoints[-1])
        return None, 0

    def follow_gpu(self) -> None:
        if self._gpu.obstacle != self._obstacle:
            self._obstacle = self._gpu.obstacle
            self._show()

    async def resume_if_interrupted(self) -> None:
        if self.shown and self._phase(self.shown) == "interrupted" and self._can_resume(self.shown):
            step = self.shown.record.step
            await self.resume()
            origin = f"its checkpoint at step {step:,}" if step else "the start"
            self._area.notify("info", f"This run was interrupted, and was resumed from {origin}.")

    async def refresh(self) -> None:
        """Catches up with storage and with the other tabs."""
        # Locks first: a run that ends in between must not look as if it had been interrupted.
        locks = await self._host.held_locks()
        records, problems = await self._store.records()
        if problems:
            self._files_area.notify("warning", problems[0])
        own = {self._session.stored.id: self._session.stored} if self._session else {}
        known, self._runs = self._runs, dict(own)
        for record in records:
            if record.id in own:
                continue
            self._runs[record.id] = stored = known.get(record.id) or StoredRun(self._store, record)
            stored.take(record)
            await stored.steps()
            if run_lock(record.id) in locks and record.id not in self._elsewhere:
                self._elsewhere[record.id] = asyncio.ensure_future(self._outwait(record.id))
        self._gpu.training_elsewhere = bool(self._elsewhere)
        if self.shown is None or self.shown.id not in self._runs:
            self.shown = max(self._runs.values(), key=lambda run: run.saved.updated, default=None)
        self._show()

    async def _outwait(self, run_id: str) -> None:
        async with self._host.lock(run_lock(run_id), wait=True):
            pass
        del self._elsewhere[run_id]
        self._stale()

    async def train(self, new: NewRun) -> None:
        await self._start(StoredRun.begin(self._store, new), new)

    async def resume(self) -> None:
        if self.shown and self._can_resume(self.shown):
            await self._start(self.shown, None)

    async def _start(self, stored: StoredRun, new: NewRun | None) -> None:
        def ended() -> None:
            self._session = None
            self._stale()

        session = Session(self._host, self._engine, self._gpu, self._area, stored, self._show)
        self._session = session
        self._runs[stored.id] = self.shown = stored
        self._files_area.clear()
        self._show()
        await self._area.start(lambda: session.train(new), then=ended)

    async def stop(self) -> None:
        if self._session:
            await self._session.stop()

    def show(self, run_id: str) -> None:
        if not self._session and run_id in self._runs and self._runs[run_id] is not self.shown:
            self.shown = self._runs[run_id]
            self._area.clear()
            self._files_area.clear()
            self._show()

    async def delete(self, run_id: str) -> None:
        self._files_area.clear()
        with self._files_area.reporting():
            try:
                async with self._host.lock(run_lock(run_id), wait=False):
                    await self._store.delete(run_id)
            except LockHeldError as error:
                raise TunetabError("That run is training. Stop it before deleting it.") from error
            if self.shown and self.shown.id == run_id:
                self._area.clear()
        await self.refresh()

    def _session_of(self, stored: StoredRun) -> Session | None:
        return self._session if self._session and self._session.stored is stored else None

    def _phase(self, stored: StoredRun) -> events.Phase:
        if session := self._session_of(stored):
            return session.phase
        if stored.id in self._elsewhere:
            return "elsewhere"
        if stored.record.step >= stored.record.total_steps:
            return "finished"
        return "interrupted" if stored.saved.active else "stopped"

    def _can_resume(self, stored: StoredRun) -> bool:
        free = self._gpu.obstacle is None
        return free and self._phase(stored) in ("interrupted", "stopped")

    def _show(self) -> None:
        self._host.emit(events.Run(self._view(self.shown) if self.shown else None))
        self._host.emit(events.Runs([self._entry(stored) for stored in self.all]))
        self._changed()

    def _view(self, stored: StoredRun) -> events.RunView:
        record, session = stored.record, self._session_of(stored)
        return events.RunView(
            id=record.id,
            data_name=record.data_name,
            model_name=record.model_name,
            settings=record.settings,
            phase=self._phase(stored),
            total_steps=record.total_steps,
            losses=session.losses if session else list(record.losses),
            tokens_per_second=record.tokens_per_second,
            adapter_step=record.step,
            unsaved=stored.unsaved,
            can_resume=self._can_resume(stored),
        )

    def _entry(self, stored: StoredRun) -> events.RunEntry:
        record = stored.record
        return events.RunEntry(
            id=record.id,
            name=record.name,
            checkpoints=stored.checkpoints,
            data_name=record.data_name,
            model_name=record.model_name,
            created=record.created,
            phase=self._phase(stored),
            step=record.step,
            total_steps=record.total_steps,
            shown=stored is self.shown,
            unsaved=stored.unsaved,
            can_open=not self._session and stored is not self.shown,
            can_delete=not self._session_of(stored) and stored.id not in self._elsewhere,
        )
