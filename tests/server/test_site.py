"""What `tunetab site` writes, and where. tests/e2e/test_static_site.py opens it in a browser."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import pytest

from checkpoints import CONFIG, save_checkpoint
from tiny_runs import save_tiny_chat_model
from tunetab.errors import TunetabError
from tunetab.formats.manifest import read_manifest
from tunetab.formats.peft import read_peft, write_peft
from tunetab.formats.site import RECORD
from tunetab.models.config import read_config
from tunetab.models.lora import initial_lora
from tunetab_server.cli import main
from tunetab_server.publishing.folder import SiteFolder
from tunetab_server.store import ModelStore


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def save_adapter(folder, config, base_model):
    weights = initial_lora(read_config(config), rank=2, alpha=6)
    folder.mkdir()
    for name, data in write_peft(weights, base_model=base_model).items():
        (folder / name).write_bytes(data)
    return weights


def site(*options):
    return main(["site", *map(str, options)])


def test_a_site_holds_the_model_and_the_adapter_and_nothing_of_this_machine(tmp_path, checkout):
    model, adapter, out = tmp_path / "secret" / "tiny", tmp_path / "adapter", tmp_path / "a/site"
    save_tiny_chat_model(model)
    for name, key in [("config.json", "_name_or_path"), ("tokenizer_config.json", "vocab_file")]:
        noted = json.loads((model / name).read_text()) | {key: str(model)}
        (model / name).write_text(json.dumps(noted))
    weights = save_adapter(adapter, json.loads((model / "config.json").read_text()), str(model))
    (adapter / "data.jsonl").write_text('{"text": "a private row"}')
    assert site("--model", model, "--adapter", adapter, "--system=Be brief.", "--out", out) == 0

    files = contents(out)
    for private in (str(tmp_path), str(checkout), str(ModelStore().home), "a private row"):
        assert [path for path, data in files.items() if private.encode() in data] == []
    (listed,) = json.loads(files["api/models"])
    manifest = read_manifest(files[listed["manifest_url"]])
    assert (manifest.name, listed["demo"]["system"]) == ("tiny", "Be brief.")
    assert manifest.fingerprint == ModelStore().open(model).manifest.fingerprint
    shown = {name: blob["sha256"] for name, blob in listed["demo"]["adapter"].items()}
    wanted = {x.sha256 for x in [*manifest.shards, *manifest.files.values()]} | {*shown.values()}
    blobs = {path[6:]: data for path, data in files.items() if path.startswith("blobs/")}
    assert {hashlib.sha256(data).hexdigest() for data in blobs.values()} == wanted == set(blobs)
    published = read_peft({name: blobs[sha256] for name, sha256 in shown.items()})
    assert published.scale == 3
    assert all((published.pairs[path][0] == a).all() for path, (a, _) in weights.pairs.items())
    assert re.findall(rb'(?:src|href)="(?:/|\w+:)[^"]*', files["index.html"]) == []


def test_an_adapter_for_another_model_is_refused_before_anything_is_written(tmp_path, capsys):
    model = save_checkpoint(tmp_path / "tiny")
    save_adapter(tmp_path / "adapter", CONFIG | {"hidden_size": 64}, "other")
    assert site("--model", model, "--adapter", tmp_path / "adapter", "--out", tmp_path / "o") == 1
    assert "The adapter is for another model" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["adapter", "tiny"]


def publish(path, files):
    with SiteFolder(path).replacing() as new:
        for name, data in files.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_bytes(data)


@pytest.fixture
def earlier(tmp_path):
    """A site to which the user has added files."""
    out = tmp_path / "out"
    publish(out, {"index.html": b"1", "blobs/1": b"1", "models/one/manifest.json": b"1"})
    (out / ".git" / "refs").mkdir(parents=True)
    for name in (".git/HEAD", "CNAME", "blobs/mine"):
        (out / name).write_bytes(b"mine")
    return out


def test_publishing_again_replaces_the_site_and_keeps_the_users_files(earlier):
    for _ in range(2):
        publish(earlier, {"index.html": b"2", "blobs/2": b"2"})
    files = contents(earlier)
    assert json.loads(files.pop(RECORD)) == {
        "format_version": 1,
        "files": ["blobs/2", "index.html"],
    }
    own = dict.fromkeys([".git/HEAD", "CNAME", "blobs/mine"], b"mine")
    assert files == own | {"index.html": b"2", "blobs/2": b"2"}
    assert ((earlier / ".git" / "refs").is_dir(), (earlier / "models").exists()) == (True, False)
    assert list(earlier.parent.iterdir()) == [earlier]


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("is not a Tunetab site", lambda out, _: (out / RECORD).unlink()),
        ("is not a Tunetab site", lambda out, _: (out / RECORD).write_text("[")),
        ("format version 2", lambda out, _: (out / RECORD).write_text('{"format_version": 2}')),
        ("is a file", lambda out, _: (shutil.rmtree(out), out.write_text("mine"))),
        ("the current folder", lambda out, patch: patch.chdir(out / "blobs")),
        ("Move it away", lambda out, _: (out / "sw.js").write_text("mine")),
    ],
)
def test_what_is_not_ours_is_refused_untouched(earlier, monkeypatch, message, change):
    change(earlier, monkeypatch)
    before = contents(earlier.parent)
    with pytest.raises(TunetabError, match=message):
        publish(earlier, {"index.html": b"2", "sw.js": b"2"})
    assert contents(earlier.parent) == before


def test_a_second_writer_is_refused(earlier):
    with SiteFolder(earlier).replacing(), pytest.raises(TunetabError, match="Another command"):
        publish(earlier, {})


@pytest.mark.parametrize("renames", [0, 1])
@pytest.mark.parametrize("killed", [False, True], ids=["Ctrl-C", "kill"])
def test_an_interruption_loses_neither_the_earlier_site_nor_the_users_files(
    earlier, monkeypatch, renames, killed
):
    before, rename, allowed = contents(earlier), Path.rename, [True] * renames + [False, True]

    def rename_or_stop(path, target):
        if allowed.pop(0):
            return rename(path, target)
        if killed:  # nothing tidies up
            patch.setattr(SiteFolder, "_tidy", lambda *_: None)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename_or_stop)
        with pytest.raises(KeyboardInterrupt):
            publish(earlier, {"index.html": b"2"})
    if killed:
        with pytest.raises(KeyboardInterrupt), SiteFolder(earlier).replacing():
            raise KeyboardInterrupt
    assert contents(earlier) == before
    assert list(earlier.parent.iterdir()) == [earlier]
