"""Queues the calls on one context, so that they never overlap."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from tunetab.errors import DeviceError, TunetabError

Result = TypeVar("Result")

RELEASED = "The context was released."


class Turns:
    """Each call is a task of its own: a caller that stops listening holds up no other."""

    def __init__(self, *, on_device_error: Callable[[], None]) -> None:
        self._on_device_error = on_device_error
        self._lock = asyncio.Lock()
        self._tasks: set[asyncio.Future[Any]] = set()
        self.closed = False

    def start(self, work: Callable[[], Awaitable[Result]]) -> asyncio.Future[Result]:
        if self.closed:
            raise TunetabError(RELEASED)
        task = asyncio.ensure_future(self._in_turn(work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def run(self, work: Callable[[], Awaitable[Result]]) -> Result:
        try:
            return await self.start(work)
        except asyncio.CancelledError:
            caller = asyncio.current_task()
            if self.closed and not (caller and caller.cancelling()):
                raise TunetabError(RELEASED) from None
            raise

    async def _in_turn(self, work: Callable[[], Awaitable[Result]]) -> Result:
        async with self._lock:
            try:
                return await work()
            except DeviceError:
                self._on_device_error()
                raise

    def close(self) -> None:
        self.closed = True
        for task in self._tasks:
            task.cancel()

    async def ended(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)
