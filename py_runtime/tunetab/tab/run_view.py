"""The Run view: one run, live or as it was left."""

from collections.abc import Hashable, Mapping
from typing import assert_never

from msgspec.structs import asdict

from tunetab.tab.curves import curves_of
from tunetab.tab.events import File
from tunetab.tab.form import list_settings
from tunetab.tab.run_messages import (
    Curves,
    DownloadRunJob,
    PauseRun,
    ResumeRun,
    Run,
    RunDetail,
    RunSettings,
    Samples,
    StopRun,
)
from tunetab.tab.run_store import StoredRun
from tunetab.tab.view import View
from tunetab.training.job import Process, write_job

RunCommand = PauseRun | StopRun | ResumeRun | DownloadRunJob


class RunView(View):
    name = "run"
    commands = RunCommand

    _asked: str | None = None  # by the URL
    _process: tuple[Hashable, Process] | None = None  # of the run that is shown
    _drawn: Hashable = None  # what its curves and samples were last sent for

    async def open(self) -> None:
        with self.area.reporting():
            await self.shell.runs.queue.resume_if_interrupted()

    async def enter(self, params: Mapping[str, str]) -> None:
        self._asked = params.get("run")

    async def handle(self, command: RunCommand, attachment: bytes) -> None:
        runs = self.shell.runs
        self.area.clear()
        match command:
            case PauseRun():
                await runs.queue.pause()
            case StopRun(run_id):
                await runs.queue.stop(run_id)
            case ResumeRun(run_id, allow_code):
                stored = await runs.fetch(run_id)
                if self._can_resume(stored):
                    if allow_code:
                        await stored.change(code_allowed=True)
                    await runs.queue.add(stored)
            case DownloadRunJob(run_id):
                job = await (await runs.fetch(run_id)).job()
                self.shell.emit(File("job.yaml"), write_job(job))
            case _:
                assert_never(command)

    async def update(self) -> None:
        await self.shell.runs.queue.follow_gpu()
        stored = self._shown()
        if stored is None:
            self.shell.show(Run(None, missing=self._asked is not None))
            return
        key = stored.id, bool(stored.record.settled)
        if self._process is None or self._process[0] != key:
            self._process = key, await stored.settled_process()
            self.shell.emit(RunSettings(list_settings(self._process[1])))
        self.shell.show(Run(self._detail(stored, self._process[1])))
        await self._show_progress(stored, self._process[1])

    def _shown(self) -> StoredRun | None:
        """Unless the URL names one: the run that trains, or else the one that changed last."""
        runs = self.shell.runs
        if self._asked is not None:
            return runs.get(self._asked)
        return max(
            runs.all,
            key=lambda run: (not runs.describe(run).can_delete, run.record.updated),
            default=None,
        )

    def _can_resume(self, stored: StoredRun) -> bool:
        left_off = self.shell.runs.phase(stored) in ("interrupted", "paused", "stopped", "failed")
        return left_off and self.shell.engine.adapter is not None

    def _detail(self, stored: StoredRun, process: Process) -> RunDetail:
        runs, record = self.shell.runs, stored.record
        entry, queued = runs.describe(stored), runs.queue.entry(stored.id)
        stretch = runs.queue.stretch if runs.queue.current == stored.id else None
        failure = record.error or (queued.error if queued else None)
        return RunDetail(
            **asdict(entry),
            tokens_per_second=record.tokens_per_second,
            seconds=record.seconds,
            gpu_bytes=record.gpu_bytes,
            error=failure if entry.phase == "failed" else None,
            warnings=stretch.warnings if stretch else record.warnings,
            waiting_for=self._waiting_for() if entry.phase == "queued" else None,
            can_resume=self._can_resume(stored),
            code_to_allow=None if record.code_allowed else process.objective.code,
        )

    def _waiting_for(self) -> str:
        if self.shell.runs.queue.working:
            return "It starts when the runs before it have ended."
        return self.shell.gpu.obstacle or "The queue is waiting for you to start it."

    async def _show_progress(self, stored: StoredRun, process: Process) -> None:
        """While it trains here, the page adds each step to its curves by itself."""
        live = stored.standing().state if stored.standing else None
        key = stored.id, bool(live), len(live.samples) if live else stored.record.updated
        if key != self._drawn:
            self._drawn = key
            state, sample = await stored.state(), process.sample
            self.shell.emit(Curves(stored.id, curves_of(state)))
            expected = bool(sample.prompts or sample.held_out_prompts)
            self.shell.emit(Samples(stored.id, state.samples if state else [], expected))
