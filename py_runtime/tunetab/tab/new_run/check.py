"""Reads the draft's data again whenever something that bears on it has changed."""

import asyncio
import dataclasses
from collections.abc import Callable, Hashable
from functools import partial

from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.tab.areas import Area
from tunetab.tab.form import in_form_words
from tunetab.tab.new_run.draft import Draft
from tunetab.tab.new_run.messages import Slot
from tunetab.tab.new_run.sources import DataFile
from tunetab.text.chat import ChatFormat
from tunetab.text.columns import Columns
from tunetab.text.dataset import Dataset
from tunetab.text.steps import with_pauses
from tunetab.text.survey import Survey, survey_columns
from tunetab.training.inputs import RunInputs
from tunetab.training.job import Job, Process
from tunetab.training.run_data import DataCache, RunData, read_run_data


class DataCheck:
    """`done` is called when a check has ended, however it did."""

    def __init__(self, draft: Draft, area: Area, done: Callable[[], None]) -> None:
        self._draft = draft
        self._area = area
        self._done = done
        self._rows: Hashable = None
        self._key: Hashable = None
        self._surveys: dict[tuple[DataFile, Columns], Survey] = {}
        self._data: RunData | None = None
        self.cache: DataCache = {}
        self.failed = False
        # As last read, and kept during the next reading so that the page does not blink.
        self.datasets: dict[DataFile, Dataset] = {}
        self.chat: ChatFormat | None = None

    @property
    def busy(self) -> bool:
        return self._area.busy

    def is_behind(self, chat: ChatFormat | None) -> bool:
        """Also between two checks: what one finds can change the draft, and so call for another."""
        return self.busy or self._key != self._key_of(self._draft.read()[0], chat)

    @property
    def data(self) -> RunData | None:
        """Of the draft as it is now."""
        process = self._draft.read()[0]
        if self._data is None or self._key != self._key_of(process, self.chat):
            return None
        if self._data.settings != process.train:
            self._data = dataclasses.replace(self._data, settings=process.train)
        return self._data

    def survey(self, slot: Slot, file: DataFile) -> Survey | None:
        columns = self._draft.read()[0].datasets[slot.dataset].columns
        return self._surveys.get((file, columns))

    def retry(self) -> None:
        if not self.busy and self._data is None:
            self._key = None

    def _rows_of(self, process: Process, chat: ChatFormat | None) -> Hashable:
        """All that decides which examples there are."""
        return tuple(self._draft.sources), process.datasets, process.train.max_length, chat

    def _key_of(self, process: Process, chat: ChatFormat | None) -> Hashable:
        return self._rows_of(process, chat), process.train.validation_fraction, process.train.seed

    async def follow(self, chat: ChatFormat | None) -> None:
        """Without a model's chat format it only looks at the columns."""
        if (rows := self._rows_of(self._draft.read()[0], chat)) != self._rows:
            self._rows, self._draft.can_hold_out = rows, True
        process = self._draft.read()[0]
        if (key := self._key_of(process, chat)) == self._key:
            return
        self._key = None  # which tells the check under way that it is only being replaced
        await self._area.cancel()
        if chat is not self.chat:
            self.datasets = {}
        self._key, self._data, self.failed, self.chat = key, None, False, chat
        files = list(self._draft.sources)
        await self._area.start(partial(self._check, process, files), then=self._done)

    async def _check(self, process: Process, files: list[tuple[Slot, DataFile]]) -> None:
        try:
            await self._survey(process, files)
            if not files:
                self._draft.examples, self._draft.pairs, self.cache = 0, False, {}
            elif self.chat and not self._draft.sources.missing:
                await self._read(process, [file for _, file in files], self.chat)
        except asyncio.CancelledError:
            if self._key is not None:
                self.datasets = {}
                self._area.notify("info", "The check was cancelled. Train checks the data again.")
            raise
        except TunetabError as error:
            if self._draft.holds_out_unasked:  # which must never be what stands in the way
                self._draft.can_hold_out = False
                return
            self.failed, self.datasets = True, {}
            raise TunetabError(in_form_words(str(error))) from error

    async def _survey(self, process: Process, files: list[tuple[Slot, DataFile]]) -> None:
        wanted = [(file, process.datasets[slot.dataset].columns) for slot, file in files]
        self._surveys = {key: self._surveys[key] for key in wanted if key in self._surveys}
        for file, columns in wanted:
            if file.data is not None and (file, columns) not in self._surveys:
                show = self._area.begin(f"Opening {file.name}")
                await asyncio.sleep(0)
                survey = survey_columns(file.data, name=file.name, columns=columns)
                self._surveys[file, columns] = await with_pauses(survey, show)

    async def _read(self, process: Process, files: list[DataFile], chat: ChatFormat) -> None:
        # The starting adapter has no bearing on the data.
        network = replace(process.network, pretrained_lora_path=None)
        inputs = RunInputs(
            job=Job.of(replace(process, network=network)),
            data={file.path: file.data for file in files if file.data is not None},
        )
        data = await read_run_data(
            inputs,
            chat,
            cache=self.cache,
            on_progress=lambda name, done, total: self._area.show(f"Checking {name}", done, total),
        )
        self.datasets = dict(zip(files, data.datasets.values(), strict=True))
        draft = self._draft
        draft.examples = sum(
            len(self.datasets[source.training].examples)
            for source, settings in zip(draft.sources.datasets, process.datasets, strict=True)
            if not settings.is_reg
        )
        draft.pairs = any(dataset.report.pairs for dataset in data.datasets.values())
        draft.prompts = any(example.conversation for example in data.training)
        self._data = data
