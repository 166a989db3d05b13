"""The hook's own decisions. tests/test_install.py runs it with the real npm, pip and Pyodide."""

import hashlib
import importlib.util
import json
import shutil
import tarfile
import zipfile
from types import SimpleNamespace

import pytest


@pytest.fixture
def project(tmp_path, checkout, monkeypatch):
    """A project that pins one package and one wheel, which "downloading" copies."""
    spec = importlib.util.spec_from_file_location("hatch_build", checkout / "hatch_build.py")
    hook = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(hook)

    published = tmp_path / "published"
    published.mkdir()
    (tmp_path / "a.js").write_text("script")
    (tmp_path / "lock.json").write_text('{"packages": {"on-the-cdn": {}}}')
    with tarfile.open(published / "a.tgz", "w:gz") as package:
        package.add(tmp_path / "a.js", "package/dist/a.js")
        package.add(tmp_path / "lock.json", "package/pyodide-lock.json")
    with zipfile.ZipFile(published / "b.whl", "w") as wheel:
        for name in ("b/__init__.py", "b/native.so", "b.dist-info/LICENSE"):
            wheel.writestr(name, "")
    a, b = (hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(published.iterdir()))
    (tmp_path / "assets.toml").write_text(
        f'npm.a = {{version = "1", sha256 = "{a}", files = ["dist/a.js"]}}\n'
        f'npm.pyodide = {{version = "1", sha256 = "{a}", files = ["pyodide-lock.json"]}}\n'
        f'wheels.b = {{version = "2", sha256 = "{b}", omit = ["*.so"]}}\n'
    )
    downloads = []

    def download(packages, wheels, folder):
        downloads.append(shutil.copytree(published, folder, dirs_exist_ok=True))

    monkeypatch.setattr(hook, "download", download)
    monkeypatch.setattr(hook, "compile_archives", lambda vendor, runtime: None)
    hook.update_vendor(tmp_path)
    return SimpleNamespace(hook=hook, vendor=tmp_path / "web" / "vendor", downloads=downloads)


def test_only_the_wanted_files_are_kept(project):
    assert (project.vendor / "a" / "a.js").read_text() == "script"
    with zipfile.ZipFile(project.vendor / "wheels" / "b-2.zip") as wheel:
        assert wheel.namelist() == ["b/__init__.py", "b.dist-info/LICENSE"]
    lock = json.loads((project.vendor / "pyodide" / "pyodide-lock.json").read_text())
    assert [x["file_name"] for x in lock["packages"].values()] == ["../wheels/b-2.zip"]


def test_it_fetches_again_only_after_a_pin_or_a_file_has_changed(project, tmp_path):
    project.hook.update_vendor(tmp_path)
    assert len(project.downloads) == 1
    for changed in (project.vendor / "a" / "a.js", tmp_path / "assets.toml"):
        changed.write_text(changed.read_text() + "\n")
        project.hook.update_vendor(tmp_path)
    assert len(project.downloads) == 3
    assert (project.vendor / "a" / "a.js").read_text() == "script"


def test_a_wrong_hash_stops_the_build_and_changes_nothing(project, tmp_path):
    (tmp_path / "published" / "b.whl").write_text("something else")
    (project.vendor / "contents.json").unlink()
    with pytest.raises(project.hook.AssetError, match="b 2 does not match its hash"):
        project.hook.update_vendor(tmp_path)
    assert zipfile.is_zipfile(project.vendor / "wheels" / "b-2.zip")


def test_node_is_a_build_dependency_only_when_it_is_needed(project, tmp_path):
    def dependencies():
        return project.hook.BrowserAssetsHook.dependencies(SimpleNamespace(root=tmp_path))

    assert dependencies() == []
    shutil.rmtree(project.vendor)
    assert dependencies() == ["pip", project.hook.NODE_WHEEL]


def test_the_tab_gets_its_libraries_as_bytecode(checkout):
    for archive in ("pyodide/python_stdlib.zip", "wheels/numpy-*.zip"):
        (path,) = (checkout / "web" / "vendor").glob(archive)
        with zipfile.ZipFile(path) as modules:
            endings = {name.rpartition(".")[2] for name in modules.namelist()}
        assert endings & {"py", "pyc"} == {"pyc"}


def test_our_own_bytecode_is_checked_against_its_source(checkout):
    with zipfile.ZipFile(checkout / "web" / "vendor" / "tunetab-bytecode.zip") as modules:
        flags = {modules.read(name)[4] for name in modules.namelist()}
    assert flags == {0b11}  # PEP 552: by hash, and checked
