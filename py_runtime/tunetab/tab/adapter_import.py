"""An adapter that was trained elsewhere becomes a run with no data and one checkpoint."""

from pathlib import PurePosixPath

import numpy as np

from tunetab.export.adapter_upload import read_uploaded_adapter
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.manifest import Manifest
from tunetab.formats.names import loads_nested
from tunetab.formats.peft import CONFIG_FILE, WEIGHTS_FILE, LoraWeights
from tunetab.models.config import read_config
from tunetab.tab.commands import Command
from tunetab.tab.events import Event
from tunetab.tab.new_run.messages import Upload
from tunetab.tab.new_run.sources import split_uploads
from tunetab.tab.run_store import StoredRun
from tunetab.tab.shell import Shell
from tunetab.tab.view import View
from tunetab.training.inputs import RunInputs
from tunetab.training.job import Job, Process
from tunetab.training.sections import ModelSettings


class ImportAdapter(Command):
    """The files' bytes travel beside the JSON, end to end."""

    model: str
    files: list[Upload]


class AdapterImport(Event):
    models: list[str]
    suggested: str
    imported: str | None  # the run that the last import made


class AdapterImportView(View):
    name = "import"
    commands = ImportAdapter

    _imported: str | None = None

    async def update(self) -> None:
        catalog, runs = self.shell.catalog, self.shell.runs
        imported = self._imported if self._imported and runs.get(self._imported) else None
        self.shell.show(AdapterImport(catalog.names, catalog.selected, imported))

    async def handle(self, command: ImportAdapter, attachment: bytes) -> None:
        files = split_uploads(command.files, attachment)
        self._imported = None
        await self.area.start(lambda: self._import(command.model, files), then=self.shell.changed)

    async def _import(self, model: str, files: dict[str, bytes]) -> None:
        catalog = self.shell.catalog
        self.area.begin("Reading the adapter")
        # One that does not fit is refused before the model's long download.
        variant = (await catalog.variants(model)).choose(None)
        weights = read_uploaded_adapter(files, read_config(variant.config))
        manifest = await catalog.manifest(model, self.area, variant.settings)
        self.area.begin("Saving the adapter", cancellable=False)
        own = not files.keys() & {CONFIG_FILE, WEIGHTS_FILE}
        name = PurePosixPath(next(iter(files))).stem if own else "Imported adapter"
        self._imported = (await adopt_adapter(self.shell, weights, manifest, name=name)).id


async def adopt_adapter(
    shell: Shell,
    weights: LoraWeights,
    manifest: Manifest,
    *,
    name: str,
    system_prompt: str = "",
    thinking: bool = False,
    run_id: str | None = None,
) -> StoredRun:
    zeros = {path: (np.zeros_like(a), np.zeros_like(b)) for path, (a, b) in weights.pairs.items()}
    checkpoint = Checkpoint(
        base_model=manifest.name,
        base_fingerprint=manifest.fingerprint,
        base_nested=loads_nested(manifest.config),
        step=0,
        adapter=weights,
        first_moments=zeros,
        second_moments=zeros,
    )
    job = Job.of(Process(model=ModelSettings(name_or_path=manifest.name)))
    return await shell.runs.adopt(
        RunInputs(job=job, data={}),
        manifest,
        {0: checkpoint.to_bytes()},
        name=name,
        run_id=run_id,
        system_prompt=system_prompt,
        thinking=thinking,
    )
