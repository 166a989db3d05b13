"""All the runs in this browser, the one that is shown, and the one that is training."""

import asyncio
from collections.abc import Callable

from tunetab.errors import TunetabError
from tunetab.tab import events
from tunetab.tab.areas import Area
from tunetab.tab.engine import Engine
from tunetab.tab.export import folder_name, newest_checkpoint, usage, zip_adapter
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
        *,
        run: Area,
        files: Area,
        changed: Callable[[], None],
        stale: Callable[[], None],
    ) -> None:
        self._host = host
        self._store = store
        self._engine = engine
        self._area = run
        self._files_area = files
        self._changed = changed
        self._stale = stale
        self._runs: dict[str, StoredRun] = {}
        self._session: Session | None = None
        # For each run that another tab is training, the task that waits for its lock.
        self._elsewhere: dict[str, asyncio.Task[None]] = {}
        self._measuring = False
        self.shown: StoredRun | None = None

    @property
    def training_here(self) -> bool:
        return self._session is not None

    @property
    def training_anywhere(self) -> bool:
        return self.training_here or bool(self._elsewhere)

    def set_measuring(self, measuring: bool) -> None:
        """No run starts or resumes beside a benchmark."""
        if measuring != self._measuring:
            self._measuring = measuring
            self._show()

    @property
    def busy_reason(self) -> str | None:
        if self._measuring:
            return "A benchmark is running. Cancel it, or let it finish."
        if self._session:
            return "A run is training. Stop it to start another."
        return "Another tab is training. One run trains at a time." if self._elsewhere else None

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
            if run_lock(record.id) in locks and record.id not in self._elsewhere:
                self._elsewhere[record.id] = asyncio.ensure_future(self._outwait(record.id))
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

        session = Session(self._host, self._engine, self._area, stored, self._show)
        self._session = session
        self._runs[stored.id] = self.shown = stored
        self._files_area.clear()
        self._show()
        await self._area.start(lambda: session.train(new), then=ended)

    async def stop(self) -> None:
        if self._session:
            await self._session.stop()

    def show(self, run_id: str) -> None:
        if not self._session and run_id in self._runs:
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

    async def download_adapter(self) -> None:
        async def pack(stored: StoredRun) -> None:
            self._files_area.begin("Packing the adapter")
            checkpoint = await newest_checkpoint(stored, self._files_area)
            folder = folder_name(stored.record)
            self._host.emit(events.File(f"{folder}.zip"), zip_adapter(checkpoint, folder=folder))

        if shown := self.shown:
            await self._files_area.start(lambda: pack(shown))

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
        free = self._engine.adapter is not None and self.busy_reason is None
        return free and self._phase(stored) in ("interrupted", "stopped")

    def _show(self) -> None:
        self._host.emit(events.Run(self._view(self.shown) if self.shown else None))
        newest_first = sorted(self._runs.values(), key=lambda run: -run.record.created)
        self._host.emit(events.Runs([self._entry(stored) for stored in newest_first]))
        self._changed()

    def _view(self, stored: StoredRun) -> events.RunView:
        record, session = stored.record, self._session_of(stored)
        return events.RunView(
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
            usage=usage(record),
        )

    def _entry(self, stored: StoredRun) -> events.RunEntry:
        record = stored.record
        return events.RunEntry(
            id=record.id,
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
