"""Generation sessions in IndexedDB, by name."""

from dataclasses import dataclass
from typing import Self

from tunetab.errors import TunetabError
from tunetab.gpu.device import describe_bytes
from tunetab.tab.host import Database, Host, StorageFullError

DATABASE = "tunetab-sessions"
FORMAT_VERSION = 1
_STORE = "sessions"


@dataclass(frozen=True)
class StoredSession:
    """A place for `Generator.save_session` and `load_session`."""

    host: Host
    database: Database
    name: str

    async def read(self) -> bytes:
        found = await self.database.read(_STORE, self.name)
        if found is None:
            raise TunetabError(f"This browser has no session named {self.name!r}.")
        return self.host.to_bytes(found)

    async def write(self, data: bytes) -> None:
        try:
            await self.database.write([(_STORE, self.name, data)])
        except StorageFullError as error:
            used, allowed = map(describe_bytes, await self.host.storage_use())
            raise StorageFullError(
                f"The session needs {describe_bytes(len(data))}, and this browser's storage is "
                f"full: it uses {used} of {allowed}."
            ) from error

    async def delete(self) -> None:
        await self.database.write([(_STORE, self.name, None)])


@dataclass(frozen=True)
class SessionStore:
    host: Host
    database: Database

    @classmethod
    async def open(cls, host: Host) -> Self:
        return cls(host, await host.open_database(DATABASE, FORMAT_VERSION, [_STORE]))

    def __getitem__(self, name: str) -> StoredSession:
        return StoredSession(self.host, self.database, name)

    async def names(self) -> list[str]:
        return await self.database.keys(_STORE)
