"""A model on the Hugging Face Hub, streamed so that only the shards reach the disk."""

import hashlib
import io
import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import httpx2
from huggingface_hub import (
    HfApi,
    HfFileMetadata,
    constants,
    errors,
    get_hf_file_metadata,
    get_session,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from tunetab.errors import TunetabError
from tunetab_server.importing.folder import FolderFiles
from tunetab_server.importing.origin import CONFIG_FILE, ModelFiles

LISTING_TIMEOUT_SECONDS = 30
RETRY_PAUSES_SECONDS = (0.0, 1.0, 2.0, 4.0, 8.0)  # between attempts that brought no new byte
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
# Reading through a shorter gap is quicker than a new request, and keeps the checksum whole.
READ_THROUGH_BYTES = 8 << 20
_INTERCEPTED = "another page answered in its place, such as a network's sign-in page"


class HubUnreachableError(TunetabError):
    pass


def _unreachable(repo_id: str, reason: str) -> HubUnreachableError:
    return HubUnreachableError(
        f"{repo_id} has to be downloaded, and the Hugging Face Hub cannot be reached: {reason}."
    )


@contextmanager
def _explained(repo_id: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError as error:
        raise TunetabError(
            f"{repo_id} is gated. Accept its terms on its Hugging Face page, "
            "sign in with `hf auth login`, and try again."
        ) from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if isinstance(error, errors.RepositoryNotFoundError) or status == 404:
            raise TunetabError(
                f"{repo_id} was not found on the Hugging Face Hub (HTTP {status}). Check the "
                "spelling. For a private model, sign in with `hf auth login`."
            ) from error
        # An expired token is refused for public models too, and only the Hub's words tell.
        said = f": {error.server_message[:300].rstrip('.')}" if error.server_message else ""
        advice = "Check your token with `hf auth whoami`."
        raise HubUnreachableError(
            f"The Hugging Face Hub answered HTTP {status} for {repo_id}{said}. "
            f"{advice if status in (401, 403) else 'Try again later.'}"
        ) from error
    except errors.OfflineModeIsEnabled as error:
        raise _unreachable(repo_id, "HF_HUB_OFFLINE is set") from error
    except json.JSONDecodeError as error:
        raise _unreachable(repo_id, _INTERCEPTED) from error
    except (errors.FileMetadataError, httpx2.HTTPError) as error:
        raise _unreachable(repo_id, str(error) or type(error).__name__) from error


def list_files(repo_id: str) -> ModelFiles:
    """The newest revision or, without a network, the one that other tools have cached."""
    try:
        return _HubFiles(repo_id)
    except HubUnreachableError as error:
        config = try_to_load_from_cache(repo_id, CONFIG_FILE)
        if not isinstance(config, str):
            raise
        snapshot = Path(config).parent
        if not any(snapshot.glob("*.safetensors")):
            raise error from None
        return FolderFiles(path=snapshot, name=repo_id, revision=snapshot.name)


class _HubFiles:
    def __init__(self, repo_id: str) -> None:
        with _explained(repo_id):
            info = HfApi().model_info(repo_id, timeout=LISTING_TIMEOUT_SECONDS)
        self.name = repo_id
        self.revision = info.sha
        listed = (sibling.rfilename for sibling in info.siblings or ())
        self.names = frozenset(name for name in listed if "/" not in name)
        self._metadata: dict[str, HfFileMetadata] = {}

    def _url(self, name: str) -> str:
        return hf_hub_url(self.name, name, revision=self.revision)

    def _cached(self, name: str) -> Path | None:
        path = try_to_load_from_cache(self.name, name, revision=self.revision)
        return Path(path) if isinstance(path, str) else None

    def size(self, name: str) -> int:
        if cached := self._cached(name):
            return cached.stat().st_size
        if name not in self._metadata:
            with _explained(self.name):
                metadata = get_hf_file_metadata(self._url(name))
            if metadata.commit_hash is None:
                raise _unreachable(self.name, _INTERCEPTED)
            self._metadata[name] = metadata
        size = self._metadata[name].size
        if size is None:
            raise TunetabError(f"The Hugging Face Hub gave no size for {name} of {self.name}.")
        return size

    def open(self, name: str) -> BinaryIO:
        if cached := self._cached(name):
            return cached.open("rb")
        size = self.size(name)
        # The tag of a large file is its SHA-256; that of a small one is a git object id.
        tag = self._metadata[name].etag or ""
        sha256 = tag if re.fullmatch("[0-9a-f]{64}", tag) else None
        download = _Download(self._url(name), repo_id=self.name, size=size, sha256=sha256)
        return io.BufferedReader(download)


class _Download(io.RawIOBase):
    """A remote file read through one long request, which resumes where a connection broke.

    A file read from end to end is checked against its SHA-256.
    """

    def __init__(self, url: str, *, repo_id: str, size: int, sha256: str | None) -> None:
        self._url = url
        self._repo_id = repo_id
        self._size = size
        self._expected_sha256 = sha256  # dropped once a seek has jumped over bytes
        self._digest = hashlib.sha256()
        self._position = 0
        self._response: httpx2.Response | None = None
        self._chunks: Iterator[bytes] = iter(())
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + (0, self._position, self._size)[whence]
        if 0 <= target - self._position <= READ_THROUGH_BYTES:
            while self._position < target and self.read(min(target - self._position, 1 << 20)):
                pass
        else:
            self._disconnect()
            self._position, self._expected_sha256 = target, None
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not self._unread:
            with _explained(self._repo_id):
                self._unread = memoryview(self._next_chunk())
        taken, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        buffer[: len(taken)] = taken
        self._position += len(taken)
        self._digest.update(taken)
        finished = self._position >= self._size
        if finished and self._expected_sha256 not in (None, self._digest.hexdigest()):
            raise TunetabError(
                f"The download of {self._repo_id} does not match its SHA-256 on the Hub. Try again."
            )
        return len(taken)

    def _next_chunk(self) -> bytes:
        pauses = iter(RETRY_PAUSES_SECONDS)
        while True:
            try:
                if self._response is None:
                    self._connect()
                if chunk := next(self._chunks, b""):
                    return chunk
                raise httpx2.ReadError("the download ended early")
            except (httpx2.TransportError, errors.HfHubHTTPError) as error:
                self._disconnect()
                lasting = (
                    isinstance(error, errors.HfHubHTTPError)
                    and error.response.status_code not in PASSING_STATUSES
                )
                if lasting or (pause := next(pauses, None)) is None:
                    raise
                time.sleep(pause)

    def _connect(self) -> None:
        headers = build_hf_headers() | {"Accept-Encoding": "identity"}
        if self._position:
            headers["Range"] = f"bytes={self._position}-"
        session = get_session()
        timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
        request = session.build_request("GET", self._url, headers=headers, timeout=timeout)
        self._response = session.send(request, stream=True, follow_redirects=True)
        hf_raise_for_status(self._response)
        # Small files have no SHA-256 that would show this later.
        if self._response.headers.get("Content-Type", "").startswith("text/html"):
            raise httpx2.ReadError(_INTERCEPTED)
        self._chunks = self._response.iter_bytes()
        if self._response.status_code != httpx2.codes.PARTIAL_CONTENT:
            self._chunks = _without_first(self._position, self._chunks)

    def _disconnect(self) -> None:
        if self._response is not None:
            self._response.close()
        self._response, self._unread = None, memoryview(b"")

    def close(self) -> None:
        self._disconnect()
        super().close()


def _without_first(count: int, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """For a proxy that ignores a range and sends the whole file."""
    for chunk in chunks:
        if count < len(chunk):
            yield chunk[count:]
        count = max(0, count - len(chunk))
