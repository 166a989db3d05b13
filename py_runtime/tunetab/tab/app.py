"""Joins the parts of the page, and gives them their commands one at a time."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Literal, assert_never, get_args

from tunetab.errors import DeviceError
from tunetab.tab import commands, events
from tunetab.tab.areas import Area
from tunetab.tab.benchmark import Benchmark
from tunetab.tab.catalog import Catalog
from tunetab.tab.chat import Chat
from tunetab.tab.draft import Draft
from tunetab.tab.engine import Engine
from tunetab.tab.host import Host
from tunetab.tab.memory_plan import MemoryPlans
from tunetab.tab.model_cache import ModelCache
from tunetab.tab.run_store import RunStore
from tunetab.tab.runs import Runs

# Queued like commands, so that nothing changes under a command that is half done.
_Chore = Literal["refresh", "update"]


class App:
    """Commands return quickly. Whatever takes long is the task of an area, and can be cancelled."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._areas = {name: Area(name, host.emit) for name in get_args(events.AreaName)}
        self._queue: asyncio.Queue[tuple[commands.Command | _Chore, bytes]] = asyncio.Queue()
        self.serving = asyncio.ensure_future(self._serve())

    def send(self, command: commands.Command | _Chore, attachment: bytes = b"") -> None:
        self._queue.put_nowait((command, attachment))

    async def _serve(self) -> None:
        page = self._areas["page"]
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
        host, areas = self._host, self._areas
        cache = await ModelCache.open(host, partial(areas["model"].notify, "warning"))
        store = await RunStore.open(host, make_room=cache.clear)
        catalog = Catalog(host, cache)
        engine = Engine(host, catalog, cache, loaded=partial(self.send, "update"))
        await catalog.load()
        # The engine has told the page. Data can still be checked, and adapters downloaded.
        with suppress(DeviceError):
            await engine.open_device()

        update = partial(self.send, "update")
        memory = MemoryPlans(catalog, engine)
        self._draft = Draft(
            host.emit,
            catalog,
            engine,
            memory,
            model=areas["model"],
            lookup=areas["lookup"],
            data=areas["data"],
            found=lambda name: self.send(commands.SelectModel(name)),
        )
        self._benchmark = Benchmark(host, catalog, engine, areas["benchmark"], changed=update)
        self._chat = Chat(host.emit, catalog, engine, areas["chat"])
        self._runs = Runs(
            host,
            store,
            engine,
            run=areas["run"],
            files=areas["files"],
            changed=update,
            stale=partial(self.send, "refresh"),
        )
        host.on_other_tab(partial(self.send, "refresh"))
        await self._runs.refresh()
        shown = self._runs.shown
        await self._draft.open(shown.record if shown else None)
        await self._runs.resume_if_interrupted()
        await self._update()
        host.emit(events.Ready())
        self._in_background(catalog.look_up_unknown(update))
        self._in_background(memory.serve(busy=self._busy, changed=update))

    def _busy(self) -> bool:
        return any(self._areas[name].busy for name in ("run", "chat", "benchmark"))

    def _in_background(self, work: Awaitable[None]) -> None:
        async def report() -> None:
            with self._areas["model"].reporting():
                await work

        task = asyncio.ensure_future(report())
        self.serving.add_done_callback(lambda _: task.cancel())

    async def _update(self) -> None:
        """Brings what depends on another part of the page into line with it."""
        runs, draft = self._runs, self._draft
        measuring = self._benchmark.running
        self._benchmark.follow(training=runs.training_anywhere)
        runs.set_measuring(measuring)
        draft.set_busy(runs.busy_reason)
        gpu_taken = runs.training_here or measuring
        await self._chat.follow(runs.shown or draft.model_name, training=gpu_taken)
        await draft.refresh_models()

    async def _handle(self, command: commands.Command | _Chore, attachment: bytes) -> None:
        if isinstance(command, str):
            if command == "refresh":
                await self._runs.refresh()
        elif isinstance(command, commands.Cancel):
            await self._areas[command.area].cancel()
        elif isinstance(command, commands.SetupCommand):
            await self._draft.handle(command, attachment)
        elif isinstance(command, commands.ChatCommand):
            await self._chat.handle(command)
        elif isinstance(command, commands.RunBenchmark):
            if self._benchmark.can_run:
                await self._chat.release()
                await self._benchmark.start(command)
        else:
            await self._handle_run(command)

    async def _handle_run(self, command: commands.RunCommand) -> None:
        match command:
            case commands.Train():
                if new := self._draft.new_run():
                    await self._chat.release()
                    await self._runs.train(new)
            case commands.Resume():
                await self._chat.release()
                await self._runs.resume()
            case commands.Stop():
                await self._runs.stop()
            case commands.DownloadAdapter():
                await self._runs.download_adapter()
            case commands.ShowRun(run_id):
                self._runs.show(run_id)
            case commands.DeleteRun(run_id):
                await self._runs.delete(run_id)
            case _:
                assert_never(command)
