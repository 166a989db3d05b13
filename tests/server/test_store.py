"""The store stays whole through changes, damage, kills and races."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from checkpoints import expected_bytes, random_weights, save_checkpoint, stored_bytes
from tunetab.errors import TunetabError
from tunetab_server.store import ModelStore

EXPECTED = expected_bytes(random_weights())


def must_not_import(done, total):
    pytest.fail("the model was imported again")


def blob_names(model):
    return {blob.sha256 for blob in [*model.manifest.shards, *model.manifest.files.values()]}


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_unchanged_folder_is_imported_once_under_any_spelling(store, folder, monkeypatch):
    first = store.open(folder)
    (folder / "metrics.jsonl").write_text("{}")
    monkeypatch.chdir(folder.parent)
    assert ModelStore(store.home).open("./tiny/", must_not_import).manifest == first.manifest
    assert store.open("tiny", weights=False).key == first.key


def test_a_changed_folder_is_imported_again_and_only_unused_shards_go(store, folder, tmp_path):
    store.open(folder)
    neighbour = store.open(save_checkpoint(tmp_path / "neighbour", random_weights(seed=2)))
    weights, before = random_weights(seed=1), (folder / "model.safetensors").stat()
    changed = save_checkpoint(tmp_path / "changed", weights) / "model.safetensors"
    shutil.copyfile(changed, folder / "model.safetensors")
    os.utime(folder / "model.safetensors", ns=(before.st_atime_ns, before.st_mtime_ns))

    model = store.open(folder)
    assert stored_bytes(model) == expected_bytes(weights)
    kept = {path.name for path in store.blobs.folder.iterdir()}
    assert kept == blob_names(model) | blob_names(neighbour)


def test_a_folder_that_changes_during_its_import_is_refused(store, folder):
    with pytest.raises(TunetabError, match="changed during its import"):
        store.open(folder, lambda *_: (folder / "generation_config.json").write_text("{}"))
    assert store.models() == []


def test_a_damaged_shard_is_named_and_then_repaired(store, folder):
    model = store.open(folder)
    path = store.blobs.path(model.manifest.shards[2].sha256)
    path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(TunetabError, match=f"Shard 3 of .*tiny is damaged: .*{path.name}"):
        asyncio.run(store.open(folder).read_shard(2))
    assert stored_bytes(store.open(folder)) == EXPECTED


@pytest.mark.parametrize("pattern", ["blobs/*", "models/*"])
def test_a_file_cut_short_is_repaired_on_opening(store, folder, pattern):
    store.open(folder)
    os.truncate(next(store.home.glob(pattern)), 5)
    assert stored_bytes(store.open(folder)) == EXPECTED


IMPORT_AND_DIE = """
import os, pathlib, sys
from tunetab_server.store import ModelStore

home, folder, renames_left = sys.argv[1], sys.argv[2], int(sys.argv[3])
rename = pathlib.Path.replace

def rename_or_die(path, target):
    global renames_left
    if renames_left == 0 or target.parent.name == "models":
        os._exit(9)
    renames_left -= 1
    return rename(path, target)

pathlib.Path.replace = rename_or_die
ModelStore(home, shard_bytes=1 << 15).open(folder)
"""


@pytest.mark.parametrize("renames", [2, 7, 99], ids=["sealing", "moving blobs", "last step"])
def test_a_kill_leaves_the_earlier_import_and_no_litter(store, folder, tmp_path, renames):
    earlier = store.open(folder)
    save_checkpoint(folder, random_weights(seed=1))
    command = [sys.executable, "-c", IMPORT_AND_DIE, store.home, folder, str(renames)]
    assert subprocess.run(command, check=False).returncode == 9
    assert stored_bytes(store.find(earlier.key)) == EXPECTED

    store.open(save_checkpoint(tmp_path / "twin"))
    assert not any((store.home / "staging").iterdir())
    assert {path.name for path in store.blobs.folder.iterdir()} == blob_names(earlier)
    assert stored_bytes(store.open(folder)) == expected_bytes(random_weights(seed=1))


def test_of_two_imports_at_once_one_waits_for_the_other(store, folder, tmp_path, monkeypatch):
    monkeypatch.setattr("tunetab_server.store.WAIT_REPORT_SECONDS", 0.01)
    first_is_busy, second_waits = threading.Event(), threading.Event()
    second_reports = set()

    def hold(done, total):
        first_is_busy.set()
        assert second_waits.wait(60)

    def wait(*report):
        second_reports.add(report)
        second_waits.set()

    with ThreadPoolExecutor() as pool:
        first = pool.submit(store.open, folder, hold)
        assert first_is_busy.wait(60)
        # A third import, of another model, tidies up meanwhile and must spare the first.
        store.open(save_checkpoint(tmp_path / "other", random_weights(seed=1)))
        second = ModelStore(store.home).open(folder, wait)
    assert second_reports == {(0, 0)}
    assert stored_bytes(second) == stored_bytes(first.result()) == EXPECTED


def test_a_full_disk_is_refused_with_sizes(store, folder, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(TunetabError, match=r"needs 0\.1 MB and 0\.0 are free.*TUNETAB_HOME"):
        store.open(folder)


def test_a_newer_store_is_refused_untouched(store, folder):
    store.open(folder)
    (store.home / "store.json").write_text('{"format_version": 2}')
    before = snapshot(store.home)
    with pytest.raises(TunetabError, match="format version 2"):
        ModelStore(store.home).open(folder)
    assert snapshot(store.home) == before


def test_a_newer_manifest_is_refused_untouched(store, folder, tmp_path):
    path = store.home / "models" / f"{store.open(folder).key}.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"manifest": {"format_version": 2}}))
    before = snapshot(store.home)
    with pytest.raises(TunetabError, match="format version 2"):
        store.open(folder)
    other = store.open(save_checkpoint(tmp_path / "other", random_weights(seed=1)))
    assert snapshot(store.home).items() >= before.items()
    assert store.models() == [other]


def test_the_environment_chooses_the_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNETAB_HOME", str(tmp_path))
    assert ModelStore().home == tmp_path.resolve()
