"""axe-core, the accessibility checker. It is fetched for the tests alone, and never shipped."""

import hashlib
import runpy
import tarfile
from functools import cache
from pathlib import Path

VERSION = "4.14.1"
SHA256 = "e6b0ce02b84d892e2e33e403485e7f3d6c29e2be6df65daf44d89ba564139745"
CHECKOUT = Path(__file__).parents[1]


@cache
def axe_source():
    archive = CHECKOUT / ".pytest_cache" / "downloads" / f"axe-core-{VERSION}.tgz"
    if not archive.is_file():
        archive.parent.mkdir(parents=True, exist_ok=True)
        download = runpy.run_path(str(CHECKOUT / "hatch_build.py"))["download"]
        download({"axe-core": {"version": VERSION}}, {}, archive.parent)
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == SHA256, f"Delete {archive}."
    with tarfile.open(archive) as package:
        return package.extractfile("package/axe.min.js").read().decode()


def serious_violations(page):
    """Of what the page shows now."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(axe_source())
    found = page.evaluate(
        "async () => (await axe.run({resultTypes: ['violations'], preload: false})).violations"
    )
    return [
        f"{violation['id']} at {node['target']}: {node['failureSummary']}"
        for violation in found
        if violation["impact"] in ("serious", "critical")
        for node in violation["nodes"]
    ]
