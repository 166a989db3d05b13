"""Backs a run up as one file, and restores one that was made here or by `tunetab backup`."""

import io
from functools import partial

from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.export.backup import SUFFIX, About, Backup, read_backup, write_backup
from tunetab.export.request import last_part
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.manifest import Manifest
from tunetab.tab.areas import Area
from tunetab.tab.commands import Command
from tunetab.tab.saving import file_stem, save_file
from tunetab.tab.view import View
from tunetab.training.inputs import RunInputs


class BackUpRun(Command):
    run_id: str


class RestoreRun(Command):
    """The file's bytes travel beside the JSON."""

    name: str


class BackupView(View):
    name = "backup"
    commands = BackUpRun | RestoreRun

    async def handle(self, command: BackUpRun | RestoreRun, attachment: bytes) -> None:
        # Export and Device both send these, and the wait belongs where the user is looking.
        area = self.shell.area("device-backup") if self.shell.route.view == "device" else self.area
        if isinstance(command, BackUpRun):
            await area.start(partial(self._back_up, area, command.run_id))
        else:
            await area.start(partial(self._restore, area, command.name, attachment))

    async def _back_up(self, area: Area, run_id: str) -> None:
        on_progress = area.begin("Backing the run up")
        stored = await self.shell.runs.fetch(run_id)
        record, inputs = stored.record, await stored.inputs()
        about = About(
            name=record.name, system_prompt=record.system_prompt, try_prompts=record.try_prompts
        )
        name = file_stem(record.name) + SUFFIX
        await save_file(
            self.shell.host,
            name,
            lambda file: write_backup(file, about, inputs, stored, on_progress),
            size=stored.size,
        )
        area.notify("info", f"{name} holds the run with its data, so keep it as private.")

    async def _restore(self, area: Area, name: str, data: bytes) -> None:
        area.begin("Reading the backup")
        backup = read_backup(io.BytesIO(data), name=name)
        manifest, about, inputs = await self._find_model(area, backup), backup.about, backup.inputs
        area.begin("Restoring the run", cancellable=False)
        model = replace(inputs.process.model, name_or_path=manifest.name)
        job = inputs.job.with_process(replace(inputs.process, model=model))
        variant, objective = (
            self.shell.catalog.variant(manifest.name, model),
            job.process.objective.type,
        )
        stored = await self.shell.runs.adopt(
            RunInputs(job=job, data=inputs.data, initial=inputs.initial),
            manifest,
            backup.checkpoints,
            name=about.name.strip() or "Restored run",
            system_prompt=about.system_prompt,
            try_prompts=about.try_prompts,
            weight_format=variant.format if variant else None,
            objective="" if objective == "auto" else objective,
            ending="paused",
        )
        restored = f"Restored as {stored.record.name}, at step {stored.record.step:,}."
        area.notify(
            "warning" if backup.warnings else "info", " ".join([restored, *backup.warnings])
        )

    async def _find_model(self, area: Area, backup: Backup) -> Manifest:
        """A folder on another machine is looked for here under its last name."""
        catalog, settings = self.shell.catalog, backup.inputs.process.model
        wanted = settings.name_or_path
        alike = (name for name in catalog.names if last_part(name) == last_part(wanted))
        name = wanted if wanted in catalog.names else next(alike, wanted)
        try:
            manifest = await catalog.manifest(name, area, settings)
        except TunetabError as error:
            raise TunetabError(f"The run needs the model {wanted}. {error}") from error
        if backup.checkpoints:
            newest = Checkpoint.from_bytes(backup.checkpoints[max(backup.checkpoints)])
            if newest.base_fingerprint != manifest.fingerprint:
                raise TunetabError(
                    f"The run was trained on other weights than {name} has here. Start Tunetab "
                    "with --model and the model that it used. tunetab restore unpacks its adapter "
                    "with no model."
                )
        return manifest
