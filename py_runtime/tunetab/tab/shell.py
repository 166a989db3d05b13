"""What the views share: the GPU, the models, the runs, the areas and the URL."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from tunetab.errors import DeviceError
from tunetab.tab import events
from tunetab.tab.areas import Area
from tunetab.tab.catalog import Catalog
from tunetab.tab.commands import Navigate, Refresh, Update
from tunetab.tab.engine import Engine
from tunetab.tab.gpu_use import GpuUse
from tunetab.tab.host import Host
from tunetab.tab.model_cache import ModelCache
from tunetab.tab.run_database import RunStore
from tunetab.tab.runs import Runs


class Shell:
    """`send` queues a command and any attachment, as if from the page."""

    def __init__(self, host: Host, send: Callable[..., None]) -> None:
        self.host = host
        self.emit = host.emit
        self.send = send
        self.route = Navigate("new")
        self.areas: dict[str, Area] = {}
        self._shown: dict[type, bytes] = {}
        self._background: list[asyncio.Task[None]] = []

    async def open(self) -> None:
        host = self.host
        self.cache = await ModelCache.open(host)
        self.store = await RunStore.open(host, make_room=self.cache.clear)
        self.catalog = Catalog(host, self.cache, require_room=self._require_room)
        self.engine = Engine(host, self.catalog, self.cache, loaded=self.changed)
        self.gpu = GpuUse(host, self.engine, changed=self.changed)
        await self.catalog.load()
        # The engine has told the page. Data can still be checked, and adapters downloaded.
        with suppress(DeviceError):
            await self.engine.open_device()
        self.runs = Runs(self)
        host.on_other_tab(partial(self.send, Refresh()))
        await self.runs.refresh()

    async def _require_room(self, name: str, weight_bytes: int) -> None:
        await self.engine.require_room(name, weight_bytes)

    def area(self, name: str) -> Area:
        """The area that a template places with `feedback(name)`."""
        if name not in self.areas:
            self.areas[name] = Area(name, self.emit)
        return self.areas[name]

    def changed(self) -> None:
        """Has every view's `update` called soon."""
        self.send(Update())

    def show(self, event: events.Event) -> None:
        """Emits an event that holds a whole state, unless the page has just that state already."""
        encoded = events.encode(event)
        if self._shown.get(type(event)) != encoded:
            self._shown[type(event)] = encoded
            self.emit(event)

    def go(self, view: str, **params: str) -> None:
        """Takes the page to #/VIEW?PARAMS."""
        self.emit(events.GoTo(view, params))

    def in_background(self, work: Awaitable[None], area: Area) -> None:
        """Work that shows no wait, and may last as long as the page."""

        async def report() -> None:
            with area.reporting():
                await work

        self._background.append(asyncio.ensure_future(report()))

    def close(self) -> None:
        for task in self._background:
            task.cancel()
