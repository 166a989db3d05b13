"""Trains the queued runs in this tab, one after another."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from tunetab.tab.commands import Refresh
from tunetab.tab.host import LockHeldError
from tunetab.tab.queue_store import BrowserQueueStore
from tunetab.tab.run_store import StoredRun
from tunetab.tab.training import Stretch
from tunetab.training.queue import Entry, JobQueue
from tunetab.training.run_data import DataCache

if TYPE_CHECKING:
    from tunetab.tab.shell import Shell


class RunQueue:
    """A run that the user pauses or stops leaves the queue, so it never goes on unasked."""

    def __init__(self, shell: "Shell", fetch: Callable[[str], Awaitable[StoredRun]]) -> None:
        self._shell = shell
        self._fetch = fetch
        self._area = shell.area("run")
        self._jobs = JobQueue(BrowserQueueStore(shell.store))
        self._entries: list[Entry] = []
        self._wanted = False  # it is to start as soon as this tab's GPU is free
        self._interrupted: str | None = None  # the run that is being resumed unasked
        self._read: tuple[str, DataCache] | None = None  # a run's data, as New run tokenised it
        self.stretch: Stretch | None = None

    @property
    def current(self) -> str | None:
        """The run that this tab is training."""
        return self.stretch.stored.id if self.stretch else None

    @property
    def pending(self) -> list[str]:
        """In the order in which they will train."""
        entries = sorted(self._entries, key=lambda entry: entry.state == "waiting")
        return [entry.target for entry in entries if entry.pending]

    @property
    def working(self) -> bool:
        return self._area.busy or self._shell.gpu.training_elsewhere

    @property
    def can_start(self) -> bool:
        idle = not (self.working or self._wanted)
        return idle and bool(self.pending) and self._shell.engine.adapter is not None

    def entry(self, run_id: str) -> Entry | None:
        return next((entry for entry in self._entries if entry.target == run_id), None)

    async def refresh(self) -> None:
        self._entries = await self._jobs.entries()

    async def resume_if_interrupted(self) -> None:
        for entry in self._entries:
            if entry.state == "interrupted":
                if (await self._fetch(entry.target)).record.ending:
                    await self.forget(entry.target)
                else:
                    self._interrupted, self._wanted = entry.target, True

    async def add(self, stored: StoredRun, *, read: DataCache | None = None) -> None:
        """It trains now if nothing else does, and else after those that wait already."""
        await self.refresh()
        entry = self.entry(stored.id)
        if entry is None or not entry.pending:
            await stored.note(ending=None, error=None)
            entry = await self._jobs.add(stored.id, name=stored.record.name)
        if not self.working and not self._wanted:
            for other in self._entries:
                if other.state == "interrupted" and other.target != stored.id:
                    await self._set_aside(other)
            await self._jobs.move(entry.id, 0)
            self._read = stored.id, dict(read or {})
        await self.start()

    async def _set_aside(self, interrupted: Entry) -> None:
        """It would go before the run that the user has asked for. It waits its turn instead."""
        await self._jobs.remove(interrupted.id)
        await self._jobs.add(interrupted.target, name=interrupted.name)

    async def start(self) -> None:
        self._wanted = True
        await self.refresh()

    async def move(self, run_id: str, by: int) -> None:
        await self.refresh()
        waiting = [entry for entry in self._entries if entry.state == "waiting"]
        for place, entry in enumerate(waiting):
            if entry.target == run_id and 0 <= place + by < len(waiting):
                await self._jobs.move(entry.id, self._entries.index(waiting[place + by]))
        await self.refresh()

    async def forget(self, run_id: str) -> None:
        await self.refresh()
        if entry := self.entry(run_id):
            await self._jobs.remove(entry.id)
            await self.refresh()

    async def pause(self) -> None:
        self._wanted = False
        if self.stretch:
            await self.stretch.end("paused")

    async def stop(self, run_id: str) -> None:
        if self.stretch and self.current == run_id:
            await self.stretch.end("stopped")
        else:
            await self.forget(run_id)
            await (await self._fetch(run_id)).note(ending="stopped")

    async def follow_gpu(self) -> None:
        """Starts the queue if it is wanted and can. A tab that trains already takes what waits."""
        gpu = self._shell.gpu
        if gpu.training_elsewhere:
            self._wanted = False
        elif self._wanted and not self._area.busy and gpu.obstacle is None:
            self._wanted = False
            await self._area.start(self._work, then=lambda: self._shell.send(Refresh()))

    async def _work(self) -> None:
        try:
            async with self._shell.gpu.hold("A run is training. Pause it, or let it finish."):
                await self._jobs.run(self._train, saved_step=self._saved_step)
        except LockHeldError:
            self._area.notify("info", "Another tab is using the GPU, so the run waits its turn.")
        finally:
            if last := self.stretch:
                if last.ending:
                    await self.forget(last.stored.id)
                    self._wanted = last.ending == "stopped" and bool(self.pending)
                await self.refresh()
                self.stretch = None

    async def _saved_step(self, entry: Entry) -> int:
        return (await self._fetch(entry.target)).record.step

    async def _train(self, entry: Entry) -> bool:
        stored = await self._fetch(entry.target)
        if stored.record.finished:
            return True  # its tab closed between its last checkpoint and the queue's note
        warnings = []
        if self._interrupted == stored.id:
            step = stored.record.step
            origin = f"its checkpoint at step {step:,}" if step else "the start"
            warnings.append(f"This run was interrupted, and was resumed from {origin}.")
        read = self._read[1] if self._read and self._read[0] == stored.id else None
        self._interrupted = self._read = None
        self.stretch = stretch = Stretch(self._shell, stored, warnings=warnings)
        await self.refresh()
        self._shell.changed()
        await stretch.train(read)
        return stretch.ending is None
