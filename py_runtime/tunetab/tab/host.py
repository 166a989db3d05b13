"""What the page's logic needs of a browser. browser.py provides it."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import IO, Any, Protocol

from tunetab.errors import TunetabError
from tunetab.gpu.device import Device
from tunetab.tab.events import Event

# Bytes that may lie outside Python's heap: in a tab, a JavaScript ArrayBuffer.
Buffer = Any
# Store, key, and the new contents or None to delete the key.
Change = tuple[str, str, Buffer | None]


class FetchError(TunetabError):
    """The server could not be reached, refused, or broke off."""


class NotFoundError(FetchError):
    """The server is there, and does not have it."""


class RefusedError(TunetabError):
    """The server understood a request, and says in the user's terms why it cannot be met."""


class StorageError(TunetabError):
    pass


class StorageFullError(StorageError):
    pass


class LockHeldError(TunetabError):
    pass


class Database(Protocol):
    """Stores of bytes by key. A failure raises StorageError."""

    async def read(self, store: str, key: str) -> Buffer | None: ...

    async def keys(self, store: str) -> list[str]: ...

    async def write(self, changes: Sequence[Change], *, durable: bool = True) -> None:
        """All or nothing. A durable write also survives a power cut."""


class ScratchFile(Protocol):
    """A file on the browser's own disk, kept for its download. A failure raises StorageError."""

    @property
    def file(self) -> IO[bytes]: ...

    async def finish(self) -> Buffer:
        """Its contents for `emit`, still on the disk. The file goes by itself a while later."""

    async def discard(self) -> None: ...


class Downloader(Protocol):
    async def fetch(self, url: str) -> Buffer:
        """`url` is relative to the page. The HTTP cache is bypassed."""

    async def sha256(self, buffer: Buffer) -> str: ...


class Host(Downloader, Protocol):
    def emit(self, event: Event, attachment: Buffer | None = None) -> None: ...

    async def open_device(self) -> Device: ...

    async def open_database(self, name: str, version: int, stores: Sequence[str]) -> Database:
        """Refuses a database of a newer version, untouched."""

    async def open_scratch_file(self) -> ScratchFile: ...

    async def storage_use(self) -> tuple[int, int]:
        """Bytes used and bytes allowed."""

    async def post(self, url: str, body: bytes) -> bytes:
        """Status 422 raises RefusedError with the server's message."""

    def post_for_lines(self, url: str, body: bytes) -> AsyncGenerator[bytes, None]:
        """The lines of the answer as they arrive. Closing the generator aborts the request."""

    def to_bytes(self, buffer: Buffer) -> bytes: ...

    def lock(self, name: str, *, wait: bool) -> AbstractAsyncContextManager[None]:
        """A lock among all tabs, freed when its tab closes. Without `wait`: LockHeldError."""

    async def held_locks(self) -> set[str]: ...

    def tell_other_tabs(self) -> None:
        """Calls their `on_other_tab` listeners."""

    def on_other_tab(self, listener: Callable[[], None]) -> None: ...
