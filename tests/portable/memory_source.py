"""A model held in memory, so that `host.run` can carry it into the tab."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tunetab.formats.manifest import Manifest


@dataclass(frozen=True)
class MemorySource:
    manifest: Manifest
    files: dict[str, bytes]
    shards: list[bytes]

    @classmethod
    def copy_of(cls, source):
        async def read():
            manifest = source.manifest
            files = {name: await source.read_file(name) for name in manifest.files}
            shards = [await source.read_shard(index) for index in range(len(manifest.shards))]
            return cls(manifest, files, shards)

        # On its own thread, because Playwright keeps an event loop running on the main one.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, read()).result()

    async def read_file(self, name):
        return self.files[name]

    async def read_shard(self, index):
        return self.shards[index]
