"""Hands the user a file that may be far larger than the tab's memory."""

import io
import re
from collections.abc import Awaitable, Callable
from pathlib import PurePosixPath
from typing import IO, TypeVar

from tunetab.tab.events import File
from tunetab.tab.host import Host, StorageError, StorageFullError
from tunetab.tab.model_cache import describe_size
from tunetab.text.files import SUFFIXES

# Up to here a file is made in memory if the disk refuses: a full store must not lock a run in.
MOST_IN_MEMORY = 512 << 20

_Result = TypeVar("_Result")


def file_stem(name: str) -> str:
    """Safe as a file name everywhere, whatever a run was called."""
    path = PurePosixPath(name.lower())
    stem = path.stem if path.suffix in SUFFIXES else name.lower()
    return re.sub(r"\W+", "-", stem)[:60].strip("-") or "run"


async def save_file(
    host: Host, name: str, write: Callable[[IO[bytes]], Awaitable[_Result]], *, size: int
) -> _Result:
    """The browser's download starts only once `write` has returned. It may be called twice."""
    try:
        scratch = await host.open_scratch_file()  # which first frees what a killed tab left
        try:
            used, allowed = await host.storage_use()
            if size > allowed - used:
                raise StorageFullError("This browser's storage is full.")
            result = await write(scratch.file)
            contents = await scratch.finish()
        except BaseException:
            await scratch.discard()
            raise
    except StorageError as error:
        if size > MOST_IN_MEMORY:
            raise StorageError(
                f"{error} The file needs {describe_size(size)} there while it is made. Free some "
                "space under Device, or download the adapter and use tunetab export."
            ) from error
        memory = io.BytesIO()
        result = await write(memory)
        contents = memory.getvalue()
    host.emit(File(name), contents)
    return result
