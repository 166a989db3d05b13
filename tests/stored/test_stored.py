"""What any release has stored opens whole today, and what a later one stores is left alone.

A failure here means that users would lose work: change the reader, and never the samples.
"""

import asyncio
import io
import json
import re
import shutil
import zipfile

import msgspec
import numpy as np
import pytest
import yaml

from chatting import corrections, open_chat, setup_of, turns_of
from stored.sample_set import (
    MODEL,
    SESSION_IDS,
    VERSIONS,
    all_sets,
    files_of,
    read_facts,
    tab_on,
    unpack,
)
from tunetab.export import backup
from tunetab.formats import checkpoint, manifest, site
from tunetab.formats.peft import read_peft
from tunetab.formats.quantization.settings import Quantization
from tunetab.formats.safetensors import read_header
from tunetab.formats.versions import FormatVersionError
from tunetab.generation.pool import GeneratorPool
from tunetab.tab import sessions
from tunetab.tab.chat.store import ChatStore
from tunetab.tab.new_run.messages import KeepDraft, RestoreDraft
from tunetab.tab.run_messages import ResumeRun
from tunetab.text.chat import ChatFormat
from tunetab.text.dataset import read_dataset
from tunetab.training import queue
from tunetab.training.state import read_state
from tunetab_server.cli import main
from tunetab_server.commands._run_folder import RunFolder
from tunetab_server.commands.queue import QueueFile
from tunetab_server.importing.locate import HubOrigin
from tunetab_server.publishing.folder import SiteFolder
from tunetab_server.store import TEXT_ONLY, ModelStore

RESUME = ["train", "--out", "run", "--resume"]


@pytest.fixture(params=all_sets(), ids=lambda path: path.name)
def root(request, tmp_path, monkeypatch, native, hub):
    """A copy of the set, as the current folder. The Hub is a mock that has no model."""

    async def opened(**_):
        return native.device

    root = unpack(request.param, tmp_path / "root")
    monkeypatch.chdir(root)
    monkeypatch.setenv("TUNETAB_HOME", str(root / "home"))
    monkeypatch.setattr("tunetab.gpu.native.open_native_device", opened)
    monkeypatch.setattr(native.device, "close", lambda: None)
    return root


newest_only = pytest.mark.parametrize("root", all_sets()[-1:], indirect=True, ids=["newest"])


def assert_whole(read, stored):
    """Readers pass over keys that they do not know, so a renamed field would vanish in silence."""

    def cut_to(now, before):
        if isinstance(now, dict) and isinstance(before, dict):
            return {key: cut_to(now[key], before[key]) for key in before if key in now}
        if isinstance(now, list) and isinstance(before, list) and len(now) == len(before):
            return list(map(cut_to, now, before))
        return now

    stored = json.loads(stored) if isinstance(stored, bytes) else stored
    if isinstance(stored, dict):
        stored.pop("format_version", None)
    assert cut_to(json.loads(msgspec.json.encode(read)), stored) == stored


def assert_ends_as_if_unbroken(state, root):
    """Another order, dropout mask, moment or average would move a loss by far more."""
    losses = read_facts(root)["losses"]
    np.testing.assert_allclose([x.loss for x in state.history], losses["metrics"], rtol=2e-5)
    np.testing.assert_allclose([x.loss for x in state.validations], losses["validation"], rtol=2e-5)


def newest_checkpoint(folder):
    return max(folder.glob("checkpoints/step-*"))


def state_in(folder):
    return read_state(checkpoint.Checkpoint.from_bytes(newest_checkpoint(folder).read_bytes()))


def test_the_store_opens_offline_and_importing_again_gives_the_same_weights(root, hub, tmp_path):
    store, stored = ModelStore(), files_of(root / "home")
    hub.repos[MODEL] = root / "model"
    settings = [Quantization(), Quantization(quantize="q8_0")]
    models = [store.open(MODEL, quantization=each) for each in settings]
    assert (hub.downloads, files_of(root / "home")) == ([], stored)
    keys = [*(model.key for model in models), models[0].key + TEXT_ONLY]
    assert {f"models/{key}.json" for key in keys} == {x for x in stored if "models/" in x}
    for model, each in zip(models, settings, strict=True):
        assert_whole(model.manifest, json.loads(stored[f"models/{model.key}.json"])["manifest"])
        # A run outlives the store, which is a cache, and knows its model by this alone.
        again = ModelStore(tmp_path / "empty").open(MODEL, quantization=each)
        assert again.manifest.fingerprint == model.manifest.fingerprint


