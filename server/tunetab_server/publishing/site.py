"""The files of a static site."""

import hashlib
import re
import shutil
from pathlib import Path

import msgspec

from tunetab.progress import OnProgress
from tunetab_server import assets
from tunetab_server.blobs import Blobs
from tunetab_server.page import GENERATED, render_page
from tunetab_server.publishing.publication import Publication

SERVICE_WORKER = "service-worker.js"
_NOT_FOR_VISITORS = ("static/templates/", "static/remote", f"static/{SERVICE_WORKER}")
# The page keeps blobs in its model cache, and the rest is for other pages.
_NOT_STORED = re.compile(r"^blobs/|\.mjs$|/micropip-|/(LICENSE|NOTICE)$")


def write_files(
    publication: Publication, blobs: Blobs, folder: Path, *, on_progress: OnProgress
) -> None:
    (model,) = publication.listed
    page = render_page("static", demo_run=model.demo.run_id if model.demo else "")
    web = assets.files_under(assets.WEB_ROOT, name="static")
    files = {
        "index.html": page.encode(),
        **{path: data for path, data in web.items() if not path.startswith(_NOT_FOR_VISITORS)},
        **{path: make() for path, make in GENERATED.items()},
        **publication.documents,
    }
    offline = {path: data for path, data in files.items() if not _NOT_STORED.search(path)}
    files[SERVICE_WORKER] = service_worker(offline, web[f"static/{SERVICE_WORKER}"])
    files[".nojekyll"] = b""  # or GitHub Pages would rebuild the folder
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)

    (folder / "blobs").mkdir(exist_ok=True)
    done, total = 0, sum(blob.size for blob in publication.stored.values())
    for sha256, blob in publication.stored.items():
        shutil.copyfile(blobs.verified_path(sha256), folder / "blobs" / sha256)
        done += blob.size
        on_progress(done, total)


def service_worker(files: dict[str, bytes], script: bytes) -> bytes:
    """A browser installs the script anew when its bytes change, which any file's change does."""
    hashes = {path: hashlib.sha256(data).hexdigest() for path, data in sorted(files.items())}
    listing = msgspec.json.encode(hashes)
    site = {"version": hashlib.sha256(listing + script).hexdigest(), "files": hashes}
    return b"const SITE = " + msgspec.json.encode(site) + b";\n\n" + script
