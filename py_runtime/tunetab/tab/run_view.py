"""The Run view: one run, and what can be done with it."""

from collections.abc import Mapping
from typing import assert_never

from tunetab.tab.commands import DeleteRun, Resume, RunCommand, Stop
from tunetab.tab.view import View


class RunView(View):
    name = "run"
    commands = RunCommand

    async def open(self) -> None:
        await self.shell.runs.resume_if_interrupted()

    async def enter(self, params: Mapping[str, str]) -> None:
        self.shell.runs.show(params.get("run", ""))

    async def update(self) -> None:
        self.shell.runs.follow_gpu()

    async def handle(self, command: RunCommand, attachment: bytes) -> None:
        runs = self.shell.runs
        match command:
            case Resume():
                await runs.resume()
            case Stop():
                await runs.stop()
            case DeleteRun(run_id):
                await runs.delete(run_id)
            case _:
                assert_never(command)
