"""The browser that playwright.config.py describes, for tests and benchmarks."""

import runpy
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

# The dot in that file's name keeps it from being imported.
CONFIG = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "playwright.config.py")))


@contextmanager
def launched_browser():
    """Until it ends, `asyncio.run` fails on the main thread."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=1000 * CONFIG.PAGE_TIMEOUT_SECONDS)
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(**CONFIG.launch_options())) as browser,
    ):
        yield browser
