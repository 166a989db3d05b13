"""The Evaluate view: a checkpoint against its base model, on the rows that the user chooses."""

from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Literal, assert_never

from msgspec import Struct
from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.evaluation.comparison import compare
from tunetab.evaluation.results import Row, Summary, summarize
from tunetab.evaluation.rows import Chosen, OtherFile, Rows, choose_rows, holds_out
from tunetab.evaluation.settings import EvaluationSettings
from tunetab.evaluation.tables import write_jsonl, write_spreadsheet
from tunetab.formats.settings import with_settings
from tunetab.tab.commands import Command
from tunetab.tab.events import Event, File
from tunetab.tab.subjects import (
    Subject,
    adapter_of,
    explain_mismatch,
    locate_checkpoint,
    manifest_of,
    run_of,
)
from tunetab.tab.view import View
from tunetab.text.chat import ChatFormat

Source = Literal["held_out", "file", "training"]

_TITLES = {"n_predict": "Longest answer", "strength": "Adapter strength", "max_rows": "Rows"}


class ChooseEvaluationFile(Command):
    """Its bytes travel beside the JSON."""

    name: str


class Evaluate(Command):
    source: Source
    settings: dict[str, str]  # as typed; an empty one keeps its default


class DownloadEvaluation(Command):
    format: Literal["xlsx", "jsonl"]


class Caption(Struct, frozen=True, kw_only=True):
    """What a result is of."""

    run_name: str
    step: int
    strength: float
    source: Source
    data_name: str
    asked: int  # rows
    available: int
    notes: list[str]


class Evaluation(Event, kw_only=True):
    subject: Subject | None
    mismatch: str | None  # why that is not what the URL names
    sources: list[Source]  # that this run has
    file_name: str | None
    obstacle: str | None
    running: bool
    caption: Caption | None
    summary: Summary | None


class EvaluatedRows(Event):
    """They replace the page's rows from `first` on."""

    first: int
    rows: list[Row]


@dataclass
class _Result:
    run: str
    caption: Caption
    rows: list[Row] = field(default_factory=list)


class EvaluateView(View):
    name = "evaluate"
    commands = ChooseEvaluationFile | Evaluate | DownloadEvaluation

    _params: Mapping[str, str] = {}
    _file: OtherFile | None = None
    _result: _Result | None = None
    _sources: tuple[str | None, list[Source]] = None, []  # with the run that has them

    async def enter(self, params: Mapping[str, str]) -> None:
        self._params = params
        if not self.area.busy:
            self.area.clear()

    @property
    def _subject(self) -> Subject | None:
        return locate_checkpoint(self._params, self.shell)

    async def handle(
        self, command: ChooseEvaluationFile | Evaluate | DownloadEvaluation, attachment: bytes
    ) -> None:
        match command:
            case ChooseEvaluationFile(name):
                self._file = OtherFile(name, attachment)
                self.area.clear()
            case Evaluate(source, typed):
                settings = _read_settings(typed)
                rows = self._file if source == "file" else source
                if rows is None:
                    raise TunetabError("Choose a file of rows to evaluate first.")
                if obstacle := self.shell.gpu.obstacle:
                    raise TunetabError(obstacle)
                if subject := self._subject:
                    await self.area.start(
                        lambda: self._evaluate(subject, rows, settings), then=self.shell.changed
                    )
            case DownloadEvaluation(kind):
                self._download(kind)
            case _:
                assert_never(command)

    def _download(self, kind: str) -> None:
        if (result := self._result) is None:
            return
        if kind == "xlsx":
            data = write_spreadsheet(result.rows, data_name=result.caption.data_name)
        else:
            data = write_jsonl(result.rows)
        self.shell.emit(File(f"evaluation-step-{result.caption.step}.{kind}"), data)

    async def _evaluate(self, subject: Subject, rows: Rows, settings: EvaluationSettings) -> None:
        shell, area = self.shell, self.area
        area.begin("Preparing the evaluation")
        async with shell.gpu.hold("An evaluation is running. Cancel it, or let it finish."):
            record = run_of(subject, shell).record
            manifest = await manifest_of(subject, shell, area)
            chat = await shell.engine.chat_format(manifest, area)
            examples, notes = await self._choose(subject, rows, chat, settings)
            weights = await adapter_of(subject, shell, area)
            model = await shell.engine.model(manifest, area)
            caption = Caption(
                run_name=record.name,
                step=subject.step,
                strength=settings.strength,
                source="file" if isinstance(rows, OtherFile) else rows,
                data_name=rows.name if isinstance(rows, OtherFile) else record.data_name,
                asked=len(examples[: settings.max_rows]),
                available=len(examples),
                notes=notes,
            )
            result = self._result = _Result(record.id, caption)
            shell.emit(EvaluatedRows(0, []))
            shell.changed()
            on_progress = area.begin("Asking both models" if settings.answers else "Measuring loss")
            found = compare(model, chat, weights, examples, settings, on_progress=on_progress)
            async with aclosing(found):
                async for row in found:
                    shell.emit(EvaluatedRows(len(result.rows), [row]))
                    result.rows.append(row)
                    shell.changed()

    async def _choose(
        self, subject: Subject, rows: Rows, chat: ChatFormat, settings: EvaluationSettings
    ) -> Chosen:
        def on_progress(name: str, done: int, total: int) -> None:
            self.area.show(f"Reading {name}", done, total)

        stored = run_of(subject, self.shell)
        run = await stored.inputs()
        if not run.process.datasets:  # an imported adapter
            settings = replace(settings, system_prompt=stored.record.system_prompt)
        return await choose_rows(rows, chat, settings, run=run, on_progress=on_progress)

    async def update(self) -> None:
        if self._result and self.shell.runs.get(self._result.run) is None:
            # The result holds rows of the run's data, which was deleted with it.
            await self.area.cancel()
            self._result = None
            self.shell.emit(EvaluatedRows(0, []))
        if not self.visible:
            return
        subject, result = self._subject, self._result
        if subject and self._sources[0] != subject.run:
            process = await run_of(subject, self.shell).process()
            has: dict[Source, object] = {
                "held_out": holds_out(process),
                "file": True,
                "training": process.datasets,
            }
            self._sources = subject.run, [source for source in has if has[source]]
        self.shell.show(
            Evaluation(
                subject=subject,
                mismatch=explain_mismatch(self._params, self.shell),
                sources=self._sources[1],
                file_name=self._file.name if self._file else None,
                obstacle=None if self.area.busy else self.shell.gpu.obstacle,
                running=self.area.busy,
                caption=result.caption if result else None,
                summary=summarize(result.rows) if result and result.rows else None,
            )
        )


def _read_settings(typed: Mapping[str, str]) -> EvaluationSettings:
    try:
        return with_settings(EvaluationSettings(), {key: x for key, x in typed.items() if x})
    except TunetabError as error:
        key, _, rest = str(error).partition(" ")
        raise TunetabError(f"{_TITLES.get(key, key)} {rest}") from error
