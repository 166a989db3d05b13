"""Who has the GPU: one long task at a time among all tabs, or else whoever borrows it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from tunetab.errors import DeviceError, TunetabError
from tunetab.tab.engine import Engine
from tunetab.tab.host import Host

# Held by the one tab that has a long task. Browsers do not freeze a tab that holds a lock.
GPU_LOCK = "tunetab-training"


class GpuUse:
    def __init__(self, host: Host, engine: Engine, *, changed: Callable[[], None]) -> None:
        self._host = host
        self._engine = engine
        self._changed = changed
        self._borrowers: list[Callable[[], Awaitable[None]]] = []
        self.holder: str | None = None  # what this tab's long task is, in a user's words
        self.training_elsewhere = False

    @property
    def obstacle_here(self) -> str | None:
        """Why this tab cannot use the GPU at all just now."""
        if self._engine.adapter is None:
            return "This needs WebGPU. See the top of the page."
        return self.holder

    @property
    def obstacle(self) -> str | None:
        """Why `hold` would be refused."""
        elsewhere = "Another tab is training. Pause it there, or let it finish."
        return self.obstacle_here or (elsewhere if self.training_elsewhere else None)

    def lend(self, release: Callable[[], Awaitable[None]]) -> None:
        """For what stays loaded between uses. `release` stops and frees it, before each `hold`."""
        self._borrowers.append(release)

    async def free(self) -> None:
        """Unloads all that was only kept for its next use."""
        if self.holder is not None:
            raise TunetabError(self.holder)
        await self._take_back()
        self._engine.unload_model()

    async def _take_back(self) -> None:
        for release in self._borrowers:
            await release()

    @asynccontextmanager
    async def hold(self, doing: str) -> AsyncIterator[None]:
        """`doing` is what other views say meanwhile: "A benchmark is running. Cancel it, or…".

        Enter it first in an area's task, so that the very next command finds the GPU taken.
        """
        if self.holder is not None:
            raise TunetabError(self.holder)
        self.holder = doing
        self._changed()
        try:
            async with self._host.lock(GPU_LOCK, wait=False):
                await self._take_back()
                yield
        except DeviceError:
            self._engine.close_device()
            raise
        finally:
            self.holder = None
            self._changed()
