"""The New run view: takes the user's choices, and starts the run."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import assert_never

import msgspec
from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.examples import BUNDLED
from tunetab.export.backup import SUFFIX as BACKUP_SUFFIX
from tunetab.formats.versions import json_version
from tunetab.tab.commands import ChooseFile
from tunetab.tab.events import GoTo
from tunetab.tab.form import command_line_settings, fields
from tunetab.tab.new_run import messages
from tunetab.tab.new_run.check import DataCheck
from tunetab.tab.new_run.draft import Draft, Start
from tunetab.tab.new_run.kept import FORMAT_VERSION, KeptDraft
from tunetab.tab.new_run.models import ModelPicker
from tunetab.tab.new_run.report import describe_data
from tunetab.tab.new_run.review import Review
from tunetab.tab.new_run.sources import DataFile, Source, sort_uploads, split_uploads
from tunetab.tab.run_store import StoredRun
from tunetab.tab.shell import Shell
from tunetab.tab.view import View
from tunetab.text.files import SUFFIXES
from tunetab.text.limits import MOST_BYTES, check_size
from tunetab.training.inputs import RunInputs
from tunetab.training.job import Job, read_job, write_job
from tunetab.training.objectives.starters import STARTERS

_JOB_SUFFIXES = (".yaml", ".yml")
_WEIGHTS = "holds weights. Import an adapter under Export, or offer a model with tunetab --model."
_NOT_DATA = {
    BACKUP_SUFFIX: "is a run's backup. Restore it under Device.",
    ".gguf": _WEIGHTS,
    ".safetensors": _WEIGHTS,
}


class NewRunView(View):
    name = "new"
    commands = messages.NewRunCommand

    def __init__(self, shell: Shell) -> None:
        super().__init__(shell)
        self._draft = Draft(software=bool(shell.engine.adapter and shell.engine.adapter.software))
        self._model = ModelPicker(shell, self._draft)
        self._check = DataCheck(self._draft, shell.area("data"), shell.changed)
        self._review = Review(shell, self._draft, self._check, self._model)
        self._shown_data: messages.ShowData | None = None
        self._launching = False  # Train has been pressed, and waits for the model or the data
        self._kept = frozenset[object]()  # of the draft's `only_here`, what the last run has
        self._launched: str | None = None  # the draft's text as the last run left it
        self._newer_draft: str | None = None  # a later Tunetab's, which stays in place of ours

    async def open(self) -> None:
        shell = self.shell
        self._model.open()
        examples = [
            messages.ExampleChoice(id=key, title=example.title, description=example.description)
            for key, example in BUNDLED.items()
        ]
        shell.emit(
            messages.Form(
                fields=list(fields().values()),
                examples=examples,
                suffixes=SUFFIXES,
                most_bytes=MOST_BYTES,
                starters=STARTERS,
            )
        )
        plans = self._model.memory.serve(
            busy=lambda: not self.visible or shell.gpu.holder is not None or self._check.busy,
            changed=shell.changed,
        )
        shell.in_background(plans, self._model.area)

    async def enter(self, params: Mapping[str, str]) -> None:
        """`clone` names a run to copy, and `from` one whose adapter to go on from."""
        if params.keys() & {"clone", "from"}:
            # Or a reload, or the back button, would undo whatever has been changed since.
            self.shell.emit(GoTo("new", {}, replace=True))
            self.area.clear()
            self._launching = False
            stored = await self.shell.runs.fetch(params.get("clone") or params["from"])
            if "clone" in params:
                await self._clone(stored)
            else:
                await self._start_from(stored, params.get("step", ""))

    async def handle(self, command: messages.NewRunCommand, attachment: bytes) -> None:
        self.area.clear()
        self.shell.area("upload").clear()
        # A run starts only with the choices that Train was pressed for.
        self._launching &= isinstance(command, messages.ShowData | messages.ShowJob)
        if isinstance(command, messages.ModelCommand):
            await self._model.handle(command)
        elif isinstance(command, messages.DataCommand):
            with self.shell.area("upload").reporting():
                await self._change_data(command, attachment)
        elif isinstance(command, messages.SettingCommand):
            self._change_settings(command)
        else:
            await self._handle_job(command, attachment)

    async def _change_data(self, command: messages.DataCommand, attachment: bytes) -> None:
        sources = self._draft.sources
        match command:
            case ChooseFile(name):
                sources.replace([Source(DataFile(name, attachment))])
            case messages.ChooseFiles():
                await self._take_files(command, attachment)
            case messages.ChooseExample(key):
                example = BUNDLED[key]
                sources.datasets = [
                    Source(DataFile(example.file_name, example.read(), example=example))
                ]
            case messages.RemoveData(slot):
                if slot in dict(sources):
                    sources.remove(slot)
            case messages.MapColumns(dataset, columns):
                self._draft.map_columns(dataset, columns)
                self._shown_data = messages.ShowData(messages.Slot(dataset))
                return
            case _:
                assert_never(command)
        self._shown_data = None
        if sources.datasets and not isinstance(command, messages.RemoveData):
            self._model.need()

    async def _take_files(self, command: messages.ChooseFiles, attachment: bytes) -> None:
        for path in [x.path for x in command.files if "/" not in x.path]:
            if advice := _NOT_DATA.get(PurePosixPath(path).suffix.lower()):
                raise TunetabError(f"{path} {advice}")
        chosen_name = command.files[0].path if len(command.files) == 1 else "The chosen data"
        check_size(sum(upload.size for upload in command.files), name=chosen_name)
        files = split_uploads(command.files, attachment)
        for name in [x for x in files if "/" not in x and x.lower().endswith(_JOB_SUFFIXES)]:
            await self._import(read_job(files.pop(name), name=name))
        if not files:
            return
        sources, chosen = self._draft.sources, sort_uploads(files)
        if isinstance(command.into, messages.Slot):
            sources.put(command.into, chosen[0].training)
        elif command.into == "beside":
            sources.add(chosen)
        else:
            sources.replace(chosen)

    def _change_settings(self, command: messages.SettingCommand) -> None:
        draft = self._draft
        match command:
            case messages.ChangeSetting(key, text):
                draft.set(key, text)
            case messages.NameRun(name):
                draft.name = name.strip()
            case messages.ChooseObjective(objective):
                draft.choose_objective(objective)
            case messages.AllowCode(code):
                draft.allow_code(code)
            case messages.UsePreset(short):
                draft.use_preset(short=short)
            case messages.ResetSettings():
                draft.reset()
                self.shell.catalog.wanted_format = None
            case _:
                assert_never(command)
        self.shell.area("objective").clear()

    async def _handle_job(self, command: messages.JobCommand, attachment: bytes) -> None:
        match command:
            case messages.ShowData():
                self._shown_data = command
            case messages.CheckCode():
                area = self.shell.area("objective")
                with area.reporting():
                    area.notify("info", await self._review.check_code())
            case messages.StartFrom(None):
                self._draft.start_from(None)
            case messages.StartFrom(run_id):
                await self._start_from(await self.shell.runs.fetch(run_id or ""), "")
            case messages.ShowJob():
                self.shell.area("job").clear()
                self.shell.emit(messages.JobText(write_job(self._job()).decode()))
            case messages.ImportJob(name):
                with self.shell.area("job").reporting():
                    await self._import(read_job(attachment, name=name))
                    self.shell.emit(messages.JobText(None))
            case messages.RestoreDraft(text):
                await self._restore(text)
            case messages.Train():
                self._launching = True
                self._model.need()
                self._check.retry()
            case _:
                assert_never(command)

    async def _import(self, job: Job) -> None:
        self._draft.load(job, {}, code_allowed=False)
        await self._model.take(job.process.model)
        message = "The job's settings are loaded."
        if unused := command_line_settings(job.process):
            message += f" Only the command line uses {', '.join(unused)}."
        self.area.notify("info", message)

    async def _restore(self, text: str) -> None:
        try:
            if json_version(text.encode()) > FORMAT_VERSION:
                self._newer_draft = text
                raise TunetabError(
                    "What you set up before the reload is from another Tunetab, a newer one, and "
                    "is left as it is. Update Tunetab, or start afresh in a new tab."
                )
            kept = msgspec.json.decode(text, type=KeptDraft)
        except ValueError as error:
            raise TunetabError("What you set up before the reload is damaged.") from error
        self._draft.restore(kept)
        self.shell.catalog.wanted_format = kept.weight_format
        await self._model.select(kept.model)
        if self._draft.sources.missing:
            message = "Your choices have been kept. Your data is stored only once you press Train."
            self.area.notify("info", message)
        if any(file.data is not None for _, file in self._draft.sources):
            self._model.need()

    def _draft_text(self) -> str:
        catalog = self.shell.catalog
        model = self._model.awaited or catalog.selected
        kept = self._draft.keep(model=model, weight_format=catalog.wanted_format)
        return msgspec.json.encode(kept).decode()

    async def _clone(self, stored: StoredRun) -> None:
        inputs, record = await stored.inputs(), stored.record
        self._draft.load(inputs.job, inputs.data, code_allowed=record.code_allowed)
        self._draft.name = self.shell.runs.unused_name(record.name)
        self._kept = self._draft.only_here
        self._draft.start = Start(None, inputs.initial) if inputs.initial else None
        await self._model.take(inputs.process.model)
        self._model.need()
        self.area.notify("info", f"These are the data and the settings of {record.name}.")

    async def _start_from(self, stored: StoredRun, step: str) -> None:
        _, found = self.shell.runs.locate({"run": stored.id, "step": step})
        checkpoint = await stored.checkpoint(self.area, found)
        path = f"{stored.record.name}, step {checkpoint.step}"
        self._draft.start_from(Start(stored.id, checkpoint.result), path)
        if stored.record.model_name != self.shell.catalog.selected:
            await self._model.handle(messages.AddModel(stored.record.model_name))
        self.area.notify("info", f"The run starts from the adapter of {path}.")

    def _job(self) -> Job:
        draft = self._draft
        process = replace(draft.read()[0], model=self._model.settings)
        return draft.job(process, name=draft.name or draft.default_name)

    async def update(self) -> None:
        if not (self.visible or self._launching):
            return
        shell, model, review = self.shell, self._model, self._review
        await model.follow()
        await self._check.follow(model.prepared[1] if model.prepared else None)
        await review.follow()
        try:
            if self._launching and (review.obstacle or not review.waiting_for):
                await self._launch()
        finally:
            shell.show(model.describe(review.demand, planned_length=review.planned_length))
            shell.show(describe_data(self._draft, self._check, self._shown_data))
            shell.show(review.settings())
            unsaved = not self._draft.only_here <= self._kept
            shell.show(review.plan(launching=self._launching, unsaved=unsaved))
            text = self._newer_draft or self._draft_text()
            shell.show(messages.KeepDraft(None if text == self._launched else text))

    async def _launch(self) -> None:
        """Unless what Train waited for has failed or was cancelled, which the page shows."""
        shell, draft, data = self.shell, self._draft, self._check.data
        self._launching = False
        if self._review.obstacle or data is None or self._model.prepared is None:
            return
        await self._review.probing.cancel()
        job, files = self._job(), [file for _, file in draft.sources]
        inputs = RunInputs(
            job=job,
            data={file.path: file.data for file in files if file.data is not None},
            initial=draft.start.weights if draft.start else None,
        )
        example = files[0].example
        try:
            stored = await shell.runs.adopt(
                inputs,
                self._model.prepared[0],
                {},
                name=job.config.name or "Run",
                weight_format=shell.catalog.wanted_format,
                objective=draft.objective,
                system_prompt=data.system_prompt or "",
                try_prompts=tuple(example.try_prompts) if example else job.process.sample.prompts,
                total_steps=data.total_steps,
                code_allowed=job.process.objective.code is not None,
            )
        except TunetabError as error:
            raise TunetabError(f"The run could not be stored. {error}") from error
        await shell.runs.queue.add(stored, read=self._check.cache)
        draft.name, self._kept = "", draft.only_here
        self._launched = self._draft_text()
        if self.visible:
            shell.go("run", run=stored.id)
