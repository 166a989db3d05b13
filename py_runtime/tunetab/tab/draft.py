"""The run that is being set up: its model, its data and its settings."""

from dataclasses import dataclass
from typing import assert_never

from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.examples import BUNDLED
from tunetab.formats.manifest import Manifest
from tunetab.tab import commands, events
from tunetab.tab.commands import SetupCommand
from tunetab.tab.memory_plan import Demand, MemoryPlans
from tunetab.tab.report import describe_dataset
from tunetab.tab.run_store import NewRun
from tunetab.tab.settings import FULL, SHORT, in_form_words, read_form, run_size
from tunetab.tab.shell import Shell
from tunetab.tab.variants import QUANTIZE
from tunetab.tab.view import View
from tunetab.text.chat import ChatFormat
from tunetab.text.dataset import Dataset, read_dataset
from tunetab.training.job import Process, with_settings


@dataclass(frozen=True)
class _File:
    name: str
    data: bytes
    description: str | None = None
    try_prompts: tuple[str, ...] = ()


class NewRunView(View):
    name = "new"
    commands = SetupCommand

    def __init__(self, shell: Shell) -> None:
        super().__init__(shell)
        self._emit = shell.emit
        self._catalog = shell.catalog
        self._engine = shell.engine
        self._memory = MemoryPlans(shell.catalog, shell.engine)
        self._model_area = shell.area("model")
        self._lookup_area = shell.area("lookup")
        self._data_area = shell.area("data")
        self._choices: list[events.ModelChoice] = []
        self._shown_models: events.Models | None = None
        self._prepared: tuple[Manifest, ChatFormat] | None = None  # of the selected model
        self._file: _File | None = None
        self._dataset: Dataset | None = None
        # Of the samples, ascending. They stand in for a model whose tokenizer is not here yet.
        self._lengths: list[int] = []
        self._form = FULL

    async def open(self) -> None:
        """Starts from the model and format of the last run."""
        shell, catalog = self.shell, self._catalog
        last = shell.runs.all[0].record if shell.runs.all else None
        self._catalog.selected = catalog.suggestion(real_gpu=self._engine.has_real_gpu)
        if last and last.model_name in catalog.names:
            self._catalog.selected, catalog.wanted_format = last.model_name, last.weight_format
        self._choices = await catalog.choices()
        await self._use_preset(short=self._software)
        self._show_data()
        shell.in_background(catalog.look_up_unknown(shell.changed), self._model_area)
        plans = self._memory.serve(busy=self._gpu_busy, changed=shell.changed)
        shell.in_background(plans, self._model_area)

    def _gpu_busy(self) -> bool:
        return self.shell.gpu.holder is not None or self.shell.area("chat").busy

    async def update(self) -> None:
        self._show_plan()
        await self.refresh_models()

    async def refresh_models(self) -> None:
        self._choices = await self._catalog.choices()
        self._show_models()

    async def handle(self, command: SetupCommand, attachment: bytes) -> None:
        match command:
            case commands.SelectModel(name):
                await self._select(name, self._catalog.wanted_format)
            case commands.SelectFormat(weight_format):
                await self._select(self._catalog.selected, weight_format)
            case commands.AddModel(name):
                await self._lookup_area.start(lambda: self._look_up(name.strip()))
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
            case commands.Train():
                if new := self.new_run():
                    await self.shell.runs.train(new)
                    self.shell.go("run")
            case _:
                assert_never(command)

    def new_run(self) -> NewRun | None:
        """None while something stands in the way, which the page already shows."""
        if self._obstacle() or not (self._prepared and self._file and self._dataset):
            return None
        manifest, _ = self._prepared
        variant = self._catalog.variant(self._catalog.selected)
        names = {
            "model.name_or_path": manifest.name,
            "model.quantize": QUANTIZE[variant.format] if variant else None,
            "datasets[0].folder_path": self._file.name,
        }
        return NewRun(
            manifest=manifest,
            weight_format=self._catalog.wanted_format,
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

    async def _select(self, name: str, weight_format: events.WeightFormat | None) -> None:
        await self._model_area.cancel()
        self._model_area.clear()
        self._lookup_area.clear()
        self._catalog.selected, self._catalog.wanted_format, self._prepared = (
            name,
            weight_format,
            None,
        )
        await self.refresh_models()
        # Looking through the catalogue must not start a download.
        if any(model.imported for model in self._choices if model.name == name):
            await self._check_data()
        else:
            self._read_file()

    async def _look_up(self, name: str) -> None:
        if not name:
            raise TunetabError("Type a model's id on Hugging Face, as owner/name.")
        self._lookup_area.begin("Looking up the model")
        await self._catalog.variants(name)
        self.shell.send(commands.SelectModel(name))

    async def _choose(self, file: _File) -> None:
        self._file, self._dataset, self._lengths = file, None, []
        self._show_data()
        await self._check_data()

    async def _use_preset(self, *, short: bool) -> None:
        form = self._with_gpu_settings(SHORT if short else FULL)
        self._emit(events.Preset(form))
        await self._change_settings(form)

    def _with_gpu_settings(self, preset: events.FormSettings) -> events.FormSettings:
        return replace(preset, memory_limit=self._form.memory_limit, dtype=self._form.dtype)

    async def _change_settings(self, form: events.FormSettings) -> None:
        before, self._form = self._form, form
        if form.max_length != before.max_length:
            self._lengths = []
            self._read_file()
        self._show_plan()
        self._show_models()

    async def _check_data(self) -> None:
        self._read_file()
        # A task that is already fetching the model ends by reading whichever file is then chosen.
        if self._file and not self._prepared and not self._model_area.busy:
            await self._prepare_model(download=False)

    async def _prepare_model(self, *, download: bool) -> None:
        area = self._model_area

        async def prepare() -> None:
            manifest = await self._catalog.manifest(self._catalog.selected, area)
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
                self._lengths = sorted(len(each.input_ids) - 1 for each in self._dataset.examples)
            self._data_area.idle()
        self._show_data()
        self._show_plan()
        self._show_models()

    def _obstacle(self) -> str | None:
        reasons = [
            (self.shell.gpu.obstacle, self.shell.gpu.obstacle),
            (self._read_form()[1], "Correct the settings first."),
            (not self._file, "Choose your data first."),
            (not self._prepared and self._model_area.busy, "Waiting for the model."),
            (not self._prepared, "Download the model first."),
            (not self._dataset, "The data cannot be used yet. See the message above."),
        ]
        return next((reason for applies, reason in reasons if applies), None)

    def _show_models(self) -> None:
        cached = any(
            model.cached for model in self._choices if model.name == self._catalog.selected
        )
        stalled = self._file is not None and self._prepared is None
        can_download = not self._model_area.busy and (stalled or not cached)
        process, problems = self._read_form()
        demand = None if problems else Demand.of(process, self._lengths)
        self._memory.ask(demand, first=self._catalog.selected)
        models = events.Models(
            models=[replace(x, memory=self._memory.get(x.name)) for x in self._choices],
            selected=self._catalog.selected,
            formats=self._catalog.formats(self._catalog.selected),
            planned_length=None if self._lengths else process.train.max_length,
            can_download=can_download,
        )
        if models != self._shown_models:
            self._shown_models = models
            self._emit(models)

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
                short=self._form == self._with_gpu_settings(SHORT),
            )
        )
