"""An area of the page runs one task at a time, and shows its progress and its message."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

from tunetab.errors import TunetabError
from tunetab.progress import OnProgress
from tunetab.tab.events import Emit, Idle, Level, Notice, Progress


class Area:
    def __init__(self, name: str, emit: Emit) -> None:
        self._name = name
        self._emit = emit
        self._task: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return self._task is not None

    async def start(
        self, work: Callable[[], Awaitable[None]], *, then: Callable[[], None] = lambda: None
    ) -> None:
        """Replaces the area's task. `then` is called however the work ends."""
        await self.cancel()
        self.clear()

        async def run() -> None:
            try:
                with self.reporting():
                    await work()
            finally:
                self._task = None
                self.idle()
                then()

        self._task = asyncio.ensure_future(run())
        # A task that is cancelled before its first step skips its `finally` blocks.
        await asyncio.sleep(0)

    async def cancel(self) -> None:
        """Returns once the task has cleaned up."""
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turns a failure into the area's message."""
        try:
            yield
        except Exception as error:  # noqa: BLE001 (the page must outlive our own faults)
            self.notify("error", self.explain(error))

    @staticmethod
    def explain(error: Exception) -> str:
        if isinstance(error, TunetabError):
            return str(error)
        if isinstance(error, MemoryError):
            return (
                "This tab ran out of memory. What was saved is safe. Reload, or try less data or "
                "a lower rank."
            )
        traceback.print_exception(error)
        return (
            f"Tunetab hit a fault of its own ({type(error).__name__}: {error}). Saved runs "
            "are safe; reload to go on. The browser's console has the details."
        )

    def begin(self, label: str, *, in_bytes: bool = False, cancellable: bool = True) -> OnProgress:
        """Shows a wait. The returned function takes how much is done, and the total."""
        show = partial(self.show, label, in_bytes=in_bytes, cancellable=cancellable)
        show(0, 0)
        return show

    def show(
        self, label: str, done: int, total: int, *, in_bytes: bool = False, cancellable: bool = True
    ) -> None:
        self._emit(
            Progress(
                area=self._name,
                label=label,
                done=done,
                total=total,
                in_bytes=in_bytes,
                cancellable=cancellable,
            )
        )

    def idle(self) -> None:
        self._emit(Idle(self._name))

    def notify(self, level: Level, message: str) -> None:
        self._emit(Notice(self._name, level, message))

    def clear(self) -> None:
        self._emit(Notice(self._name, "info", None))
