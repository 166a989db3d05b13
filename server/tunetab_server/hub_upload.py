"""Uploads an adapter or an export to the Hugging Face Hub, with this machine's own login."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx2
from huggingface_hub import CommitOperationAdd, HfApi, errors, get_token

from tunetab.errors import TunetabError
from tunetab.export.checksums import CHECKSUMS_FILE, listed_names
from tunetab_server.importing.locate import is_hub_id

_SIGN_IN = "Sign in with `hf auth login`, using a token that may write."


@contextmanager
def _explained(repo_id: str) -> Iterator[None]:
    try:
        yield
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        advice = _SIGN_IN if status in (401, 403) else error.server_message or "Try again later."
        raise TunetabError(
            f"The Hugging Face Hub refused the upload to {repo_id} (HTTP {status}). {advice}"
        ) from error
    # The library wraps the failure of a large file in a RuntimeError.
    except (errors.OfflineModeIsEnabled, httpx2.HTTPError, RuntimeError, ValueError) as error:
        raise TunetabError(f"The upload to {repo_id} failed: {error}") from error


def _signed_in() -> HfApi:
    if (token := get_token()) is None:
        raise TunetabError(f"Uploading needs a Hugging Face account. {_SIGN_IN}")
    return HfApi(token=token)


def check_upload(repo_id: str, *, private: bool = True) -> None:
    """Refuses what would fail or leak later, so that it can be asked before long work."""
    if not is_hub_id(repo_id):
        raise TunetabError(f"{repo_id!r} is not a Hugging Face model id (owner/name).")
    api = _signed_in()
    with _explained(repo_id):
        api.whoami(cache=True)
        # Creating a repository that exists leaves its visibility as it is.
        if private and api.repo_exists(repo_id) and not api.model_info(repo_id).private:
            raise TunetabError(
                f"{repo_id} already exists and is public, and this upload is meant to be private. "
                "Name another repository, or ask for a public upload."
            )


def push_files(paths: Sequence[Path], repo_id: str, *, private: bool = True) -> str:
    """In one commit, each under its own name. Gives the repository's address."""
    check_upload(repo_id, private=private)
    api = _signed_in()
    with _explained(repo_id):
        additions = [CommitOperationAdd(path.name, path) for path in paths]
        address = api.create_repo(repo_id, private=private, exist_ok=True)
        api.create_commit(repo_id, additions, commit_message="Upload from Tunetab")
    return str(address)


def push_to_hub(folder: Path, repo_id: str, *, private: bool = True) -> str:
    """Uploads what the folder's list of checksums names, and nothing else that lies in it."""
    listing = (folder / CHECKSUMS_FILE).read_text(encoding="utf-8")
    names = [*listed_names(listing), CHECKSUMS_FILE]
    present = {path.name for path in folder.glob("*") if path.is_file()}
    for name in names:
        if name not in present:
            raise TunetabError(f"{folder} is not a whole adapter or export: it has no {name}.")
    return push_files([folder / name for name in names], repo_id, private=private)
