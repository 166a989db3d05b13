"""Fetches a model's file until it has its SHA-256."""

import asyncio

from tunetab.errors import TunetabError
from tunetab.formats.manifest import Blob
from tunetab.tab.host import Buffer, Downloader, FetchError, NotFoundError

# Seconds before each attempt.
_RETRY_WAITS = (0.0, 0.0, 0.2, 1.0)


async def download_blob(server: Downloader, blob: Blob, *, title: str) -> Buffer:
    """`title` names the blob in messages."""
    for wait in _RETRY_WAITS:
        await asyncio.sleep(wait)
        try:
            buffer = await server.fetch(f"blobs/{blob.sha256}")
        except NotFoundError as error:
            raise NotFoundError(
                f"{title} is no longer on the server. If the model has changed since, start "
                "a new run; adapters already trained can still be downloaded."
            ) from error
        except FetchError as error:
            problem = f"could not be downloaded: {error}. Check that the server can be reached"
            continue
        if await server.sha256(buffer) == blob.sha256:
            return buffer
        problem = (
            "is damaged: its checksum was wrong on every download. Check for a proxy that "
            "alters downloads, or import the model afresh"
        )
    raise TunetabError(f"{title} {problem}, then try again.")
