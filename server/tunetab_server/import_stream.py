"""An import for the page: it runs in a thread and reports as lines of JSON."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from functools import partial

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.quantization.settings import Quantization
from tunetab_server.catalog import Catalog, manifest_url

REPORT_SECONDS = 0.1

_logger = logging.getLogger(__name__)


class _AbandonedError(Exception):
    pass


async def import_lines(
    catalog: Catalog, name: str, quantization: Quantization
) -> AsyncIterator[bytes]:
    """{"done", "total"} as it goes, then {"manifest_url"} or {"error"}. Closing it cancels.

    While the model is quantised the count starts again, and lines also have "stage": "quantizing".
    """
    abandoned = threading.Event()
    progress: dict[str, int | str] | None = None
    outcome: Future[dict[str, str]] = Future()

    def on_progress(done: int, total: int, **stage: str) -> None:
        nonlocal progress
        if abandoned.is_set():
            raise _AbandonedError
        progress = {"done": done, "total": total, **stage}

    def work() -> None:
        try:
            model = catalog.open(
                name,
                quantization,
                on_progress=on_progress,
                on_quantizing=partial(on_progress, stage="quantizing"),
            )
            outcome.set_result({"manifest_url": manifest_url(model)})
        except _AbandonedError:
            outcome.cancel()
        except TunetabError as error:
            outcome.set_result({"error": str(error)})
        except Exception as error:
            _logger.exception("Importing %r failed", name)
            outcome.set_result({"error": f"The import failed: {error!r}"})

    # A daemon, so that a stalled download cannot hold up Ctrl-C. The store survives a kill.
    threading.Thread(target=work, name="import", daemon=True).start()
    finished = asyncio.wrap_future(outcome)
    reported = None
    try:
        while not finished.done():
            await asyncio.wait([finished], timeout=REPORT_SECONDS)
            if progress != reported:
                reported = progress
                yield msgspec.json.encode(reported) + b"\n"
        yield msgspec.json.encode(finished.result()) + b"\n"
    finally:
        abandoned.set()
