"""Chromium is killed while it imports, restores, saves or exports."""

import hashlib
import itertools
import random
import zipfile
from contextlib import closing

import pytest
from playwright.sync_api import expect

from browsers import launched_browser
from killed_browser import KilledBrowser
from tiny_runs import ROWS, jsonl, save_tiny_chat_model
from tunetab_server.cli import main

PUT = "IDBObjectStore.put"
WRITE, READ = "FileSystemSyncAccessHandle.write", "FileSystemSyncAccessHandle.read"


class Storing:
    """Makes a run of the files that `button` asks for."""

    def __init__(self, browser, button, files):
        self._browser, self._button, self._files = browser, button, files

    def prepare(self):
        self._before = self._browser.stored()
        self._browser.user.go("export")

    def start(self):
        user = self._browser.user
        user.file_dialog(user.button(self._button)).set_files(self._files)

    def _added(self, runs):
        """By keys without the run's id. Its record has its time, and so only has to be there."""
        runs += sum(key.startswith("records/") for key in self._before)
        expect(self._browser.user.go("device").locator("#stored-runs li")).to_have_count(runs)
        added = self._browser.stored().items() - self._before.items()
        parts = ((key.split("/"), digest) for key, digest in added)
        return {(store, *rest): store == "records" or x for (store, _, *rest), x in parts}

    def finish(self):
        self.start()
        return self._added(1)

    def check_remains(self, whole):
        committed = self._browser.stored() != self._before
        assert self._added(committed) == (whole if committed else {})
        self.prepare()


class Caching:
    """Downloads the model, once it has been deleted."""

    def __init__(self, browser):
        self._browser = browser

    def _blobs(self):
        return {x for x in self._browser.stored().items() if x[0].startswith("blobs/")}

    def prepare(self):
        user = self._browser.user
        if self._blobs():
            models = user.go("device").locator("#stored-models li")
            models.get_by_role("button").click()
            user.button("Delete").click()
            expect(models).to_have_count(0)

    def start(self):
        user = self._browser.user
        user.go("new").locator("#lookup-details").evaluate("details => { details.open = true; }")
        user.button("Download now").click()

    def finish(self):
        self.start()
        expect(self._browser.user.page.locator("#view-new")).to_contain_text("saved here")
        return self._blobs()

    def check_remains(self, whole):
        blobs = self._blobs()
        assert blobs <= whole
        if blobs:
            listed = self._browser.user.go("device").locator("#stored-models li")
            assert ("partly downloaded" in listed.inner_text()) == (blobs != whole)
        if blobs == whole:
            self.prepare()


class Exporting:
    """Downloads the run in a format, or as a backup."""

    def __init__(self, browser, kind, run):
        self._browser, self._kind, self._run = browser, kind, run

    def prepare(self):
        view = self._browser.user.go("export", run=self._run)
        self._button = view.locator("#backup-save" if self._kind == "backup" else "#export-start")
        if self._kind != "backup":
            view.locator(f"[name=format][value={self._kind}]").check()
            view.locator("#export-run").evaluate("box => { box.checked = false; }")

    def start(self):
        self._button.click()

    def finish(self):
        """The hashes of the files in the zip, which itself also has the time."""
        download = self._browser.user.download_from(self._button)
        with zipfile.ZipFile(download.path()) as archive:
            names = archive.namelist()
            hashes = {x: hashlib.file_digest(archive.open(x), "sha256").digest() for x in names}
        download.delete()
        return hashes

    def check_remains(self, _):
        self.prepare()
        expect(self._browser.user.page.locator("#export-result")).to_be_hidden()


