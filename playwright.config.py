"""The browser of the tests, for Playwright and for the `host` fixture.

TUNETAB_BROWSER names a Chromium, or a launcher of one. TUNETAB_BROWSER_FLAGS replaces the flags
that choose the software GPU; set it to nothing to test a real GPU as a stock browser sees it.
"""

import os
import shlex
import shutil

NAMES = ("chromium", "chromium-browser", "google-chrome", "chromium-headless-shell")
SOFTWARE_GPU_FLAGS = "--enable-unsafe-webgpu --use-webgpu-adapter=swiftshader"

FLAGS = [
    *shlex.split(os.environ.get("TUNETAB_BROWSER_FLAGS", SOFTWARE_GPU_FLAGS)),
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]

# These only turn a hang into a failure, so they are far above any honest time.
PAGE_TIMEOUT_SECONDS = 120
CALL_TIMEOUT_SECONDS = 600


def executable():
    names = [chosen] if (chosen := os.environ.get("TUNETAB_BROWSER")) else NAMES
    for name in names:
        if path := shutil.which(name):
            return path
    raise FileNotFoundError(
        f"No browser found as {', '.join(names)}. Install Chromium, or set TUNETAB_BROWSER."
    )


def launch_options():
    """For Playwright's `chromium.launch`."""
    return {"executable_path": executable(), "args": FLAGS}


def command(profile):
    """Starts the browser without Playwright, once a URL is appended."""
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    return [
        executable(),
        "--headless",
        f"--user-data-dir={profile}",
        "--remote-debugging-port=0",  # without it, a headless shell exits once the page has loaded
        *(["--no-sandbox"] if as_root else []),
        *FLAGS,
    ]
