"""The run that is being set up: its model, its data and its settings."""

from dataclasses import dataclass
from typing import assert_never

from tunetab.errors import TunetabError
from tunetab.examples import BUNDLED
from tunetab.formats.manifest import Manifest
from tunetab.tab import commands, events
from tunetab.tab.areas import Area
from tunetab.tab.catalog import Catalog
from tunetab.tab.engine import Engine
from tunetab.tab.report import describe_dataset
from tunetab.tab.run_store import NewRun
from tunetab.tab.settings import FULL, SHORT, in_form_words, read_form, run_size
from tunetab.text.chat import ChatFormat
from tunetab.text.dataset import Dataset, read_dataset
from tunetab.training.job import Process, with_settings


@dataclass(frozen=True)
class _File:
    name: str
    data: bytes
    description: str | None = None
    try_prompts: tuple[str, ...] = ()


class Draft:
    def __init__(
        self, emit: events.Emit, catalog: Catalog, engine: Engine, *, model: Area, data: Area
    ) -> None:
        self._emit = emit
        self._catalog = catalog
        self._engine = engine
        self._model_area = model
        self._data_area = data
        self._choices: list[events.ModelChoice] = []
        self._prepared: tuple[Manifest, ChatFormat] | None = None  # of the selected model
        self._file: _File | None = None
        self._dataset: Dataset | None = None
        self._form = FULL
        self._busy_reason: str | None = None
        self.model_name = ""

    async def open(self, *, last_model: str | None) -> None:
        await self.refresh_models()
        names = [choice.name for choice in self._choices]
        self.model_name = last_model if last_model in names else names[0]
        await self._use_preset(short=self._software)
        self._show_models()
        self._show_data()

    async def refresh_models(self) -> None:
        choices = await self._catalog.choices()
        if choices != self._choices:
            self._choices = choices
            self._show_models()

    async def handle(self, command: commands.SetupCommand, attachment: bytes) -> None:
        match command:
            case commands.SelectModel(name):
                await self._model_area.cancel()
                self._model_area.clear()
                self.model_name, self._prepared = name, None
                self._show_models()
                await self._check_data()
            case commands.DownloadModel():
                await self._prepare_model(download=True)
            case commands.ChooseFile(name):
                await self._choose(_File(name, attachment))
            case commands.ChooseExample(key):
                example = BUNDLED[key]
                prompts = tuple(example.try_prompts)
                await self._choose(
                    _File(example.title, example.read(), example.description, prompts)
                )
            case commands.ChangeSettings(form):
                await self._change_settings(form)
            case commands.UsePreset(short):
                await self._use_preset(short=short)
            case _:
                assert_never(command)

    def set_busy(self, reason: str | None) -> None:
        """Turns Train off while a run is training."""
        self._busy_reason = reason
        self._show_plan()

    def new_run(self) -> NewRun | None:
        """None while something stands in the way, which the page already shows."""
        if self._obstacle() or not (self._prepared and self._file and self._dataset):
            return None
        manifest, _ = self._prepared
        names = {"model.name_or_path": manifest.name, "datasets[0].folder_path": self._file.name}
        return NewRun(
            manifest=manifest,
            process=with_settings(self._read_form()[0], names),
            data_name=self._file.name,
            data=self._file.data,
            dataset=self._dataset,
            try_prompts=self._file.try_prompts,
        )

    @property
    def _software(self) -> bool:
        return self._engine.adapter is not None and self._engine.adapter.software

    def _read_form(self) -> tuple[Process, dict[str, str]]:
        return read_form(self._form, software=self._software)

    async def _choose(self, file: _File) -> None:
        self._file, self._dataset = file, None
        self._show_data()
        await self._check_data()

    async def _use_preset(self, *, short: bool) -> None:
        form = SHORT if short else FULL
        self._emit(events.Preset(form))
        await self._change_settings(form)

    async def _change_settings(self, form: events.FormSettings) -> None:
        before, self._form = self._form, form
        if form.max_length != before.max_length:
            await self._check_data()
        self._show_plan()

    async def _check_data(self) -> None:
        self._read_file()
        # A task that is already fetching the model ends by reading whichever file is then chosen.
        if self._file and not self._prepared and not self._model_area.busy:
            await self._prepare_model(download=False)

    async def _prepare_model(self, *, download: bool) -> None:
        area = self._model_area

        async def prepare() -> None:
            manifest = await self._catalog.manifest(self.model_name, area)
            await self.refresh_models()
            self._prepared = manifest, await self._engine.chat_format(manifest, area)
            self._read_file()
            if download:
                await self._engine.download(manifest, area)
                await self.refresh_models()

        def show() -> None:
            self._show_models()
            self._show_plan()

        await area.start(prepare, then=show)
        show()

    def _read_file(self) -> None:
        self._dataset = None
        self._data_area.clear()
        process, problems = self._read_form()
        if self._file and self._prepared and "max_length" not in problems:
            with self._data_area.reporting():
                try:
                    self._dataset = read_dataset(
                        self._file.data,
                        self._prepared[1],
                        max_length=process.train.max_length,
                        name=self._file.name,
                        on_progress=self._data_area.begin("Checking the rows", cancellable=False),
                    )
                except TunetabError as error:
                    raise TunetabError(in_form_words(str(error))) from error
            self._data_area.idle()
        self._show_data()
        self._show_plan()

    def _obstacle(self) -> str | None:
        reasons = [
            (self._engine.adapter is None, "Training needs WebGPU. See the top of the page."),
            (self._busy_reason, self._busy_reason),
            (self._read_form()[1], "Correct the settings first."),
            (not self._file, "Choose your data first."),
            (not self._prepared and self._model_area.busy, "Waiting for the model."),
            (not self._prepared, "Download the model first."),
            (not self._dataset, "The data cannot be used yet. See the message above."),
        ]
        return next((reason for applies, reason in reasons if applies), None)

    def _show_models(self) -> None:
        cached = any(model.cached for model in self._choices if model.name == self.model_name)
        stalled = self._file is not None and self._prepared is None
        can_download = not self._model_area.busy and (stalled or not cached)
        self._emit(
            events.Models(models=self._choices, selected=self.model_name, can_download=can_download)
        )

    def _show_data(self) -> None:
        file = report = None
        if chosen := self._file:
            size = len(chosen.data)
            file = events.DataFile(name=chosen.name, size=size, description=chosen.description)
        if self._dataset and self._prepared:
            report = describe_dataset(self._dataset, self._prepared[1].tokenizer)
        examples = [
            events.ExampleChoice(id=key, title=example.title, description=example.description)
            for key, example in BUNDLED.items()
            if not (chosen and chosen.description == example.description)
        ]
        self._emit(events.Data(file=file, report=report, examples=examples))

    def _show_plan(self) -> None:
        process, problems = self._read_form()
        obstacle, size = self._obstacle(), None
        if self._dataset and self._prepared:
            size = run_size(process, self._dataset, self._prepared[0], software=self._software)
        self._emit(
            events.Plan(
                problems=problems,
                plan=size,
                obstacle=obstacle,
                can_train=obstacle is None,
                software=self._software,
                short=self._form == SHORT,
            )
        )
