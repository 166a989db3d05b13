"""Runs jobs one after another. The list is stored at every change, so it survives a kill."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Literal, Protocol

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.versions import json_version, require_version
from tunetab.progress import unreported

FORMAT_VERSION = 1
# A job that takes its process down with it would otherwise hold up the queue for ever.
MOST_FUTILE_STARTS = 3

State = Literal["waiting", "running", "interrupted", "done", "failed"]


class QueueStore(Protocol):
    """One document and two locks, shared by every process or tab. A lock ends with its holder."""

    async def read(self) -> bytes | None: ...

    async def write(self, data: bytes) -> None:
        """All or nothing."""

    def editing(self) -> AbstractAsyncContextManager[None]:
        """Waits for its turn."""

    def running(self) -> AbstractAsyncContextManager[None]:
        """Raises TunetabError if another holds it."""

    async def is_running(self) -> bool: ...


class Entry(msgspec.Struct, kw_only=True):
    id: int
    target: str  # where the host keeps the run: a folder, or an id in the browser's storage
    name: str = ""
    allow_code: bool = False  # the user's consent to the job's own Python
    state: State = "waiting"  # "interrupted" is never stored: it is "running" with no runner
    error: str | None = None
    started_from: int = 0  # the saved step at the last start
    futile_starts: int = 0  # in a row, each killed before it saved a further step

    @property
    def pending(self) -> bool:
        return self.state not in ("done", "failed")


class _Document(msgspec.Struct):
    format_version: int = FORMAT_VERSION
    last_id: int = 0
    entries: list[Entry] = []

    def find(self, entry_id: int) -> Entry:
        for entry in self.entries:
            if entry.id == entry_id:
                return entry
        raise TunetabError(f"The queue has no job {entry_id}.")


class JobQueue:
    def __init__(self, store: QueueStore, *, name: str = "The queue") -> None:
        """`name` is how errors refer to the stored list."""
        self._store = store
        self._name = name

    async def entries(self) -> list[Entry]:
        entries = (await self._read()).entries
        running = [entry for entry in entries if entry.state == "running"]
        if running and not await self._store.is_running():
            for entry in running:
                entry.state = "interrupted"
        return entries

    async def add(self, target: str, *, name: str = "", allow_code: bool = False) -> Entry:
        """It replaces an entry for the same run that is done or has failed."""
        async with self._editing() as document:
            for entry in document.entries:
                if entry.target == target and entry.pending:
                    raise TunetabError(f"{name or target} is already queued, as job {entry.id}.")
            document.last_id += 1
            added = Entry(id=document.last_id, target=target, name=name, allow_code=allow_code)
            document.entries = [*(e for e in document.entries if e.target != target), added]
        return added

    async def remove(self, entry_id: int) -> Entry:
        """The run itself stays where it is."""
        async with self._editing() as document:
            entry = document.find(entry_id)
            if entry.state == "running" and await self._store.is_running():
                raise TunetabError(f"Job {entry_id} is training. Stop it first.")
            document.entries.remove(entry)
        return entry

    async def move(self, entry_id: int, place: int) -> None:
        """`place` is its new index in `entries`."""
        async with self._editing() as document:
            entry = document.find(entry_id)
            document.entries.remove(entry)
            document.entries.insert(max(place, 0), entry)

    async def retry(self, entry_id: int) -> None:
        async with self._editing() as document:
            entry = document.find(entry_id)
            if entry.state != "failed":
                raise TunetabError(f"Job {entry_id} has not failed.")
            entry.state, entry.error, entry.futile_starts = "waiting", None, 0

    async def run(
        self,
        train: Callable[[Entry], Awaitable[bool]],
        *,
        saved_step: Callable[[Entry], Awaitable[int]],
        on_change: Callable[[Entry], object] = unreported,
    ) -> None:
        """Works until nothing waits, also on jobs added meanwhile.

        `train` starts or resumes a run. It gives False if the user stopped it, which leaves it
        waiting and ends this call. If it raises, the job has failed and the next one starts.
        """
        async with self._store.running():
            while entry := await self._start_next(saved_step):
                on_change(entry)
                if entry.state == "failed":
                    continue
                state: State = "waiting"
                error = None
                try:
                    state = "done" if await train(entry) else "waiting"
                except (TunetabError, OSError) as refusal:
                    state, error = "failed", str(refusal)
                except Exception as fault:  # noqa: BLE001 - one job's fault is not the next one's
                    state, error = "failed", f"{type(fault).__name__}: {fault}"
                finally:
                    on_change(await self._end(entry, state, error))
                if state == "waiting":
                    return

    async def _start_next(self, saved_step: Callable[[Entry], Awaitable[int]]) -> Entry | None:
        async with self._editing() as document:
            # One that was killed comes first, so that only one is ever stored as running.
            pending = [entry for entry in document.entries if entry.pending]
            entry = min(pending, key=lambda entry: entry.state != "running", default=None)
            if entry is None:
                return None
            try:
                step = await saved_step(entry)
            except (TunetabError, OSError) as error:
                entry.state, entry.error = "failed", str(error)
                return entry
            futile = entry.state == "running" and step <= entry.started_from
            entry.futile_starts = entry.futile_starts + 1 if futile else 0
            entry.state, entry.started_from = "running", step
            if entry.futile_starts >= MOST_FUTILE_STARTS:
                entry.state = "failed"
                entry.error = (
                    f"It was killed {entry.futile_starts} times in a row before it saved anything "
                    f"after step {step}. It may need more memory than this machine has."
                )
            return entry

    async def _end(self, started: Entry, state: State, error: str | None) -> Entry:
        async with self._editing() as document:
            entry = next((e for e in document.entries if e.id == started.id), started)
            entry.state, entry.error = state, error
        return entry

    @asynccontextmanager
    async def _editing(self) -> AsyncIterator[_Document]:
        async with self._store.editing():
            document = await self._read()
            before = msgspec.json.encode(document)
            yield document
            if (after := msgspec.json.encode(document)) != before:
                await self._store.write(after)

    async def _read(self) -> _Document:
        data = await self._store.read()
        if data is None:
            return _Document()
        try:
            require_version(json_version(data), FORMAT_VERSION, subject=self._name)
            return msgspec.json.decode(data, type=_Document)
        except (ValueError, RecursionError) as error:
            raise TunetabError(
                f"{self._name} is damaged, and has been left as it is: {error}"
            ) from error
