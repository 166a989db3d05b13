"""One set of samples: all that a user has stored after a short while with one release.

model/      a minute random model, in the place of one on the Hub
data/       the files that the job names
home/       TUNETAB_HOME: the model store, and a queue that holds the run
run/        the run's folder, stopped in mid-course
run.tunetab its backup
talk.session  a session, under the run's adapter
site/       a static site's own files, without the page and the model's blobs
draft.json  New run's draft, as sessionStorage has it
browser/    IndexedDB, as DATABASE/STORE/KEY
facts.json  the versions, the databases' stores, and what the run went on to do
"""

import json
import shutil
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import quote, unquote

from starlette.testclient import TestClient

from tab.conftest import Browser, Tab
from tunetab.export import backup
from tunetab.formats import checkpoint, manifest, session, site
from tunetab.tab import events, model_cache, run_record, sessions
from tunetab.tab.chat import conversation
from tunetab.tab.host import StorageError
from tunetab.tab.new_run import kept
from tunetab.training import job, queue
from tunetab_server.app import create_app
from tunetab_server.store import STORE_VERSION, ModelStore

STORED = Path(__file__).parent
MODEL = "samples/minute"
SESSION_IDS = [5, 270, 31, 300, 8]

# By their names in the table of docs/formats.md.
VERSIONS = {
    "Checkpoint": checkpoint.FORMAT_VERSION,
    "Session": session.FORMAT_VERSION,
    "Job": job.FORMAT_VERSION,
    "Run folder": job.FORMAT_VERSION,
    "Queue": queue.FORMAT_VERSION,
    "Backup": backup.FORMAT_VERSION,
    "Model store": STORE_VERSION,
    "Manifest": manifest.FORMAT_VERSION,
    "Static site": site.FORMAT_VERSION,
    "`tunetab-runs`": run_record.FORMAT_VERSION,
    "`tunetab-models`": model_cache.FORMAT_VERSION,
    "`tunetab-chats`": conversation.FORMAT_VERSION,
    "`tunetab-sessions`": sessions.FORMAT_VERSION,
    "Draft": kept.FORMAT_VERSION,
}

# These two hold absolute paths, and a sample has this word where they begin.
_WITH_PATHS, _ROOT = ("run/tunetab-job.yaml", "home/queue/queue.json"), b"SAMPLE_ROOT"


def all_sets():
    return sorted(path for path in STORED.iterdir() if path.name[0].isdigit())


def files_of(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _replace_root(folder, old, new):
    for name in _WITH_PATHS:
        (folder / name).write_bytes((folder / name).read_bytes().replace(old, new))


def pack(root, into):
    shutil.copytree(root, into, ignore=shutil.ignore_patterns("*.lock", "locks", "staging"))
    _replace_root(into, bytes(root), _ROOT)


def unpack(sample, root):
    shutil.copytree(sample, root)
    _replace_root(root, _ROOT, bytes(root))
    return root


def read_facts(root):
    return json.loads((root / "facts.json").read_bytes())


class _VersionedTab(Tab):
    async def open_database(self, name, version, stores):
        """As IndexedDB: only a higher version may bring new stores, and a lower one is refused."""
        stored = self.browser.schemas.setdefault(name, {"version": version, "stores": [*stores]})
        if version < stored["version"]:
            raise StorageError(f"{name} is newer")
        assert version > stored["version"] or set(stores) <= set(stored["stores"])
        return await super().open_database(name, version, stores)


class StoredBrowser(Browser):
    """With the databases of a sample, and a server on its model store."""

    def __init__(self, device, root):
        store = ModelStore(root / "home")
        super().__init__(device, store, TestClient(create_app(store), base_url="http://127.0.0.1"))
        self.schemas = read_facts(root)["databases"] if (root / "browser").exists() else {}
        for path, data in files_of(root / "browser").items():
            database, store_name, key = path.split("/")
            self.databases[database][store_name, unquote(key)] = data

    async def open(self):
        self.tabs.append(tab := _VersionedTab(self))
        await tab.until(lambda: events.Ready in tab.latest)
        return tab

    def save(self, root):
        for database, held in self.databases.items():
            for (store_name, key), data in held.items():
                path = root / "browser" / database / store_name / quote(key, safe="")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)


@asynccontextmanager
async def tab_on(device, root):
    tab = await StoredBrowser(device, root).open()
    try:
        yield tab
    finally:
        await tab.close()
