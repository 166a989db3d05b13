"""Runs Python functions in a real browser tab, on its GPU, with no automation library.

The tab (web/remote.html) fetches each call from a private server and posts back what happened.
"""

import asyncio
import queue
import secrets
import sys
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Mount, Route

from tunetab.errors import TunetabError
from tunetab_server import assets
from tunetab_server.app import create_app
from tunetab_server.browser_process import BrowserProcess
from tunetab_server.listening import Server
from tunetab_server.store import ModelStore

START_SECONDS = 120.0
POLL_SECONDS = 0.1
# The tab asks again after this long, well before a browser gives a request up.
LONG_POLL_SECONDS = 20.0


class TabLostError(TunetabError):
    """The tab did not start, or has gone. It takes no more calls."""


class RemoteCallError(Exception):
    """A called function raised. The message is its traceback, and the tab can still be used."""


class _Mailbox:
    """The routes that the tab uses. They run on the server's thread."""

    def __init__(self, packages: bytes, *, baseline: bool) -> None:
        self.calls: queue.SimpleQueue[tuple[str, bytes] | None] = queue.SimpleQueue()
        self.reports: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()
        self.connected = threading.Event()
        self._closed = threading.Event()
        self.routes = [
            Route("/packages.zip", lambda _: Response(packages)),
            Route("/options", lambda _: JSONResponse({"baseline": baseline})),
            Route("/call", self._next_call),
            Route("/reports/{kind}", self._report, methods=["POST"]),
            Route("/lifeline", lambda _: StreamingResponse(self._lifeline())),
        ]

    def _next_call(self, request: Request) -> Response:
        headers = {"Cache-Control": "no-store"}
        try:
            call = self.calls.get(timeout=LONG_POLL_SECONDS)
        except queue.Empty:
            return Response(status_code=204, headers=headers)
        if call is None:
            return Response(status_code=410, headers=headers)
        return Response(call[1], headers=headers | {"Tunetab-Function": call[0]})

    async def _report(self, request: Request) -> Response:
        self.reports.put((request.path_params["kind"], await request.body()))
        return Response(status_code=204)

    async def _lifeline(self) -> AsyncIterator[bytes]:
        self.connected.set()
        try:
            while not self._closed.is_set():
                yield b"."
                await asyncio.sleep(POLL_SECONDS)
        finally:
            self.reports.put(("crash", b"it was closed, or the browser ended it"))

    def close(self) -> None:
        self._closed.set()
        self.calls.put(None)


class RemoteTab:
    """A context manager. Entering it waits until the tab has Python and a GPU device.

    The URL is appended to `browser_command`. The tab can fetch the models of `store` as the page
    does, and import `extra_packages` (package folders or single modules). With `baseline`, its
    device has WebGPU's default limits and no optional feature.
    """

    def __init__(
        self,
        browser_command: Sequence[str],
        store: ModelStore | None = None,
        extra_packages: Sequence[Path] = (),
        *,
        baseline: bool = False,
        start_seconds: float = START_SECONDS,
    ) -> None:
        self._command = browser_command
        self._store = store
        self._start_seconds = start_seconds
        files: dict[str, bytes] = {}
        for path in (assets.WEB_ROOT / "remote.py", *extra_packages):
            files |= assets.files_under(path, name=path.name)
        self._mailbox = _Mailbox(assets.zip_files(files), baseline=baseline)
        self._resources = ExitStack()
        self.usable = False

    def __enter__(self) -> Self:
        with ExitStack() as resources:
            store = self._store or ModelStore(
                resources.enter_context(tempfile.TemporaryDirectory())
            )
            token = secrets.token_urlsafe()
            routes = [Mount(f"/remote/{token}", routes=self._mailbox.routes)]
            server = Server(create_app(store, extra_routes=routes), port=0)
            url = resources.enter_context(server.in_background())
            resources.callback(self._mailbox.close)
            browser = BrowserProcess(self._command, f"{url}static/remote.html#{token}")
            self._browser = resources.enter_context(closing(browser))
            self._await_outcome(self._start_seconds, waiting_for="start Python")
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.usable = False
        self._resources.close()

    def call(self, target: str, payload: bytes = b"", *, timeout: float | None = None) -> bytes:
        """Awaits "module:function" as `function(device, payload)` in the tab, one call at a time.

        What it prints is printed here. A `TunetabError` there is one here, with its message.
        """
        if not self.usable:
            raise TabLostError("The browser tab is not running.")
        # If the wait is broken off, a late answer must not be taken for the next call's.
        self.usable = False
        self._mailbox.calls.put((target, payload))
        return self._await_outcome(timeout, waiting_for=f"finish {target}")

    def _await_outcome(self, seconds: float | None, *, waiting_for: str) -> bytes:
        started = time.monotonic()
        while seconds is None or time.monotonic() - started < seconds:
            try:
                kind, body = self._mailbox.reports.get(timeout=POLL_SECONDS)
            except queue.Empty:
                if failure := self._browser.failure():
                    raise self._tab_error(failure) from None
                continue
            if kind == "result":
                self.usable = True
                return body
            text = body.decode(errors="replace")
            if kind in ("stdout", "stderr"):
                print(text, end="", file=getattr(sys, kind), flush=True)
            elif kind == "crash":
                raise self._tab_error(f"The browser tab stopped: {text}")
            else:
                self.usable = True
                raise TunetabError(text) if kind == "refusal" else RemoteCallError(text)
        if not self._mailbox.connected.is_set():
            waiting_for = "open the page"
        raise self._tab_error(f"The browser did not {waiting_for} within {seconds:g} s.")

    def _tab_error(self, message: str) -> TabLostError:
        output = self._browser.last_output()
        return TabLostError(
            f"{message}\nThe browser's last output:\n{output}" if output else message
        )