def test_data_keeps_its_fingerprint(root):
    chat = asyncio.run(ChatFormat.load(ModelStore().open(MODEL)))
    for name, fingerprint in read_facts(root)["fingerprints"].items():
        data = (root / "data" / name).read_bytes()
        assert read_dataset(data, chat, max_length=128, name=name).fingerprint == fingerprint


def test_the_queued_run_opens_and_goes_on(root):
    folder, stored = RunFolder(root / "run"), files_of(root)
    entries = asyncio.run(queue.JobQueue(QueueFile(root / "home/queue")).entries())
    assert_whole(entries, json.loads(stored["home/queue/queue.json"])["entries"])
    assert_whole(folder.read_job(), yaml.safe_load(stored["run/tunetab-job.yaml"]))
    header = read_header(newest_checkpoint(folder.path).read_bytes(), name="It")
    before = state_in(folder.path)
    assert_whole(before, json.loads(header.metadata["state"])["run"])
    assert 0 < before.step < before.total_steps

    assert main(["queue", "run"]) == 0
    assert_ends_as_if_unbroken(state_in(folder.path), root)
    for log in ("metrics", "validation", "samples"):
        earlier = stored[f"run/{log}.jsonl"].splitlines()
        now = (folder.path / f"{log}.jsonl").read_bytes().splitlines()[: len(earlier)]
        assert_whole([*map(json.loads, now)], [*map(json.loads, earlier)])


def test_the_backup_restores_with_its_data(root):
    shutil.move("data", "moved")
    assert main(["restore", "run.tunetab", "--out", "restored"]) == 0
    restored = files_of(root / "restored")
    assert restored["inputs/rows.jsonl"] == (root / "moved/rows.jsonl").read_bytes()
    assert files_of(root / "restored/inputs/notes") == files_of(root / "moved/notes")
    assert files_of(root / "restored/checkpoints") == files_of(root / "run/checkpoints")
    adapters = [read_peft(files_of(root / name / "adapter")) for name in ("restored", "run")]
    np.testing.assert_equal(*(adapter.pairs for adapter in adapters))
    assert main(["train", "--out", "restored", "--resume"]) == 0
    assert_ends_as_if_unbroken(state_in(root / "restored"), root)


def test_the_browser_keeps_its_model_and_chats_and_its_run_goes_on(root, native):
    def stored(folder):
        (data,) = files_of(root / "browser" / folder).values()
        return data

    async def story(device):
        async with tab_on(device, root) as tab:
            shell, chats = tab.app.shell, ChatStore(tab)
            (run,), (cached,) = shell.runs.all, await shell.cache.models()
            assert (cached.name, cached.whole) == (MODEL, True)
            assert_whole(run.record, stored("tunetab-runs/records"))
            assert_whole(await run.state(), stored("tunetab-runs/progress"))
            entries = json.loads(stored("tunetab-runs/queue"))["entries"]
            assert_whole(list(filter(None, [shell.runs.queue.entry(run.id)])), entries)

            (summary,), (correction,) = await chats.summaries(), await chats.corrections()
            assert_whole(summary, stored("tunetab-chats/summaries"))
            assert_whole(correction, stored("tunetab-chats/corrections"))
            assert_whole(await chats.load(summary.id), stored("tunetab-chats/conversations"))
            await open_chat(tab, id=summary.id)
            assert [(x.question, x.correction) for x in turns_of(tab)] == [("cat", "the mat")]
            assert setup_of(tab).settings.strength == 0.5
            assert await corrections(tab) == [{"messages": correction.messages}]

            assert tab.runs["run"].phase == "paused"
            tab.send(ResumeRun(run.id))
            await tab.until(lambda: tab.runs["run"].phase in ("finished", "failed"))
            assert not any(tab.notices.values())
            assert not any("blobs/" in url for url in tab.browser.fetched)
            assert_ends_as_if_unbroken(await run.state(), root)

    native.run(story)


def test_a_session_gives_the_logits_of_its_tokens(root, native):
    async def story(device):
        adapter = read_peft(files_of(root / "run/adapter"))
        generator = await GeneratorPool(device).open(ModelStore().open(MODEL), adapter=adapter)
        try:
            expected = await generator.step([*SESSION_IDS, 7])
            async with tab_on(device, root) as tab:
                for place in (
                    root / "talk.session",
                    (await sessions.SessionStore.open(tab))["talk"],
                ):
                    assert (await generator.load_session(place)).tokens_loaded == len(SESSION_IDS)
                    logits = await generator.step([7])
                    np.testing.assert_allclose(logits, expected, atol=1e-3, equal_nan=False)
        finally:
            await generator.release()

    native.run(story)


