"""A server that other machines can reach. The tests themselves stay on loopback."""

import hashlib
import json
import socket

import httpx2
import pytest

from checkpoints import random_weights, save_checkpoint
from tunetab.formats.manifest import read_manifest
from tunetab_server.cli import main
from tunetab_server.listening import Server


@pytest.fixture
def share(store, monkeypatch):
    """`share(story, *options)` runs the command, and `story(client)` in place of its wait."""
    monkeypatch.setenv("TUNETAB_HOME", str(store.home))
    create_server, addresses = socket.create_server, []

    def on_loopback(address, family):
        addresses.append(address[0])
        return create_server(("127.0.0.1", 0))

    monkeypatch.setattr(socket, "create_server", on_loopback)

    def run(story, *options):
        def tell_story(server):
            monkeypatch.setattr(Server, "run", serve)
            with (
                server.in_background() as url,
                httpx2.Client(base_url=url, trust_env=False, timeout=60) as client,
            ):
                story(client)

        serve = Server.run
        monkeypatch.setattr(Server, "run", tell_story)
        return main(["serve", "--no-open", *map(str, options)]), addresses

    return run


def names(client):
    return [model["name"] for model in client.get("api/models").json()]


def test_by_default_it_listens_on_loopback_and_answers_no_other_address(share):
    def story(client):
        assert client.get("", headers={"Host": "192.0.2.7:7438"}).status_code == 403

    assert share(story) == (0, ["127.0.0.1"])


def test_it_serves_what_is_imported_and_nothing_else(share, store, folder, hub, tmp_path, capsys):
    hub.repos["someone/tiny"] = folder
    store.open(folder)
    store.open(save_checkpoint(tmp_path / "elsewhere" / "tiny", random_weights(seed=1)))

    def story(client):
        assert names(client) == ["tiny", "tiny (2)"]
        for model in client.get("api/models").json():
            manifest = client.get(model["manifest_url"])
            assert str(tmp_path) not in manifest.text + json.dumps(model)
            for blob in read_manifest(manifest.content).shards:
                body = client.get(f"blobs/{blob.sha256}").content
                assert hashlib.sha256(body).hexdigest() == blob.sha256
        for path in ("api/imports", "api/plans"):
            assert client.post(path, json={"name": "someone/tiny"}).status_code == 405
        assert client.get("api/gpu").status_code == 404

        store.blobs.path(blob.sha256).write_bytes(b"damaged")
        refusal = client.get(f"blobs/{blob.sha256}")
        assert (refusal.status_code, refusal.text) == (404, "This server has no such file.")

    assert share(story, "--host=0.0.0.0") == (0, ["0.0.0.0"])
    assert hub.downloads == []
    said = capsys.readouterr().err
    assert "with no sign-in:\n  tiny\n  tiny (2)\n" in said
    assert "WebGPU only to localhost and HTTPS" in said
    assert "did not match its SHA-256" in said


def test_with_a_model_named_the_rest_of_the_store_stays_private(share, store, folder, tmp_path):
    private = store.open(save_checkpoint(tmp_path / "private", random_weights(seed=1)))

    def story(client):
        assert names(client) == ["tiny"]
        shard = private.manifest.shards[0].sha256
        for path in (f"blobs/{shard}", f"models/{private.key}/manifest.json", "..%2Fstore.json"):
            assert client.get(path).status_code == 404

        def status(host, **headers):
            return client.get("", headers={"Host": host, **headers}).status_code

        assert status("Demo.example.test", Origin="https://demo.example.test") == 200
        assert status("192.0.2.7:7438") == status("[2001:db8::7]:7438") == 200
        assert status("other.example.test") == 403
        assert status("demo.example.test", Origin="https://other.example.test") == 403

    assert share(story, "--name=demo.example.test", "--model", folder) == (0, ["127.0.0.1"])


def test_with_nothing_imported_it_does_not_listen(share, capsys):
    assert share(pytest.fail, "--host=0.0.0.0") == (1, [])
    assert "Name one with --model" in capsys.readouterr().err
