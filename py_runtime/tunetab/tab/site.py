"""On a static site: keeps its model in the browser, and its adapter among the runs."""

from typing import Literal

from tunetab.export.adapter_upload import read_uploaded_adapter
from tunetab.formats.demo import RUN_PREFIX
from tunetab.formats.manifest import Manifest
from tunetab.models.config import read_config
from tunetab.tab.adapter_import import adopt_adapter
from tunetab.tab.commands import Command
from tunetab.tab.download import download_blob
from tunetab.tab.events import Event
from tunetab.tab.view import View

_ADOPTING_LOCK = "tunetab-site-adapter"
_TITLE = "This site's adapter"


class KeepModel(Command):
    pass


class ModelKeeping(Event):
    state: Literal["coming", "kept", "absent"]


class SiteView(View):
    name = "site"
    commands = KeepModel
    _manifest: Manifest | None = None  # once the page has asked to keep it

    async def open(self) -> None:
        shell = self.shell
        if not shell.catalog.fixed:
            return
        with self.area.reporting():
            try:
                async with shell.host.lock(_ADOPTING_LOCK, wait=True):
                    await shell.runs.refresh()
                    await self._follow_demo(shell.catalog.names[0])
            finally:
                self.area.idle()

    async def _follow_demo(self, model: str) -> None:
        shell = self.shell
        demo = shell.catalog.demo(model)
        if demo is None:
            await self._delete_demos()
        elif shell.runs.get(demo.run_id) is None:
            manifest = await shell.catalog.manifest(model, self.area)
            self.area.begin("Fetching the adapter", cancellable=False)
            files = {
                name: shell.host.to_bytes(await download_blob(shell.host, blob, title=_TITLE))
                for name, blob in demo.adapter.items()
            }
            weights = read_uploaded_adapter(files, read_config(manifest.config))
            await self._delete_demos()
            await adopt_adapter(
                shell,
                weights,
                manifest,
                name=_TITLE,
                system_prompt=demo.system or "",
                thinking=demo.thinking,
                run_id=demo.run_id,
            )

    async def _delete_demos(self) -> None:
        for stored in self.shell.runs.all:
            if stored.id.startswith(RUN_PREFIX):
                await self.shell.runs.delete(stored.id)

    async def handle(self, command: KeepModel, attachment: bytes) -> None:
        shell = self.shell
        manifest = self._manifest = await shell.catalog.manifest(shell.catalog.names[0], self.area)
        if not await shell.cache.holds(manifest):
            await self.area.start(
                lambda: shell.engine.download(manifest, self.area), then=shell.changed
            )

    async def update(self) -> None:
        if self._manifest is None:
            return
        if self.area.busy:
            self.shell.show(ModelKeeping("coming"))
        else:
            kept = await self.shell.cache.holds(self._manifest)
            self.shell.show(ModelKeeping("kept" if kept else "absent"))
