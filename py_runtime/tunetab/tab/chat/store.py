"""Conversations and corrected answers, as the browser keeps them."""

import time
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from tunetab.errors import TunetabError
from tunetab.tab.chat.conversation import FORMAT_VERSION, Conversation, new_id
from tunetab.tab.host import Change, Database, Host, StorageFullError

DATABASE = "tunetab-chats"
CORRECTIONS_FILE = "corrections.jsonl"
# Keys: a conversation's id in the first two, and the id of the corrected turn in the last.
STORES = _CONVERSATIONS, _SUMMARIES, _CORRECTIONS = "conversations", "summaries", "corrections"
_TITLE_LENGTH = 80

_Stored = TypeVar("_Stored")


class _Versioned(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION


class Summary(_Versioned, kw_only=True):
    """Enough to list a conversation without reading it."""

    id: str
    title: str
    updated: float
    size: int


class Correction(_Versioned, kw_only=True):
    id: str
    created: float
    messages: list[dict[str, Any]]


def as_jsonl(corrections: Sequence[Correction]) -> bytes:
    return msgspec.json.Encoder().encode_lines({"messages": x.messages} for x in corrections)


class ChatStore:
    """`problem` says why a listing left something out."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._opened: Database | None = None
        self._listed: dict[tuple[str, str], Any] = {}  # by store and key
        self.problem: str | None = None

    def forget(self) -> None:
        """Has the next listing read everything again, as other tabs may have changed it."""
        self._listed, self.problem = {}, None

    async def _database(self) -> Database:
        """Opened on first use, so that one of a newer version stops nothing else on the page."""
        if self._opened is None:
            self._opened = await self._host.open_database(DATABASE, FORMAT_VERSION, STORES)
        return self._opened

    async def summaries(self) -> list[Summary]:
        return sorted(await self._read_all(_SUMMARIES, Summary), key=lambda x: -x.updated)

    async def load(self, conversation_id: str) -> Conversation:
        conversation = await self._read(_CONVERSATIONS, conversation_id, Conversation)
        if conversation is None:
            raise TunetabError("That conversation is not in this browser. Here is a new one.")
        for turn in conversation.turns:
            for answer in turn.answers:
                answer.ending = answer.ending or "stopped"  # its tab closed meanwhile
        return conversation

    async def save(self, conversation: Conversation) -> None:
        """Under a new id if another tab has changed it since, so that both versions stay."""
        async with self._host.lock(DATABASE, wait=True):
            stored = await self._read(_SUMMARIES, conversation.id, Summary)
            if stored and stored.updated != conversation.updated:
                conversation.id = new_id()
            now = time.time()
            data = msgspec.json.encode(msgspec.structs.replace(conversation, updated=now))
            title = " ".join(conversation.turns[0].question.split())[:_TITLE_LENGTH]
            summary = Summary(id=conversation.id, title=title, updated=now, size=len(data))
            await self._write(
                (_CONVERSATIONS, conversation.id, data),
                (_SUMMARIES, conversation.id, msgspec.json.encode(summary)),
            )
            conversation.updated = now

    async def delete(self, conversation_id: str) -> None:
        """Its corrections stay."""
        await self._write(*((store, conversation_id, None) for store in STORES[:2]))

    async def corrections(self) -> list[Correction]:
        return sorted(await self._read_all(_CORRECTIONS, Correction), key=lambda x: x.created)

    async def correct(self, turn_id: str, messages: list[dict[str, Any]]) -> None:
        correction = Correction(id=turn_id, created=time.time(), messages=messages)
        await self._write((_CORRECTIONS, turn_id, msgspec.json.encode(correction)))

    async def remove_correction(self, turn_id: str) -> None:
        await self._write((_CORRECTIONS, turn_id, None))

    async def _write(self, *changes: Change) -> None:
        for store, key, _ in changes:
            self._listed.pop((store, key), None)
        try:
            await (await self._database()).write(changes)
        except StorageFullError as error:
            raise StorageFullError(
                "This could not be saved: the browser's storage is full. Delete a model or a "
                "run under Device, then try again."
            ) from error

    async def _read(self, store: str, key: str, kind: type[_Stored]) -> _Stored | None:
        if (buffer := await (await self._database()).read(store, key)) is None:
            return None
        data = self._host.to_bytes(buffer)
        try:
            if msgspec.json.decode(data, type=_Versioned).format_version > FORMAT_VERSION:
                raise TunetabError("A newer Tunetab saved part of Chat's history. Update Tunetab.")
            return msgspec.json.decode(data, type=kind)
        except msgspec.DecodeError as error:
            raise TunetabError(
                f"Part of Chat's history is damaged, and has been left as it is: {error}"
            ) from error

    async def _read_all(self, store: str, kind: type[_Stored]) -> list[_Stored]:
        found = []
        for key in await (await self._database()).keys(store):
            try:
                if item := self._listed.get((store, key)) or await self._read(store, key, kind):
                    self._listed[store, key] = item
                    found.append(item)
            except TunetabError as error:
                self.problem = str(error)
        return found
