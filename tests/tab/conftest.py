"""The page's Python without a browser: the real server and device, and storage in a dict."""

import asyncio
import hashlib
import io
import json
from collections import defaultdict
from contextlib import asynccontextmanager

import msgspec
import pytest
from starlette.testclient import TestClient

from page_rows import ROWS
from tiny_models import save_tiny_model
from tiny_tokenizer import save_tiny_tokenizer
from tunetab.tab import commands, events, run_messages
from tunetab.tab.app import App
from tunetab.tab.benchmark import Benchmark
from tunetab.tab.export_messages import StartExport
from tunetab.tab.host import (
    FetchError,
    LockHeldError,
    NotFoundError,
    RefusedError,
    StorageFullError,
)
from tunetab.tab.new_run import messages
from tunetab_server.app import create_app
from tunetab_server.importing.locate import locate
from tunetab_server.store import ModelStore

KEYS = {
    "duration": "train.steps",
    "epochs": "train.epochs",
    "learning_rate": "train.lr",
    "rank": "network.linear",
    "batch_size": "train.batch_size",
    "max_length": "train.max_length",
    "memory_limit": "train.memory_limit_gib",
}


class Browser:
    """What the tabs of one browser share."""

    def __init__(self, device, store, client):
        self.device, self.store, self.client = device, store, client
        self.databases = defaultdict(dict)  # by name, then by (store, key)
        self.quota = 10**12
        self.locks = defaultdict(asyncio.Lock)
        self.fetched = []
        self.scratch_files = set()  # neither finished nor discarded
        self.network = asyncio.Event()  # cleared: requests hang
        self.network.set()
        self.tabs = []

    @property
    def used(self):
        return sum(len(data) for held in self.databases.values() for data in held.values())

    async def open(self):
        self.tabs.append(tab := Tab(self))
        await tab.until(lambda: events.Ready in tab.latest)
        return tab


class Database:
    def __init__(self, tab, name):
        self._tab, self._held = tab, tab.browser.databases[name]

    async def read(self, store, key):
        await asyncio.sleep(0)
        return self._held.get((store, key))

    async def keys(self, store):
        return [key for held_in, key in self._held if held_in == store]

    async def write(self, changes, *, durable=True):
        await asyncio.sleep(0)
        if self._tab.closed:
            return
        browser = self._tab.browser
        growth = sum(
            len(data or b"") - len(self._held.get((store, key), b""))
            for store, key, data in changes
        )
        if growth > 0 and browser.used + growth > browser.quota:
            raise StorageFullError("full")
        for store, key, data in changes:
            if data is None:
                self._held.pop((store, key), None)
            else:
                self._held[store, key] = data


class ScratchFile:
    def __init__(self, browser):
        self.file, self._open = io.BytesIO(), browser.scratch_files
        self._open.add(self)

    async def finish(self):
        self._open.remove(self)
        return self.file.getvalue()

    async def discard(self):
        self._open.remove(self)


