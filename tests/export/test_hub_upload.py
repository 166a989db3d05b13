"""Uploads, against the local mock of the Hub."""

import pytest

from mock_hub import TOKEN
from tunetab.errors import TunetabError
from tunetab.export.checksums import checksum_list
from tunetab_server.hub_upload import push_to_hub

REPO = "someone/orders"
PEFT = {"adapter_config.json": b"{}", "adapter_model.safetensors": b"weights"}
ADAPTER = PEFT | {"SHA256SUMS": checksum_list(dict.fromkeys(PEFT, "0" * 64))}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "adapter"
    folder.mkdir()
    for name, data in (ADAPTER | {"rows.jsonl": b"private"}).items():
        (folder / name).write_bytes(data)
    return folder


def test_an_upload_is_private_and_holds_only_the_adapter(hub_account, folder):
    assert push_to_hub(folder, REPO) == f"{hub_account.url}/{REPO}"
    assert hub_account.uploads == {REPO: {"private": True, "files": ADAPTER}}


def test_a_public_repository_gets_only_a_public_upload(hub_account, folder):
    hub_account.uploads[REPO] = {"private": False, "files": {}}
    with pytest.raises(TunetabError, match="already exists and is public"):
        push_to_hub(folder, REPO)
    assert hub_account.uploads[REPO]["files"] == {}
    assert hub_account.large_files == {}
    push_to_hub(folder, REPO, private=False)
    assert hub_account.uploads[REPO]["files"] == ADAPTER


@pytest.mark.parametrize(
    ("token", "repo", "message"),
    [
        (None, REPO, "needs a Hugging Face account"),
        ("expired", REPO, "HTTP 401.*hf auth login"),
        (TOKEN, "orders", "owner/name"),
    ],
)
def test_a_bad_login_or_name_creates_nothing(hub, folder, monkeypatch, token, repo, message):
    monkeypatch.setattr("tunetab_server.hub_upload.get_token", lambda: token)
    with pytest.raises(TunetabError, match=message):
        push_to_hub(folder, repo)
    assert hub.uploads == {}


def test_a_refused_commit_is_explained(hub_account, folder):
    hub_account.refuses_commits = True
    with pytest.raises(TunetabError, match=r"HTTP 403.*may write"):
        push_to_hub(folder, REPO)


def test_a_listed_name_cannot_leave_the_folder(hub_account, folder):
    (folder.parent / "secret").write_text("private")
    (folder / "SHA256SUMS").write_text(f"{'0' * 64}  ../secret\n")
    with pytest.raises(TunetabError, match="not a whole adapter or export"):
        push_to_hub(folder, REPO)
    assert hub_account.uploads == {}
