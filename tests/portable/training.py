"""Drives the trainer and the context on either host, returning plain values to compare."""

from contextlib import asynccontextmanager

import numpy as np

from portable.op_runner import using_kernels
from tunetab.formats.settings import read_settings
from tunetab.generation.context import Context
from tunetab.models.lora import Adapter
from tunetab.models.model import load_model
from tunetab.text.tokenizer import Tokenizer
from tunetab.training.objectives import Loss
from tunetab.training.objectives.builtin import SupervisedFineTuning
from tunetab.training.objectives.create import create_objective
from tunetab.training.objectives.settings import ObjectiveSettings
from tunetab.training.trainer import Trainer


@asynccontextmanager
async def open_trainer(device, source, weights, **options):
    model = await load_model(device, source)
    try:
        trainer = await Trainer.create(model, weights, **{"max_length": 128} | options)
        try:
            yield trainer
        finally:
            trainer.dispose()
    finally:
        model.dispose()


async def train(device, source, weights, updates, options, kernels=None):
    """The first update's gradients, every update's result, and the final adapter."""
    with using_kernels(device, kernels):
        async with open_trainer(device, source, weights, **options) as trainer:
            gradients = await trainer.gradients(updates[0])
            pending = [trainer.submit(batches) for batches in updates]
            return gradients, [await step for step in pending], await trainer.adapter.read()


async def steps(device, source, weights, updates, options):
    async with open_trainer(device, source, weights, **options) as trainer:
        return [await trainer.submit(batches) for batches in updates]


async def objective_results(device, source, weights, settings, teacher, splits, options):
    """Of one update given as each of `splits`: the gradients. Of the first: evaluation and step."""

    async def open_teacher(_):
        return teacher

    objective = await create_objective(
        read_settings(ObjectiveSettings, settings),
        [unit for batch in splits[0] for unit in batch],
        tokenizer=Tokenizer(await source.read_file("tokenizer.json")),
        open_teacher=open_teacher,
        allow_code=True,
    )
    options = dict(options, objective=objective)
    strengths = options.pop("strengths", None)
    before = device.allocated_bytes
    async with open_trainer(device, source, weights, **options) as trainer:
        gradients = [await trainer.gradients(batches, strengths=strengths) for batches in splits]
        evaluation = await trainer.measure(splits[0], strengths=strengths)
        step = await trainer.submit(splits[0], strengths=strengths)
    assert device.allocated_bytes == before
    return gradients, evaluation, step


async def logits_after(device, source, weights, pieces, kernels=None):
    """The logits after each piece of a sequence, fed through one cache."""
    with using_kernels(device, kernels):
        model = await load_model(device, source)
        adapter = await Adapter.create(model, weights)
        context = await Context.create(model, n_ctx=sum(map(len, pieces)), adapter=adapter)
        try:
            return [await context.advance(piece) for piece in pieces]
        finally:
            context.dispose()
            adapter.dispose()
            model.dispose()


class _PerTokenLoss(SupervisedFineTuning):
    """Reports the log-probability of each of the first three targets too."""

    def prepare_batch(self, batch, update):
        return {f"pick{i}": np.arange(batch.supervised) == i for i in range(3)}

    def compute_loss(self, state, batch):
        parts = {f"token{i}": state * batch.input(f"pick{i}") / state.shares for i in range(3)}
        return Loss(super().compute_loss(state, batch).value, parts)


async def packed_after(device, source, weights, firsts, second):
    """The gradients and the result of `second` in one micro-batch behind each of `firsts`."""
    results = []
    async with open_trainer(device, source, weights, objective=_PerTokenLoss()) as trainer:
        for first in firsts:
            ((batch, _, _),) = trainer.prepare([[first, second]])
            assert batch.samples == [first, second]
            gradients = await trainer.gradients([[first, second]])
            results.append((gradients, await trainer.submit([[first, second]], lr=0)))
    return results
