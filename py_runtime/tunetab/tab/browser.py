"""The host of a real tab: fetch, IndexedDB, Web Locks and messages, through Pyodide."""

import asyncio
import io
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import IO, Any, cast
from urllib.parse import urlsplit

import js
import msgspec
from pyodide.ffi import JsException, create_once_callable, create_proxy, to_js

from tunetab.gpu.browser import open_browser_device
from tunetab.gpu.device import Device
from tunetab.tab.events import Event
from tunetab.tab.host import (
    Buffer,
    Change,
    Database,
    FetchError,
    LockHeldError,
    NotFoundError,
    RefusedError,
    ScratchFile,
    StorageError,
    StorageFullError,
)

_JSON = {"Content-Type": "application/json"}


def _options(**fields: Any) -> Any:
    return to_js(fields, dict_converter=js.Object.fromEntries)


def _array_buffer(data: Buffer | None) -> Any:
    return to_js(data).buffer if isinstance(data, bytes) else data


@contextmanager
def _storage_errors() -> Iterator[None]:
    try:
        yield
    except JsException as error:
        if error.name == "QuotaExceededError":
            raise StorageFullError("This browser's storage is full.") from error
        if error.name == "VersionError":
            raise StorageError(
                "This browser's storage was written by a newer Tunetab, and has been left as it "
                "is. Update Tunetab."
            ) from error
        raise StorageError(
            f"This browser's storage failed ({error.name}: {error.message}). Allow site data "
            "for this page, check the free space on the disk, and reload."
        ) from error


class _IndexedDb:
    def __init__(self, storage: Any) -> None:
        self._storage = storage

    async def read(self, store: str, key: str) -> Buffer | None:
        with _storage_errors():
            return await self._storage.read(store, key)

    async def keys(self, store: str) -> list[str]:
        with _storage_errors():
            return list(await self._storage.keys(store))

    async def write(self, changes: Sequence[Change], *, durable: bool = True) -> None:
        rows = to_js([[store, key, _array_buffer(data)] for store, key, data in changes])
        with _storage_errors():
            await self._storage.write(rows, "strict" if durable else "relaxed")


class _ScratchFile(io.IOBase):
    """Over a file of web/scratch.js. Offsets are Python's own numbers, so it may pass 4 GiB."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._position = self._size = 0

    @property
    def file(self) -> IO[bytes]:
        return cast(IO[bytes], self)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, count: int = -1) -> bytes:
        left = max(self._size - self._position, 0)
        with _storage_errors():
            read = self._handle.read(left if count < 0 else min(count, left), self._position)
        data: bytes = read.to_bytes()
        self._position += len(data)
        return data

    def write(self, data: bytes) -> int:
        with _storage_errors():
            if self._handle.write(to_js(data), self._position) != len(data):
                raise StorageFullError("This browser's storage is full.")
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)

    async def finish(self) -> Buffer:
        with _storage_errors():
            return await self._handle.finish()

    async def discard(self) -> None:
        await self._handle.discard()


class Connection:
    """To the server at `root_url`. `cache` and `mode` are those of `fetch`."""

    def __init__(self, root_url: str, *, cache: str, mode: str) -> None:
        self._root_url = root_url
        self._cache = cache
        self._mode = mode

    @asynccontextmanager
    async def _response(self, url: str, **request: Any) -> AsyncIterator[Any]:
        aborter = js.AbortController.new()
        options = _options(cache=self._cache, mode=self._mode, signal=aborter.signal, **request)
        try:
            response = await js.fetch(js.URL.new(url, self._root_url), options)
            if response.status == 422:
                raise RefusedError(await response.text())
            if not response.ok:
                refusal = NotFoundError if response.status == 404 else FetchError
                said = f"with status {response.status}"
                if str(response.headers.get("Content-Type")).startswith("text/plain"):
                    said = f'"{await response.text()}"'
                raise refusal(f"the server answered {said}")
            yield response
        except JsException as error:
            raise FetchError("the connection to the server failed") from error
        finally:
            aborter.abort()

    async def fetch(self, url: str) -> Buffer:
        async with self._response(url) as response:
            return await response.arrayBuffer()

    async def post(self, url: str, body: bytes) -> bytes:
        async with self._response(url, method="POST", body=body, headers=_JSON) as response:
            return self.to_bytes(await response.arrayBuffer())

    async def post_for_lines(self, url: str, body: bytes) -> AsyncGenerator[bytes, None]:
        async with self._response(url, method="POST", body=body, headers=_JSON) as response:
            reader = response.body.getReader()
            unfinished = b""
            while not (chunk := await reader.read()).done:
                *lines, unfinished = (unfinished + chunk.value.to_bytes()).split(b"\n")
                for line in lines:
                    yield line

    async def sha256(self, buffer: Buffer) -> str:
        return self.to_bytes(await js.crypto.subtle.digest("SHA-256", buffer)).hex()

    def to_bytes(self, buffer: Buffer) -> bytes:
        data: bytes = buffer.to_bytes()
        return data


class BrowserHost(Connection):
    """Its functions are from worker.js, storage.js, replay.js and scratch.js in web/."""

    def __init__(
        self, root_url: str, post: Any, open_storage: Any, replay: Any, open_scratch: Any
    ) -> None:
        super().__init__(root_url, cache="no-store", mode="same-origin")
        # Sites under one origin share its storage and locks, and each keeps to its own names.
        self._prefix = urlsplit(root_url).path.removeprefix("/")
        self._post = post
        self._open_storage = open_storage
        self._replay = replay
        self._open_scratch = open_scratch
        self._other_tabs = js.BroadcastChannel.new(f"{self._prefix}tunetab-runs")

    def emit(self, event: Event, attachment: Buffer | None = None) -> None:
        self._post(msgspec.json.encode(event).decode(), _array_buffer(attachment))

    async def open_device(self) -> Device:
        return await open_browser_device(self._replay)

    async def open_database(self, name: str, version: int, stores: Sequence[str]) -> Database:
        with _storage_errors():
            opening = self._open_storage(self._prefix + name, version, to_js(list(stores)))
            return _IndexedDb(await opening)

    async def open_scratch_file(self) -> ScratchFile:
        with _storage_errors():
            return _ScratchFile(await self._open_scratch())

    async def storage_use(self) -> tuple[int, int]:
        with _storage_errors():
            estimate = await js.navigator.storage.estimate()
        return int(estimate.usage), int(estimate.quota)

    @asynccontextmanager
    async def lock(self, name: str, *, wait: bool) -> AsyncIterator[None]:
        granted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        release = js.Promise.withResolvers()

        def hold(lock: Any) -> Any:
            if not granted.cancelled():
                granted.set_result(bool(lock))
            return release.promise  # the browser holds the lock until this settles

        options = _options(ifAvailable=not wait)
        request = js.navigator.locks.request(
            self._prefix + name, options, create_once_callable(hold)
        )
        try:
            if not await granted:
                raise LockHeldError(
                    "Another tab is training or running a benchmark. Stop it there, or let it "
                    "finish."
                )
            yield
        finally:
            release.resolve()
            if not granted.cancelled():
                await request

    async def held_locks(self) -> set[str]:
        names = [lock.name for lock in (await js.navigator.locks.query()).held]
        return {x.removeprefix(self._prefix) for x in names if x.startswith(self._prefix)}

    def tell_other_tabs(self) -> None:
        self._other_tabs.postMessage("changed")

    def on_other_tab(self, listener: Callable[[], None]) -> None:
        self._other_tabs.onmessage = create_proxy(lambda _message: listener())
