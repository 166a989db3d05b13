"""Joins the views of the page, and gives them their commands one at a time."""

import asyncio
import operator
from functools import reduce

import msgspec

from tunetab.tab import events
from tunetab.tab.adapter_import import AdapterImportView
from tunetab.tab.backups import BackupView
from tunetab.tab.benchmark import BenchmarkView
from tunetab.tab.chat.view import ChatView
from tunetab.tab.commands import Cancel, Command, Navigate, Refresh, Update
from tunetab.tab.device import DeviceView
from tunetab.tab.evaluate import EvaluateView
from tunetab.tab.export import ExportView
from tunetab.tab.history_view import HistoryView
from tunetab.tab.host import Host
from tunetab.tab.new_run.view import NewRunView
from tunetab.tab.run_view import RunView
from tunetab.tab.shell import Shell
from tunetab.tab.site import SiteView
from tunetab.tab.view import View

# Opened and updated in this order.
VIEWS: list[type[View]] = [
    SiteView,
    NewRunView,
    RunView,
    HistoryView,
    ChatView,
    EvaluateView,
    ExportView,
    AdapterImportView,
    BackupView,
    DeviceView,
    BenchmarkView,
]


class App:
    def __init__(self, host: Host) -> None:
        known = reduce(operator.or_, [view.commands for view in VIEWS], Cancel | Navigate)
        self._decoder = msgspec.json.Decoder(known)
        self._queue: asyncio.Queue[tuple[Command, bytes]] = asyncio.Queue()
        self._views: list[View] = []
        self._update_queued = False
        self.shell = Shell(host, self.send)
        self.serving = asyncio.ensure_future(self._serve())
        self.serving.add_done_callback(lambda _: self.shell.close())

    def receive(self, json: str, attachment: bytes) -> None:
        self.send(self._decoder.decode(json), attachment)

    def send(self, command: Command, attachment: bytes = b"") -> None:
        if isinstance(command, Update):
            if self._update_queued:
                return
            self._update_queued = True
        self._queue.put_nowait((command, attachment))

    async def _serve(self) -> None:
        page = self.shell.area("page")
        with page.reporting():
            try:
                await self._open()
            finally:
                page.idle()
            while True:
                command, attachment = await self._queue.get()
                with page.reporting():
                    await self._handle(command, attachment)
                    await self._update()

    async def _open(self) -> None:
        await self.shell.open()
        self._views = [view(self.shell) for view in VIEWS]
        for view in self._views:
            await view.open()
        await self._update()
        self.shell.emit(events.Ready())

    async def _update(self) -> None:
        for view in self._views:
            with view.area.reporting():
                await view.update()

    async def _handle(self, command: Command, attachment: bytes) -> None:
        match command:
            case Update():
                self._update_queued = False
            case Refresh():
                await self.shell.runs.refresh()
            case Cancel(area):
                await self.shell.area(area).cancel()
            case Navigate():
                self.shell.route = command
                for view in self._views:
                    if view.visible:
                        with view.area.reporting():
                            await view.enter(command.params)
            case _:
                view = next(view for view in self._views if isinstance(command, view.commands))
                with view.area.reporting():
                    await view.handle(command, attachment)
