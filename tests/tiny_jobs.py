"""Runs jobs on a tiny model, as the page and the command line do."""

from dataclasses import dataclass

import numpy as np

from tiny_runs import ROWS, jsonl
from tunetab.formats.peft import LoraWeights, read_peft
from tunetab.formats.settings import with_settings
from tunetab.training.events import Stepped
from tunetab.training.inputs import RunInputs
from tunetab.training.job import Job, Process
from tunetab.training.pace import SAVE_SECONDS
from tunetab.training.preparation import prepare_run
from tunetab.training.run import TrainingRun

SMALL = {"datasets[0].folder_path": "rows.jsonl", "train.batch_size": 2, "train.lr": 0.01}


def inputs_of(settings, *, rows=ROWS, files=None, initial=None):
    """Three epochs, unless the settings give steps. `files` are further rows, by name."""
    length = {} if "train.steps" in settings else {"train.epochs": 3}
    job = Job.of(with_settings(Process(), SMALL | length | settings))
    data = {name: jsonl(each) for name, each in ({"rows.jsonl": rows} | (files or {})).items()}
    return RunInputs(job=job, data=data, initial=initial)


async def prepare(tiny, settings, store=None, *, resume=False, **given):
    inputs = inputs_of(settings, **given)
    return await prepare_run(inputs, tiny.model.config, tiny.chat, store, resume=resume)


async def create(tiny, settings, store=None, *, save_seconds=SAVE_SECONDS, **options):
    prepared = await prepare(tiny, settings, store, **options)
    return await TrainingRun.create(tiny.model, prepared, save_seconds=save_seconds)


@dataclass
class Outcome:
    events: list
    course: list  # all that must repeat exactly
    weights: LoraWeights

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def assert_equals(self, other):
        assert self.course == other.course
        np.testing.assert_equal(self.weights.pairs, other.weights.pairs)


async def finish(run, *, stop_at=None):
    events = []
    async for event in run.events():
        events.append(event)
        if isinstance(event, Stepped) and event.step == stop_at:
            run.stop()
    course = [(r.step, r.tokens, r.lr, r.loss, r.gradient_norm) for r in run.history]
    assert np.isfinite(course).all()
    return Outcome(events, course, read_peft(await run.export_adapter()))


async def train(tiny, settings, store=None, *, stop_at=None, **options):
    run = await create(tiny, settings, store, **options)
    try:
        return await finish(run, stop_at=stop_at)
    finally:
        run.dispose()