def test_a_draft_comes_back_and_asks_for_its_data(root, native):
    text = (root / "draft.json").read_text()

    async def story(device):
        async with tab_on(device, root) as tab:
            await tab.settle(RestoreDraft(text))
            return tab.latest[KeepDraft].text, tab.plan.obstacle

    restored, obstacle = native.run(story)
    assert_whole(json.loads(restored), text.encode())
    assert "rows.jsonl. Choose it" in obstacle


def test_a_site_is_read_and_then_replaced_without_a_trace(root):
    stored = files_of(root / "site")
    (listed,) = json.loads(stored["api/models"])
    published = manifest.read_manifest(stored[listed["manifest_url"]])
    assert published.fingerprint == ModelStore().open(MODEL).manifest.fingerprint

    (root / "site/CNAME").write_text("the user's own")
    with SiteFolder(root / "site").replacing():
        pass
    assert files_of(root / "site").keys() == {"CNAME", site.RECORD}


def make_newer(path):
    """Only the number changes, so a reader that forgets to look at it would succeed."""

    def raised(data):
        pattern = rb'(format_version"?: ?|tunetab_checkpoint": ?"|^TUNETABS)(.)'
        newer, count = re.subn(pattern, lambda x: x[1] + bytes([x[2][0] + 1]), data, count=1)
        assert count
        return newer

    if path.suffix != backup.SUFFIX:
        path.write_bytes(raised(path.read_bytes()))
        return
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, raised(old.read(name)) if "/" not in name else old.read(name))


def without_locks(files):
    return {name: data for name, data in files.items() if not name.endswith(".lock")}


@newest_only
@pytest.mark.parametrize(
    ("files", "command"),
    [
        ("run/checkpoints/*", RESUME),
        ("run/tunetab-job.yaml", RESUME),
        ("run/tunetab-job.yaml", [*RESUME, "data/job.yaml"]),
        ("run/tunetab-job.yaml", ["backup", "run", "--out", "new.tunetab"]),
        ("run.tunetab", ["restore", "run.tunetab", "--out", "restored"]),
        ("home/queue/queue.json", ["queue", "remove", "1"]),
        ("home/store.json", RESUME),
        ("home/models/*", RESUME),
        (f"site/{site.RECORD}", ["site", "--model", MODEL, "--out", "site"]),
    ],
)
def test_a_command_refuses_a_newer_version_untouched(root, files, command, capsys):
    for path in root.glob(files):
        make_newer(path)
    before = files_of(root)
    assert main(command) == 1
    assert "Update Tunetab" in capsys.readouterr().err
    assert without_locks(files_of(root)) == before


@newest_only
def test_a_store_that_turns_newer_under_a_running_server_is_left_alone(root, hub):
    store, hub.repos["samples/other"] = ModelStore(), root / "model"
    make_newer(root / "home/store.json")
    before = files_of(root)
    with pytest.raises(FormatVersionError):
        store.open_origin(HubOrigin("samples/other"))
    assert files_of(root) == before


@newest_only
@pytest.mark.parametrize(
    "files",
    ["records/*", "queue/*", "inputs/*job.yaml", "inputs/*manifest.json", "checkpoints/*"],
)
def test_the_page_refuses_a_newer_part_of_a_run_untouched(root, native, files):
    folder = root / "browser/tunetab-runs"
    (run_id,) = files_of(folder / "records")
    for path in folder.glob(files):
        make_newer(path)
    newer = {path.read_bytes() for path in folder.glob(files)}

    def refused(tab):
        errors = [run.record.error for run in tab.app.shell.runs.all]
        return "Update Tunetab" in str([tab.notices, errors])

    async def story(device):
        async with tab_on(device, root) as tab:
            tab.send(ResumeRun(run_id))
            await tab.until(lambda: refused(tab))
            return tab.browser.databases["tunetab-runs"]

    assert newer <= set(native.run(story).values())


def test_the_docs_give_every_version_and_the_newest_samples_have_it(checkout):
    table = (checkout / "docs/formats.md").read_text().partition("\n## ")[0]
    rows = re.findall(r"^\| \[(.+?)\]\(.+?\) \| (\d+) \|", table, re.MULTILINE)
    assert {name: int(version) for name, version in rows} == VERSIONS
    assert read_facts(all_sets()[-1])["versions"] == VERSIONS

    sources = [*checkout.glob("py_runtime/**/*.py"), *checkout.glob("server/**/*.py")]
    declaring = [x for x in sources if re.search(r"(?m)^(FORMAT|STORE)_VERSION = ", x.read_text())]
    assert len(declaring) == len(VERSIONS) - 1, "A format is missing. The run folder has the job's."
