"""Times the page from opening it to its first training step, cold and then warm.

python tests/page_benchmark.py MODEL_FOLDER     (the browser is playwright.config.py's)
"""

import re
import sys
import tempfile
import time

from playwright.sync_api import expect, sync_playwright

from browsers import CONFIG
from servers import served


def time_first_step(page, url):
    started, marks = time.perf_counter(), []

    def mark(label):
        marks.append(f"{label} {time.perf_counter() - started:.1f} s")

    page.goto(url)
    expect(page.locator("#workspace:not([inert])")).to_be_visible()
    mark("page ready")
    page.locator("#examples").get_by_role("button").first.click()
    page.get_by_role("button", name="Train", exact=True).click()
    mark("Train pressed")
    page.locator("#run-status", has_text="Training").wait_for()
    page.locator("#run-step", has_text=re.compile(r"^[1-9]")).wait_for()
    mark("first step")
    page.get_by_role("button", name="Stop and keep", exact=True).click()
    expect(page.locator("#run-status")).to_have_text(re.compile("Stopped|Finished"))
    return ", ".join(marks)


def main(model):
    expect.set_options(timeout=1000 * CONFIG.PAGE_TIMEOUT_SECONDS)
    with (
        served("--model", model) as url,
        tempfile.TemporaryDirectory() as profile,
        sync_playwright() as playwright,
    ):
        # With a profile on disk, as a user has; Playwright's usual one keeps storage in memory.
        tabs = playwright.chromium.launch_persistent_context(profile, **CONFIG.launch_options())
        tabs.set_default_timeout(1000 * CONFIG.PAGE_TIMEOUT_SECONDS)
        page = tabs.new_page()
        for visit in ("cold", "warm"):
            print(f"{visit}: {time_first_step(page, url)}", flush=True)
        tabs.close()


if __name__ == "__main__":
    main(sys.argv[1])
