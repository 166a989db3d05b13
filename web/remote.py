"""The tab's half of tunetab_server/remote_tab.py: runs the calls that it fetches, on one device."""

import importlib
import sys
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

import js
from pyodide.ffi import to_js

from tunetab.errors import TunetabError
from tunetab.gpu.browser import open_browser_device

NO_CALL_YET = 204


async def serve_calls(
    base_url: str, report: Callable[[str, Any], None], replay: Callable[..., None]
) -> None:
    options = await (await js.fetch(f"{base_url}options")).json()
    try:
        device = await open_browser_device(replay, baseline=options.baseline)
    except TunetabError as error:
        report("refusal", str(error))
        return
    report("result", "")

    while (response := await js.fetch(f"{base_url}call")).ok:
        if response.status == NO_CALL_YET:
            continue
        try:
            function = _find(response.headers.get("Tunetab-Function"))
            payload = (await response.arrayBuffer()).to_bytes()
            outcome = "result", to_js(memoryview(await function(device, payload)))
        except TunetabError as error:
            outcome = "refusal", str(error)
        except BaseException:  # noqa: BLE001 (the caller gets it, and the tab lives on)
            outcome = "exception", traceback.format_exc()
        payload = None  # it may be a whole model
        sys.stdout.flush()
        sys.stderr.flush()
        report(*outcome)


def _find(target: str) -> Callable[..., Awaitable[bytes]]:
    module, _, name = target.partition(":")
    function: Callable[..., Awaitable[bytes]] = getattr(importlib.import_module(module), name)
    return function
