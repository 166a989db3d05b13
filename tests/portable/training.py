"""Drives the trainer and the context on either host, returning plain values to compare."""

from contextlib import asynccontextmanager

from portable.op_runner import using_kernels
from tunetab.generation.context import Context
from tunetab.models.lora import Adapter
from tunetab.models.model import load_model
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
