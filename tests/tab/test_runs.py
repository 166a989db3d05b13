import asyncio
import io
import json
import zipfile
from unittest.mock import Mock

import pytest

from tunetab.errors import OutOfMemoryError
from tunetab.formats.peft import read_peft
from tunetab.tab.new_run import messages
from tunetab.tab.run_messages import Curves, DeleteRun, PauseRun, ResumeRun, Runs
from tunetab.training.trainer import Trainer

SETTINGS = {"epochs": 3, "batch_size": 2, "rank": 4, "learning_rate": 0.01}
STEPS = 12


def unzip(data):
    """The adapter itself, without its card."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {x.split("/")[1]: archive.read(x) for x in archive.namelist() if "/adapter_" in x}


async def losses(tab):
    await tab.settle()
    return tab.latest[Curves].curves["loss"].values


def checkpoints(browser):
    return [key for key in browser.databases["tunetab-runs"] if key[0] == "checkpoints"]


def test_a_reloaded_run_equals_an_unbroken_one_and_both_are_kept(in_browser):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.start(**SETTINGS)
        await tab.reach("finished")
        unbroken, adapter = await losses(tab), unzip(await tab.download())
        assert len(unbroken) == STEPS
        assert read_peft(adapter).rank == 4

        await tab.start(**SETTINGS)
        await tab.until(lambda: tab.saved_step >= 5)
        await tab.close()
        saved = tab.saved_step
        assert saved < STEPS

        tab = await browser.open()
        assert tab.latest[Curves].curves["loss"].values == unbroken[:saved]
        await tab.reach("finished")
        assert "interrupted" in tab.run.warnings[0]
        assert tab.steps == list(range(saved + 1, STEPS + 1))
        assert await losses(tab) == unbroken
        assert unzip(await tab.download()) == adapter

        newer, older = tab.latest[Runs].runs
        tab.send(DeleteRun(newer.id))
        await tab.until(lambda: [run.id for run in tab.latest[Runs].runs] == [older.id])
        assert unzip(await tab.download()) == adapter
        assert not any(newer.id in key for _, key in browser.databases["tunetab-runs"])


@pytest.mark.parametrize(
    "file",
    [
        ("rows.csv", b"Question;Answer\r\n" + b"hello;there\r\n" * 7),
        ("notes.md", b"the cat sat on the mat\n" * 28),
    ],
    ids=["table", "document"],
)
def test_a_paused_run_waits_after_a_reload(in_browser, file):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.start(file=file, **SETTINGS, max_length=32)
        await tab.until(lambda: tab.steps)
        tab.send(PauseRun())
        await tab.reach("paused")
        stopped_at = tab.steps[-1]
        await tab.close()

        tab = await browser.open()
        assert (tab.run.phase, tab.saved_step) == ("paused", stopped_at)
        tab.send(ResumeRun(tab.run.id))
        await tab.reach("finished")
        assert tab.steps[0] == stopped_at + 1


def test_a_reload_while_pausing_stays_paused(in_browser, monkeypatch):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.start(duration=1000)
        await tab.until(lambda: tab.saved_step >= 2)
        with monkeypatch.context() as patch:
            patch.setattr(Trainer, "create_checkpoint", lambda _: asyncio.Event().wait())
            await tab.until(lambda: tab.steps[-1] > tab.saved_step)
            tab.send(PauseRun())
            await tab.reach("pausing")
            await tab.close()
        saved = tab.saved_step

        tab = await browser.open()
        assert (tab.run.phase, tab.saved_step, tab.run.can_resume) == ("paused", saved, True)


def test_running_out_of_memory_is_explained_and_another_run_can_follow(in_browser, monkeypatch):
    @in_browser
    async def story(browser):
        monkeypatch.setattr(browser.device, "close", close := Mock())  # other tests share it
        tab = await browser.open()
        await tab.start(duration=1, memory_limit=0.0001)
        await tab.reach("failed")
        assert "MiB of GPU memory, and the limit is 0.1 MiB" in tab.run.error
        assert "Q4_K weights and a lower Max length" in tab.run.error

        with monkeypatch.context() as patch:
            full = OutOfMemoryError("The GPU ran out of memory.")
            patch.setattr(browser.device, "create_buffer", Mock(side_effect=full))
            await tab.start(duration=1)
            await tab.reach("failed")
        assert "MiB of GPU memory. The GPU ran out of memory.\nQ4_K" in tab.run.error
        assert close.call_count == 2

        await tab.start(duration=1)
        await tab.reach("finished")
        assert tab.run.error is None


def test_a_checkpoint_that_does_not_fit_loses_nothing(in_browser):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.start(**SETTINGS)
        await tab.until(lambda: tab.saved_step >= 2)
        browser.quota = 0
        await tab.reach("finished")
        assert ["no room for" in warning for warning in tab.run.warnings] == [True]
        assert (tab.saved_step, tab.run.unsaved) == (STEPS, True)
        from_memory = unzip(await tab.download())
        await tab.close()

        browser.quota = 10**12
        tab = await browser.open()
        assert 2 <= tab.saved_step < STEPS
        tab.send(ResumeRun(tab.run.id))
        await tab.reach("finished")
        assert unzip(await tab.download()) == from_memory


def test_the_model_cache_gives_way_to_checkpoints(in_browser):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.start(duration=6, rank=1)
        await tab.until(lambda: tab.saved_step >= 2)
        browser.quota = browser.used
        await tab.reach("finished")
        assert not tab.run.unsaved
        assert not browser.databases["tunetab-models"]


def test_a_damaged_checkpoint_gives_way_to_the_one_before(in_browser):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.start(duration=2)
        await tab.reach("finished")
        held, newest = browser.databases["tunetab-runs"], max(checkpoints(browser))
        held[newest] = held[newest][:-8] + b"damaged!"
        read_peft(unzip(await tab.download()))
        assert "Using step 1 instead" in tab.notices["export"]


def test_of_two_tabs_that_press_train_together_one_trains_both_runs(in_browser, monkeypatch):
    @in_browser
    async def story(browser):
        first, second = await browser.open(), await browser.open()
        for tab in (first, second):
            await tab.prepare(duration=2)
        prepare, queue = browser.device.prepare, first.app.shell.runs.queue

        # A run that ended before the other was queued would rightly leave the GPU to its tab.
        async def once_both_are_queued(dispatches):
            await first.until(lambda: first.steps or second.steps or len(queue.pending) == 2)
            return await prepare(dispatches)

        monkeypatch.setattr(browser.device, "prepare", once_both_are_queued)
        for tab in (first, second):
            tab.send(messages.Train())
        await second.until(
            lambda: [run.phase for run in second.latest[Runs].runs] == ["finished"] * 2
        )
        assert sorted([first.steps, second.steps]) == [[], [1, 2] * 2]


def test_a_record_of_a_newer_version_is_left_alone(in_browser):
    @in_browser
    async def story(browser):
        newer = {("records", "a"): json.dumps({"format_version": 2}).encode()}
        browser.databases["tunetab-runs"].update(newer)
        tab = await browser.open()
        assert "newer Tunetab" in tab.notices["runs"]
        assert tab.run is None
        assert browser.databases["tunetab-runs"] == newer