def survive(browser, work, method, kills):
    """`kills` are (victim, the share of the calls of `method` that are done, delay)."""
    work.prepare()
    count = browser.watch(method)
    whole, calls = work.finish(), count()
    for victim, share, delay in kills:
        work.prepare()
        stored, finished = browser.stored(), browser.scratch_files()
        browser.kill(victim, work.start, method, call := 1 + int(share * calls), delay)
        print(type(work).__name__, victim, f"at {method} {call} of {calls}, delay {delay}")
        assert stored.items() <= browser.stored().items()
        kept = browser.scratch_files()
        assert kept.items() <= finished.items()
        assert bool(kept) == bool(finished)  # a download may still be reading the newest
        assert browser.scratch_use() < sum(kept.values()) + 10_000  # for their names
        work.check_remains(whole)  # and gets ready to try again
        assert work.finish() == whole


def test_a_killed_browser_keeps_all_it_had_and_nothing_by_half(
    serve, tmp_path, at_full_length, request
):
    model = request.getfixturevalue("smollm2") if at_full_length else tmp_path / "tiny"
    if not at_full_length:
        save_tiny_chat_model(model)
    data, run = tmp_path / "rows.jsonl", tmp_path / "run"
    data.write_bytes(jsonl(ROWS[:2]))
    training = [f"--model={model}", f"--data={data}", f"--out={run}"]
    training += ["--set=train.steps=1", "--set=network.linear=4"]
    assert main(["train", *training]) == main(["backup", str(run), f"--out={run}.tunetab"]) == 0

    with (
        serve("--model", model) as url,
        launched_browser() as other,
        closing(KilledBrowser(other.browser_type, tmp_path / "profile", url)) as browser,
    ):
        restoring = Storing(browser, "Restore", f"{run}.tunetab")
        importing = Storing(browser, "Choose its files", sorted(run.glob("adapter/adapter_*")))
        draw = random.Random(0)

        def kills(short, delays=(None,)):
            if not at_full_length:
                return short
            cases = itertools.product(delays, ["tab", "browser"])
            # A late kill comes while the last write is being committed, or after that.
            return [(x, 0.99, late) if late else (x, draw.random(), late) for late, x in cases]

        restoring.prepare()
        restoring.finish()
        (run_id,) = (x.partition("/")[2] for x in browser.stored() if x.startswith("records/"))
        merging, delays = Exporting(browser, "merged", run_id), (None, 0.005, 0.1)
        survive(browser, merging, WRITE, kills([("browser", 0.5, None)]))
        survive(browser, restoring, PUT, kills([("browser", 0.8, None)], delays))
        survive(browser, Caching(browser), PUT, kills([("tab", 0.99, None)], delays))
        if at_full_length:
            survive(browser, importing, PUT, kills([], delays))
            survive(browser, merging, READ, kills([]))
            for kind in ("peft", "gguf", "gguf-lora", "backup"):
                survive(browser, Exporting(browser, kind, run_id), WRITE, kills([]))


def test_a_run_whose_browser_is_killed_in_its_saves_ends_as_an_unbroken_one(
    serve, tmp_path, at_full_length
):
    if not at_full_length:
        pytest.skip("Only with --long, since each start compiles the kernels again.")

    def start():
        browser.user.start_afresh()
        browser.user.choose(ROWS)
        browser.user.set({"Steps": 60, "Learning rate": 0.02, "Save every": 1})
        browser.user.button("Train").click()

    def adapter():
        browser.user.go("run")
        expect(browser.user.status).to_have_text("Finished")
        with zipfile.ZipFile(browser.user.download().path()) as archive:
            (name,) = (x for x in archive.namelist() if x.endswith(".safetensors"))
            return archive.read(name)

    with (
        serve("--model", save_tiny_chat_model(tmp_path / "tiny")) as url,
        launched_browser() as other,
        closing(KilledBrowser(other.browser_type, tmp_path / "profile", url)) as browser,
    ):
        start()
        unbroken = adapter()
        # Past the run's own records, each new key is a checkpoint's. It resumes by itself.
        browser.kill("browser", start, PUT, 12)
        for delay, victim in itertools.product((None, 0.002, 0.01), ("tab", "browser")):
            browser.kill(victim, lambda: None, PUT, 7, delay)
        assert adapter() == unbroken
        assert sum(key.startswith("records/") for key in browser.stored()) == 2
