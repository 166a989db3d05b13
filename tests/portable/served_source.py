"""A stored model as the test's own server offers it to the tab, for models too large to pickle."""

from dataclasses import dataclass

from tunetab.formats.manifest import Manifest


@dataclass(frozen=True)
class ServedSource:
    manifest: Manifest

    async def read_shard(self, index):
        import js

        response = await js.fetch(f"/blobs/{self.manifest.shards[index].sha256}")
        return await response.arrayBuffer()
