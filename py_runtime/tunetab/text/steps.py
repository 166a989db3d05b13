"""Long work on data, cut into steps so that a tab can show its progress and cancel it."""

import asyncio
import time
from collections.abc import Generator
from typing import TypeVar, cast

from tunetab.progress import OnProgress, unreported

_SECONDS_BETWEEN_PAUSES = 0.1

Result = TypeVar("Result")
# It yields wherever it may pause: how much is done and the total, if it has those to tell.
Steps = Generator[tuple[int, int] | None, None, Result]


def at_once(steps: Steps[Result]) -> Result:
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return cast(Result, end.value)


async def with_pauses(steps: Steps[Result], on_progress: OnProgress = unreported) -> Result:
    """In a pause other tasks run, and this one can be cancelled. Quick work reports nothing."""
    paused = time.monotonic()
    try:
        while True:
            progress = next(steps)
            if time.monotonic() - paused > _SECONDS_BETWEEN_PAUSES:
                if progress:
                    on_progress(*progress)
                await asyncio.sleep(0)
                paused = time.monotonic()
    except StopIteration as end:
        return cast(Result, end.value)
