"""The model of a site, for a Pyodide page that is not Tunetab's own."""

from dataclasses import dataclass
from typing import Self

import js
import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.manifest import Manifest, read_manifest
from tunetab.formats.site import FORMAT_VERSION, RECORD
from tunetab.formats.versions import json_version, require_version
from tunetab.tab.browser import Connection
from tunetab.tab.download import download_blob
from tunetab.tab.host import Buffer, FetchError


class _Listed(msgspec.Struct):
    manifest_url: str


@dataclass(frozen=True)
class SiteSource:
    """A ModelSource. It stores nothing itself, and leaves that to the browser's HTTP cache."""

    manifest: Manifest
    site: Connection

    @classmethod
    async def open(cls, url: str) -> Self:
        """`url` is the site's folder or its page, and may be relative to this page or worker."""
        address = js.URL.new(url, js.location.href)
        address.pathname = address.pathname.removesuffix("index.html").removesuffix("/") + "/"
        site = Connection(address.href, cache="no-cache", mode="cors")
        try:
            version = json_version(site.to_bytes(await site.fetch(RECORD)))
            require_version(version, FORMAT_VERSION, subject=f"The site at {address.href}")
            listing = site.to_bytes(await site.fetch("api/models"))
            model, *_ = msgspec.json.decode(listing, type=list[_Listed])
            return cls(read_manifest(site.to_bytes(await site.fetch(model.manifest_url))), site)
        except (FetchError, ValueError, msgspec.DecodeError) as error:
            raise TunetabError(
                f"No Tunetab site could be read at {address.href}: {error}. It must be a folder "
                "that `tunetab site` wrote, and on another origin its host must allow CORS."
            ) from error

    async def read_file(self, name: str) -> bytes:
        title = f"{name} of {self.manifest.name}"
        buffer = await download_blob(self.site, self.manifest.files[name], title=title)
        return self.site.to_bytes(buffer)

    async def read_shard(self, index: int) -> Buffer:
        title = f"Part {index + 1} of {self.manifest.name}"
        return await download_blob(self.site, self.manifest.shards[index], title=title)
