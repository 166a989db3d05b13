"""The choice of base model and of its weight format."""

from collections.abc import Hashable
from typing import assert_never

from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.formats.manifest import Manifest
from tunetab.formats.quantization.settings import Quantization
from tunetab.models.config import read_config
from tunetab.tab.events import ModelChoice, WeightFormat
from tunetab.tab.new_run.draft import Draft
from tunetab.tab.new_run.memory_plan import Demand, MemoryPlans
from tunetab.tab.new_run.messages import (
    AddModel,
    DownloadModel,
    ModelCommand,
    Models,
    SelectFormat,
    SelectModel,
)
from tunetab.tab.shell import Shell
from tunetab.tab.variants import QUANTIZE, Variant
from tunetab.text.chat import ChatFormat
from tunetab.training.sections import ModelSettings

_QUANTIZE = "model.quantize"


class ModelPicker:
    def __init__(self, shell: Shell, draft: Draft) -> None:
        self._shell = shell
        self._catalog = shell.catalog
        self._draft = draft
        self._lookup = shell.area("lookup")
        self._choices: dict[str, ModelChoice] = {}
        self._key: Hashable = None
        self._wanted = False  # its tokenizer is needed, even if that takes a download
        self._download = False
        self.area = shell.area("model")
        self.memory = MemoryPlans(shell.engine)
        self.prepared: tuple[Manifest, ChatFormat] | None = None
        self.awaited: str | None = None  # a job's model that the catalogue does not have yet

    def open(self) -> None:
        """Starts from the model and format of the last run."""
        shell, catalog = self._shell, self._catalog
        catalog.selected = catalog.suggestion(real_gpu=shell.engine.has_real_gpu)
        last = shell.runs.all[0].record if shell.runs.all else None
        if last and last.model_name in catalog.names:
            catalog.selected = last.model_name
            catalog.wanted_format = catalog.as_wish(last.model_name, last.weight_format)
        shell.in_background(catalog.look_up_unknown(shell.changed), self.area)

    @property
    def chosen(self) -> ModelChoice:
        return self._choices[self._catalog.selected]

    @property
    def busy(self) -> bool:
        return self.area.busy or self._lookup.busy

    @property
    def variant(self) -> Variant | None:
        return (
            None if self.chosen.problem else self._catalog.variant(self.chosen.name, self._custom)
        )

    @property
    def settings(self) -> ModelSettings:
        """For the job."""
        variant, custom = self.variant, self._custom
        quantization = custom or (variant.settings if variant else Quantization())
        name = self.awaited or self._catalog.selected
        return ModelSettings(name_or_path=name, **quantization.own_fields())

    @property
    def _custom(self) -> Quantization | None:
        """What the fields under All settings make of the chosen format, if any is filled in."""
        typed, wanted = self._draft.read()[0].model, self._catalog.wanted_format
        if typed.is_default:
            return None
        if typed.quantize is None and wanted:
            return replace(typed, quantize=QUANTIZE[wanted])
        return typed

    def need(self) -> None:
        """Unlike choosing data or pressing Train, looking through the catalogue fetches nothing."""
        self._wanted = True

    async def take(self, settings: ModelSettings) -> None:
        """The model of a job that the draft has just loaded."""
        formats: dict[object, WeightFormat] = {value: x for x, value in QUANTIZE.items()}
        weight_format = formats.get(settings.choices()[0])
        self._catalog.wanted_format = self._catalog.as_wish(settings.name_or_path, weight_format)
        if weight_format:
            self._draft.set(_QUANTIZE, "")
        await self.select(settings.name_or_path)

    async def select(self, name: str) -> None:
        """Looks it up first if the catalogue lacks it."""
        self.awaited = name
        await self.handle(SelectModel(name) if name in self._catalog.names else AddModel(name))

    async def handle(self, command: ModelCommand) -> None:
        match command:
            case SelectModel(name):
                await self._lookup.cancel()
                self._lookup.clear()
                self._catalog.selected, self.awaited = name, None
            case SelectFormat(weight_format):
                self._catalog.wanted_format = weight_format
                self._draft.set(_QUANTIZE, "")
            case AddModel(name):
                await self._lookup.start(
                    lambda: self._look_up(name.strip()), then=self._shell.changed
                )
            case DownloadModel():
                self._wanted = self._download = True
            case _:
                assert_never(command)

    async def _look_up(self, name: str) -> None:
        if not name:
            raise TunetabError("Type a model's id on Hugging Face, as owner/name.")
        self._lookup.begin(f"Looking up {name}")
        await self._catalog.variants(name)
        self._catalog.selected, self.awaited = name, None

    async def follow(self) -> None:
        """Fetches the tokenizer of the model that is chosen now, if it is needed."""
        name, custom = self._catalog.selected, self._custom
        self._choices = {
            x.name: replace(x, problem=self._untrainable(x.name) or x.problem)
            for x in await self._catalog.choices(custom)
        }
        if (key := (name, self._catalog.wanted_format, custom)) != self._key:
            await self.area.cancel()
            self.area.clear()
            self._key, self.prepared = key, None
            self._wanted |= self.chosen.imported and bool(self._draft.sources.datasets)
        if self.awaited:
            return
        if self._untrainable(name):
            self._wanted = self._download = False
        if self._download or (self._wanted and not self.prepared and not self.area.busy):
            download = self._download
            await self.area.start(
                lambda: self._prepare(name, custom, download=download), then=self._shell.changed
            )
        self._wanted = self._download = False

    def _untrainable(self, name: str) -> str | None:
        """Why no settings would train it, once it has been looked up."""
        try:
            if variant := self._catalog.variant(name):
                read_config(variant.config).require_trainable()
        except TunetabError as error:
            return str(error)
        return None

    async def _prepare(self, name: str, custom: Quantization | None, *, download: bool) -> None:
        engine = self._shell.engine
        self.area.begin("Looking up the model")
        read_config((await self._catalog.variants(name)).choose(None).config).require_trainable()
        manifest = await self._catalog.manifest(name, self.area, custom)
        self.prepared = manifest, await engine.chat_format(manifest, self.area)
        self._shell.changed()
        if download:
            await engine.download(manifest, self.area)

    def describe(self, demand: Demand | None, *, planned_length: int | None) -> Models:
        usable = [x.name for x in [self.chosen, *self._choices.values()] if not x.problem]
        variants = {name: self._catalog.variant(name, self._custom) for name in usable}
        self.memory.ask(demand, {name: variant for name, variant in variants.items() if variant})
        stalled = bool(self._draft.sources.datasets) and self.prepared is None
        return Models(
            models=[replace(x, memory=self.memory.get(x.name)) for x in self._choices.values()],
            selected=self.chosen.name,
            formats=self._catalog.formats(self.chosen.name),
            planned_length=planned_length,
            can_download=not (self.area.busy or self._untrainable(self.chosen.name))
            and (stalled or not self.chosen.cached),
        )
