"""The HTTP interface, through a real server on loopback."""

import base64
import hashlib
import importlib.metadata
import io
import json
import mimetypes
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

from checkpoints import save_checkpoint
from tunetab.formats.manifest import read_manifest
from tunetab_server.catalog import DEFAULT_MODELS
from tunetab_server.runtime_wheel import WHEEL_NAME

WHEEL = f"static/{WHEEL_NAME}"


def import_model(client, name):
    response = client.post("api/imports", json={"name": str(name)})
    return [json.loads(line) for line in response.text.splitlines()]


def listed(client):
    return {model["name"]: model for model in client.get("api/models").json()}


def test_an_offered_folder_is_listed_imported_and_served(client, folder):
    before = listed(client)
    assert list(before) == [str(folder), *DEFAULT_MODELS]
    assert not any(model["imported"] for model in before.values())
    assert before[str(folder)]["size"] == (folder / "model.safetensors").stat().st_size

    *progress, result = import_model(client, folder)
    assert progress[-1]["done"] == progress[-1]["total"] > 0
    manifest = read_manifest(client.get(result["manifest_url"]).content)
    changes = {"imported": True, "size": manifest.download_size}
    changes["original"] = client.post("api/plans", json={"name": str(folder)}).json()
    changes["variant_urls"] = ANY
    assert listed(client)[str(folder)] == before[str(folder)] | changes | result

    names = [blob.sha256 for blob in [*manifest.shards, *manifest.files.values()]]
    with ThreadPoolExecutor(20) as pool:
        bodies = pool.map(lambda name: client.get(f"blobs/{name}").content, names)
    assert [hashlib.sha256(body).hexdigest() for body in bodies] == names


def test_a_hub_model_is_imported_by_id(client, hub, folder):
    hub.repos["someone/tiny"] = folder
    assert "manifest_url" in import_model(client, " someone/tiny ")[-1]
    assert listed(client)["someone/tiny"]["imported"]
    assert "was not found" in import_model(client, "someone/else")[-1]["error"]


def test_a_request_cannot_name_a_folder_that_was_not_offered(
    client, store, hub, tmp_path, monkeypatch
):
    private = save_checkpoint(tmp_path / "private" / "model")
    monkeypatch.chdir(tmp_path)
    for name in (private, "./private/model", tmp_path / "tiny/../private/model", "~", "a\0b"):
        assert "tunetab --model FOLDER" in import_model(client, name)[-1]["error"]
    assert "not found on the Hugging Face Hub" in import_model(client, "private/model")[-1]["error"]
    assert store.models() == []

    imported_by_command = store.open(private)
    assert imported_by_command.key in import_model(client, private)[-1]["manifest_url"]


def test_an_offered_folder_that_has_gone_hides_no_other_model(client, folder):
    folder.rename(folder.with_name("moved"))
    assert list(listed(client)) == [str(folder), *DEFAULT_MODELS]
    assert import_model(client, folder) == [{"error": f"There is no folder {folder}."}]


def test_leaving_cancels_an_import(client, store, folder, monkeypatch):
    ended = threading.Event()
    open_origin = store.open_origin

    def stalling_import(origin, *, on_progress):
        def stall(*report):
            for _ in range(6000):
                on_progress(*report)
                ended.wait(0.01)
            raise TimeoutError

        try:
            return open_origin(origin, on_progress=stall)
        finally:
            ended.set()

    monkeypatch.setattr(store, "open_origin", stalling_import)
    with client.stream("POST", "api/imports", json={"name": str(folder)}) as response:
        assert json.loads(next(response.iter_lines()))["done"] == 0
    assert ended.wait(30)
    assert store.models() == []
    assert not any((store.home / "staging").iterdir())


def test_a_malformed_import_request_is_refused(client):
    bodies = [b"", b'{"name": 3}', b'{"name": "\xff"}', b" " * 20_000]
    statuses = [client.post("api/imports", content=body).status_code for body in bodies]
    assert statuses == [400, 400, 400, 413]


def test_blobs_are_immutable_and_take_ranges(client, store, folder):
    url = f"blobs/{store.open(folder).manifest.shards[0].sha256}"
    whole = client.get(url)
    assert "immutable" in whole.headers["Cache-Control"]
    part = client.get(url, headers={"Range": "bytes=10-19", "If-Range": whole.headers["ETag"]})
    assert (part.status_code, part.content) == (206, whole.content[10:20])
    assert part.headers["Content-Range"] == "bytes 10-19/4096"
    beyond = client.get(url, headers={"Range": "bytes=5000-"})
    assert (beyond.status_code, beyond.headers["Cache-Control"]) == (416, "no-cache")


