"""The queue's document and locks in a browser."""

from contextlib import AbstractAsyncContextManager

from tunetab.tab.host import StorageError
from tunetab.tab.run_database import QUEUE, RunStore

_KEY = "queue"
_EDITING, _RUNNING = "tunetab-queue-editing", "tunetab-queue-running"


class BrowserQueueStore:
    """A list that does not fit is held in memory, so that a full store stops no run."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._host = store.host
        # The stored list at the time, and the one that should have replaced it.
        self._unsaved: tuple[bytes | None, bytes] | None = None

    async def read(self) -> bytes | None:
        stored = await self._store.find(QUEUE, _KEY)
        return self._unsaved[1] if self._unsaved and self._unsaved[0] == stored else stored

    async def write(self, data: bytes) -> None:
        try:
            await self._store.write([(QUEUE, _KEY, data)])
        except StorageError:
            self._unsaved = await self._store.find(QUEUE, _KEY), data
        else:
            self._unsaved = None

    def editing(self) -> AbstractAsyncContextManager[None]:
        return self._host.lock(_EDITING, wait=True)

    def running(self) -> AbstractAsyncContextManager[None]:
        return self._host.lock(_RUNNING, wait=False)

    async def is_running(self) -> bool:
        return _RUNNING in await self._host.held_locks()
