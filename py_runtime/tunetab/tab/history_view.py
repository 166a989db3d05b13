"""The Runs view: the queue, every run, and some of them compared."""

from collections.abc import Hashable, Mapping
from typing import assert_never

from tunetab.tab.curves import curves_of, thinned
from tunetab.tab.form import differing_settings
from tunetab.tab.run_messages import (
    ComparedRun,
    Comparison,
    DeleteRun,
    MoveRun,
    RenameRun,
    Runs,
    StartQueue,
)
from tunetab.tab.run_store import StoredRun
from tunetab.tab.view import View

HistoryCommand = RenameRun | DeleteRun | MoveRun | StartQueue

_MOST_COMPARED = 6  # as many as the page has colours
_COMPARED_AT_FIRST = 3
_MOST_POINTS = 1000


class HistoryView(View):
    name = "runs"
    commands = HistoryCommand

    _asked: list[str] | None = None  # by the URL
    _drawn: Hashable = None

    async def enter(self, params: Mapping[str, str]) -> None:
        self._asked = params["compare"].split(",") if "compare" in params else None
        self._drawn = None

    async def handle(self, command: HistoryCommand, attachment: bytes) -> None:
        runs = self.shell.runs
        # Other views send these too, and a refusal belongs where the user is looking.
        area = self.shell.area(self.shell.route.view)
        area.clear()
        with area.reporting():
            match command:
                case RenameRun(run_id, name):
                    await runs.rename(run_id, name)
                case DeleteRun(run_id):
                    await runs.delete(run_id)
                case MoveRun(run_id, by):
                    await runs.queue.move(run_id, by)
                case StartQueue():
                    await runs.queue.start()
                    self.shell.changed()
                case _:
                    assert_never(command)

    async def update(self) -> None:
        runs = self.shell.runs
        self.shell.show(
            Runs(
                runs=[runs.describe(stored) for stored in runs.all],
                queue=[run_id for run_id in runs.queue.pending if runs.get(run_id)],
                can_start_queue=runs.queue.can_start,
            )
        )
        if self.visible:
            await self._compare(self._compared())

    def _compared(self) -> list[StoredRun]:
        runs = self.shell.runs
        if self._asked is None:
            begun = [stored for stored in runs.all if stored.record.step or stored.standing]
            return begun[:_COMPARED_AT_FIRST]
        return list(filter(None, map(runs.get, dict.fromkeys(self._asked))))[:_MOST_COMPARED]

    async def _compare(self, compared: list[StoredRun]) -> None:
        key = tuple((x.id, x.record.name, x.record.step, bool(x.standing)) for x in compared)
        if key == self._drawn:
            return
        self._drawn = key
        differences = differing_settings([await stored.settled_process() for stored in compared])
        shown = []
        for stored in compared:
            curves = curves_of(await stored.state())
            thin = {name: thinned(curve, _MOST_POINTS) for name, curve in curves.items()}
            shown.append(ComparedRun(stored.id, stored.record.name, thin))
        self.shell.emit(Comparison(shown, differences, _MOST_COMPARED))