def test_a_damaged_blob_is_never_served_and_an_import_repairs_it(client, store, folder):
    sha256 = store.open(folder).manifest.shards[0].sha256
    sound = client.get(f"blobs/{sha256}").content
    store.blobs.path(sha256).write_bytes(bytes(len(sound)))

    refusal = client.get(f"blobs/{sha256}")
    assert (refusal.status_code, refusal.headers["Cache-Control"]) == (500, "no-cache")
    assert f"{sha256} did not match its SHA-256" in refusal.text
    assert not listed(client)[str(folder)]["imported"]
    import_model(client, folder)
    assert client.get(f"blobs/{sha256}").content == sound


def status_when_cached(client, url, earlier):
    assert earlier.headers["Cache-Control"] == "no-cache"
    return client.get(url, headers={"If-None-Match": earlier.headers["ETag"]}).status_code


def test_a_manifest_is_revalidated(client, folder):
    url = import_model(client, folder)[-1]["manifest_url"]
    earlier = client.get(url)
    assert status_when_cached(client, url, earlier) == 304
    (folder / "generation_config.json").write_text("{}")
    import_model(client, folder)
    assert status_when_cached(client, url, earlier) == 200


def test_the_runtime_archive_follows_edits(client, tmp_path, monkeypatch):
    kernel = tmp_path / "kernels" / "a.wgsl"
    kernel.parent.mkdir()
    kernel.write_text("one")
    monkeypatch.setattr("tunetab.gpu.shaders.WGSL_ROOT", kernel.parent)
    earlier = client.get(WHEEL)
    archive = zipfile.ZipFile(io.BytesIO(earlier.content))
    assert archive.read("tunetab/wgsl/a.wgsl") == b"one"
    assert {name.rpartition(".")[2] for name in archive.namelist()} >= {"py", "json", "jsonl"}
    assert not any(name.endswith(".pyc") for name in archive.namelist())
    assert status_when_cached(client, WHEEL, earlier) == 304
    kernel.write_text("two")
    assert status_when_cached(client, WHEEL, earlier) == 200


def test_media_types_do_not_come_from_the_system(client, monkeypatch):
    mimetypes.init()
    expected = {
        "boot.js": "text/javascript",
        "vendor/pyodide/pyodide.mjs": "text/javascript",
        "vendor/pyodide/pyodide.asm.wasm": "application/wasm",
        "vendor/uplot/uPlot.min.css": "text/css",
    }
    for name, media_type in expected.items():
        monkeypatch.setitem(mimetypes.types_map, f".{name.rpartition('.')[2]}", "text/plain")
        assert client.head(f"static/{name}").headers["Content-Type"].startswith(media_type)


def test_nothing_outside_the_store_and_the_page_is_served(client, store, folder):
    store.open(folder)
    urls = [
        "static/..%2Fpyproject.toml",
        "blobs/..%2Fstore.json",
        "blobs/%2E%2E",
        f"blobs/{'0' * 64}",
        "models/..%2Fstore/manifest.json",
        "models/absent-0123456789ab/manifest.json",
    ]
    assert [client.get(url).status_code for url in urls] == [404] * len(urls)


def test_only_our_own_page_is_answered(client, store, folder):
    port = client.base_url.port
    foreign = [
        {"Host": f"example.test:{port}"},
        {"Host": f"localhost.example.test:{port}"},
        {"Origin": "https://example.test"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
    ]
    for headers in foreign:
        assert client.get("api/models", headers=headers).status_code == 403
        response = client.post("api/imports", json={"name": str(folder)}, headers=headers)
        assert response.status_code == 403
    assert store.models() == []

    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert [client.get("", headers=h).status_code for h in (tunnel, link)] == [200, 200]


def test_every_answer_carries_the_policy(client):
    for path in ("", "static/worker.js", WHEEL, "api/models", "absent"):
        policy = client.get(path).headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'self'; script-src 'self' 'wasm-unsafe-eval';")
        assert policy.endswith("frame-ancestors 'none'")


def test_the_runtime_is_a_pure_wheel_with_a_true_record(client, tmp_path):
    from packaging.metadata import Metadata

    (tmp_path / WHEEL_NAME).write_bytes(client.get(WHEEL).content)
    with zipfile.ZipFile(tmp_path / WHEEL_NAME) as wheel:
        wheel.extractall(tmp_path / "installed")
    (installed,) = importlib.metadata.distributions(path=[str(tmp_path / "installed")])
    assert sorted(map(str, installed.files)) == sorted(wheel.namelist())
    for file in filter(lambda file: file.name != "RECORD", installed.files):
        digest = hashlib.sha256(file.read_binary()).digest()
        assert base64.urlsafe_b64decode(file.hash.value + "=") == digest
    assert "Apache License" in installed.read_text("licenses/LICENSE")
    needed = Metadata.from_email(installed.read_text("METADATA")).requires_dist
    assert {x.name for x in needed} == {"jinja2", "msgspec", "numpy", "pyyaml", "xlsxwriter"}
