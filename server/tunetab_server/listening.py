"""Serves an application, on the loopback interface unless another address is given."""

import errno
import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from tunetab.errors import TunetabError

LOOPBACK = "127.0.0.1"
SHUTDOWN_SECONDS = 1


class Server:
    """Listens once it is made, and connections wait until it runs. Port 0 is any free one."""

    def __init__(self, app: ASGIApp, *, port: int, address: str = LOOPBACK) -> None:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        # The address of all interfaces is not one that a browser opens.
        shown = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(address, address)
        host = f"[{shown}]" if family == socket.AF_INET6 else shown
        try:
            self._socket = socket.create_server((address, port), family=family)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise TunetabError(
                    f"Port {port} is in use. If Tunetab is already running, open "
                    f"http://{host}:{port}/. It does not move to another port by itself, "
                    "because the browser keeps your runs and models under the port: with "
                    "--port you get a separate, empty set."
                ) from error
            reason = os.strerror(error.errno) if error.errno else error
            raise TunetabError(f"Port {port} of {address} cannot be opened: {reason}.") from error
        # Accepted sockets inherit this. Without it, small responses wait 40 ms for an ACK.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{host}:{self._socket.getsockname()[1]}/"
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """On the main thread, until Ctrl-C."""
        logger = logging.getLogger("uvicorn.error")
        logger.addFilter(self._is_worth_logging)
        try:
            with self._socket:
                self._server.run(sockets=[self._socket])
        finally:
            logger.removeFilter(self._is_worth_logging)

    def _is_worth_logging(self, record: logging.LogRecord) -> bool:
        """Stopping cuts responses short, and uvicorn would print a traceback for each."""
        return not self._server.should_exit

    @contextmanager
    def in_background(self) -> Iterator[str]:
        """Gives the URL."""
        thread = threading.Thread(target=self.run, name="server", daemon=True)
        thread.start()
        try:
            yield self.url
        finally:
            self._server.should_exit = True
            thread.join()
