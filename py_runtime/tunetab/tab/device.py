"""The Device view: the adapter, GPU memory here and on the server's machine, and storage."""

import asyncio
from collections.abc import Mapping
from typing import assert_never

import msgspec

from tunetab.formats.gpu_status import GpuStatus
from tunetab.gpu.device import AdapterInfo, Limits
from tunetab.tab.chat.store import ChatStore
from tunetab.tab.commands import Command
from tunetab.tab.events import Event
from tunetab.tab.host import FetchError
from tunetab.tab.model_cache import CachedModel
from tunetab.tab.run_store import StoredRun
from tunetab.tab.view import View

_SECONDS_BETWEEN_LOOKS = 2


class FreeGpuMemory(Command):
    pass


class DeleteCachedModel(Command):
    id: str


DeviceCommand = FreeGpuMemory | DeleteCachedModel


class DeviceFacts(Event, kw_only=True):
    adapter: AdapterInfo | None
    default_limits: Limits
    allocated: int  # bytes of our own buffers
    loaded_model: str | None
    busy: str | None  # what is using the GPU
    can_free: bool


class ServerGpus(Event):
    status: GpuStatus | None  # None: there is no server that reports them


class KeptRun(msgspec.Struct, kw_only=True):
    id: str
    name: str
    model: str
    checkpoints: int
    size: int


class Storage(Event, kw_only=True):
    used: int
    allowed: int
    models: list[CachedModel]
    runs: list[KeptRun]
    chats: int
    chat_bytes: int


class DeviceView(View):
    name = "device"
    commands = DeviceCommand

    _watching = False

    async def open(self) -> None:
        self._storage_area = self.shell.area("storage")
        # What the storage that is shown was measured for.
        self._measured: object = None

    async def enter(self, params: Mapping[str, str]) -> None:
        self._measured = None
        self.area.clear()
        if not self._watching:
            self._watching = True
            self.shell.in_background(self._watch(), self.area)

    async def _watch(self) -> None:
        """Memory changes with no command, and so does the load on the server's cards."""
        try:
            while self.visible:
                self._show_facts()
                self.shell.show(ServerGpus(await self._ask_server()))
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        finally:
            self._watching = False

    async def _ask_server(self) -> GpuStatus | None:
        host = self.shell.host
        if self.shell.catalog.fixed:
            return None
        try:
            return msgspec.json.decode(host.to_bytes(await host.fetch("api/gpu")), type=GpuStatus)
        except (FetchError, msgspec.DecodeError):
            return GpuStatus(has_nvidia_smi=False, gpus=[], error="The server does not answer.")

    async def handle(self, command: DeviceCommand, attachment: bytes) -> None:
        shell = self.shell
        self.area.clear()
        match command:
            case FreeGpuMemory():
                await shell.gpu.free()
            case DeleteCachedModel(model_id):
                await shell.cache.delete(model_id)
                self._measured = None
            case _:
                assert_never(command)

    def _show_facts(self) -> None:
        engine, busy = self.shell.engine, self.shell.gpu.holder
        self.shell.show(
            DeviceFacts(
                adapter=engine.adapter,
                default_limits=Limits(),
                allocated=engine.allocated_bytes,
                loaded_model=engine.model_name,
                busy=busy,
                can_free=busy is None and engine.model_name is not None,
            )
        )

    async def update(self) -> None:
        if not self.visible:
            return
        self._show_facts()
        runs = [(run.id, run.record.name, run.checkpoints) for run in self.shell.runs.all]
        if (state := (runs, self.shell.engine.model_name)) != self._measured:
            self._measured = state
            await self._storage_area.start(self._measure)

    async def _measure(self) -> None:
        shell = self.shell
        used, allowed = await shell.host.storage_use()
        chats = []
        with self._storage_area.reporting():  # runs and models can still be deleted
            chats = await ChatStore(shell.host).summaries()
        shell.show(
            Storage(
                used=used,
                allowed=allowed,
                models=await shell.cache.models(),
                runs=[_describe(run) for run in shell.runs.all],
                chats=len(chats),
                chat_bytes=sum(chat.size for chat in chats),
            )
        )


def _describe(run: StoredRun) -> KeptRun:
    name, model, kept = run.record.name, run.record.model_name, len(run.checkpoints)
    return KeptRun(id=run.id, name=name, model=model, checkpoints=kept, size=run.size)
