"""Drives a block-diffusion model on either host, returning plain values to compare."""

from contextlib import asynccontextmanager

from tunetab.generation.completion import Canvas
from tunetab.generation.pool import GeneratorPool


@asynccontextmanager
async def _opened(device, source):
    pool = GeneratorPool(device)
    try:
        # Passes of 20, so that a prompt takes two.
        yield await pool.open(source, n_ctx=80, n_batch=20)
    finally:
        await pool.release_all()


async def canvas_passes(device, source, prompt, canvases, given_logits):
    first, second = canvases
    async with _opened(device, source) as generator:
        await generator.advance(prompt)
        seen = {"plain": await generator.canvas_logits(first)}
        seen["argmax"], seen["entropies"], state = await generator.canvas_step(
            first, temperature=0.7
        )
        seen["after logits"] = await generator.canvas_logits(second, given_logits)
        seen["after a step"] = await generator.canvas_logits(second, state)
        return seen


async def watched_generation(device, source, prompt, params):
    """The new tokens; each step's argmax, entropies and acceptance; every readback's size."""
    async with _opened(device, source) as generator:
        denoiser, entropies, reads = await generator.denoiser(), [], []
        step, read = denoiser.step, device.read

        async def watched_step(*args, **kwargs):
            result = await step(*args, **kwargs)
            entropies.append(result.entropies)
            return result

        denoiser.step = watched_step
        device.read = lambda binding: reads.append(binding.size) or read(binding)
        try:
            events = [event async for event in generator.generate(prompt, params)]
        finally:
            del device.read
    canvases = [event for event in events if isinstance(event, Canvas)]
    steps = [(x.token_ids, e, x.accepted) for x, e in zip(canvases, entropies, strict=True)]
    return events[-1].token_ids, steps, reads