class Tab:
    """A Host for the App, and the page's view of its events."""

    def __init__(self, browser):
        self.browser = browser
        self.closed = False
        self.latest = {}  # by type
        self.notices = {}  # by area
        self.waits = {}  # by area
        self.steps = []
        self.files = []
        self.listener = lambda: None
        self._emitted = asyncio.Event()
        self.app = App(self)

    def emit(self, event, attachment=None):
        # Through JSON, as the page gets it.
        event = self.latest[type(event)] = msgspec.json.decode(
            msgspec.json.encode(event), type=type(event)
        )
        match event:
            case events.Notice():
                self.notices[event.area] = event.message
            case events.Progress():
                self.waits[event.area] = event.label
            case events.Idle():
                self.waits.pop(event.area, None)
            case run_messages.Step():
                self.steps.append(event.step)
            case events.GoTo():
                self.go(event.view, **event.params)
            case events.File():
                self.files.append(attachment)
        self._emitted.set()

    async def open_device(self):
        return self.browser.device

    async def open_database(self, name, version, stores):
        return Database(self, name)

    async def open_scratch_file(self):
        return ScratchFile(self.browser)

    async def storage_use(self):
        return self.browser.used, self.browser.quota

    async def fetch(self, url):
        self.browser.fetched.append(url)
        await self.browser.network.wait()
        response = self.browser.client.get(url)
        if response.status_code != 200:
            raise (NotFoundError if response.status_code == 404 else FetchError)(response.text)
        return response.content

    async def post(self, url, body):
        await self.browser.network.wait()
        response = self.browser.client.post(url, content=body)
        if response.status_code != 200:
            raise (RefusedError if response.status_code == 422 else FetchError)(response.text)
        return response.content

    async def post_for_lines(self, url, body):
        await self.browser.network.wait()
        for line in self.browser.client.post(url, content=body).content.splitlines():
            yield line

    async def sha256(self, buffer):
        return hashlib.sha256(buffer).hexdigest()

    def to_bytes(self, buffer):
        return buffer

    @asynccontextmanager
    async def lock(self, name, *, wait):
        if self.browser.locks[name].locked() and not wait:
            raise LockHeldError("Another tab is training.")
        async with self.browser.locks[name]:
            yield

    async def held_locks(self):
        return {name for name, lock in self.browser.locks.items() if lock.locked()}

    def tell_other_tabs(self):
        for tab in self.browser.tabs:
            if tab is not self:
                tab.listener()

    def on_other_tab(self, listener):
        self.listener = listener

    # From here on, the user's side.

    @property
    def run(self):
        return self.latest[run_messages.Run].run

    @property
    def saved_step(self):
        return max(self.run.checkpoints, default=0) if self.run else 0

    @property
    def runs(self):
        return {run.name: run for run in self.latest[run_messages.Runs].runs}

    @property
    def data(self):
        return self.latest[messages.Data]

    @property
    def settings(self):
        return self.latest[messages.Settings]

    @property
    def plan(self):
        return self.latest[messages.Plan]

    @property
    def cards(self):
        return {model.name: model for model in self.latest[messages.Models].models}

    @property
    def chosen(self):
        return self.cards[self.latest[messages.Models].selected]

    @property
    def benchmark(self):
        return self.latest[Benchmark]

    def send(self, command, attachment=b""):
        self.app.send(command, attachment)

    async def until(self, condition):
        try:
            async with asyncio.timeout(120):  # only turns a hang into a failure
                while not condition():
                    assert "fault of its own" not in str(self.notices)
                    self._emitted.clear()
                    await self._emitted.wait()
        except TimeoutError:
            raise AssertionError(f"{self.notices}\n{self.waits}\n{self.run}\n{self.plan}") from None

    async def reach(self, phase):
        await self.until(lambda: self.run and self.run.phase == phase)

    def set(self, by_key=(), **settings):
        """Changes settings by their keys in a job, or by the names in KEYS."""
        for key, value in dict(by_key, **settings).items():
            self.send(messages.ChangeSetting(KEYS.get(key, key), str(value)))

    async def settle(self, *commands):
        """Sends the commands, and returns the job once New run has caught up with them."""
        for command in commands:
            self.send(*command if isinstance(command, tuple) else [command])
        for _ in range(2):  # the check of the data may change the job
            await self.until(lambda: not self.plan.waiting_for)
            self.latest.pop(messages.JobText, None)
            self.send(messages.ShowJob())
            await self.until(lambda: getattr(self.latest.get(messages.JobText), "text", None))
        return self.latest[messages.JobText].text.encode()

    async def prepare(self, file=None, by_key=(), **settings):
        self.go("new")
        self.send(messages.ResetSettings())
        self.send(messages.UsePreset(short=True))
        self.set({"save.save_every": 1, "save.max_step_saves_to_keep": 2})
        self.set(by_key, **settings)
        name, data = file or ("rows.jsonl", "\n".join(map(json.dumps, ROWS)).encode())
        await self.settle((commands.ChooseFile(name), data))
        assert self.plan.obstacle is None, self.notices

    async def train(self):
        """Presses Train, and follows the page to the new run."""
        earlier = {run.id for run in self.runs.values()}
        self.send(messages.Train())
        await self.until(lambda: self.run and self.run.id not in earlier)

    async def start(self, **settings):
        await self.prepare(**settings)
        await self.train()

    async def download(self, **options):
        self.files.clear()
        self.send(StartExport(**options))
        await self.until(lambda: self.files and "export" not in self.waits)
        return self.files[0]

    def go(self, view, **params):
        self.send(commands.Navigate(view, params))

    async def close(self):
        """As a crash: nothing more reaches storage."""
        self.closed = True
        self.app.serving.cancel()
        for area in list(self.app.shell.areas.values()):
            await area.cancel()


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    folder = save_tiny_model(tmp_path_factory.mktemp("tiny"), max_position_embeddings=48)
    return save_tiny_tokenizer(folder)


@pytest.fixture
def in_browser(native, tiny_folder, tmp_path):
    """Use as a decorator: runs `async def story(browser)` at once, with empty storage."""
    store = ModelStore(tmp_path, shard_bytes=32 << 10)

    async def play(device, story, offer):
        app = create_app(store, offered=[locate(tiny_folder)] if offer else [])
        browser = Browser(device, store, TestClient(app, base_url="http://127.0.0.1"))
        try:
            await story(browser)
        finally:
            for tab in browser.tabs:
                await tab.close()

    return lambda story, offer=True: native.run(play, story, offer)
