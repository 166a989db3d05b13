"""The entry point that web/worker.js calls."""

from collections.abc import Callable
from typing import Any

from tunetab.tab.app import App
from tunetab.tab.browser import BrowserHost


def start(
    root_url: str, post: Any, open_storage: Any, replay: Any, open_scratch: Any
) -> Callable[[str, Any], None]:
    """Starts the page's logic, and returns the function that takes its commands."""
    host = BrowserHost(root_url, post, open_storage, replay, open_scratch)
    app = App(host)

    def receive(json: str, buffer: Any) -> None:
        # A large file may not fit the heap.
        with app.shell.area("page").reporting():
            app.receive(json, b"" if buffer is None else host.to_bytes(buffer))

    return receive
