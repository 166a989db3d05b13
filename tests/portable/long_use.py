"""Repeats one kind of work on either host, and reads every resource that it could leak."""

import asyncio
import gc
import sys

import numpy as np

from portable.training import open_trainer
from tunetab.generation.pool import GeneratorPool
from tunetab.training.packing import Sample


def _held_by_tab():
    import pyodide_js

    module = pyodide_js._module
    info = module._malloc(40)
    module._mallinfo(info)
    in_use = module.HEAPU32[info // 4 + 7]  # the field uordblks
    module._free(info)
    return {
        "allocated bytes": in_use,
        "wasm heap": module.HEAP8.length,
        "JavaScript objects held by Python": module._hiwire_num_refs(),
        "Python objects held by JavaScript": module.pyproxy_alloc_map.size,
    }


def _held_natively():
    import wgpu

    counts = wgpu.diagnostics.object_counts.get_dict()
    return {"Python blocks": sys.getallocatedblocks(), "wgpu objects": counts["total"]["count"]}


async def _readings(device, work, *, warm_up, rounds):
    """Before and after `rounds` calls of `work`."""
    in_tab = sys.platform == "emscripten"
    if in_tab:
        import pyodide_js

        pyodide_js._module.enable_pyproxy_allocation_tracing()
    readings = []
    for indexes in (range(warm_up), range(warm_up, warm_up + rounds)):
        for index in indexes:
            await work(index)
        await device.check()
        await asyncio.sleep(0)
        # The interpreter's look-up cache keeps up to 4,096 names alive, and fills slowly.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()
        held = _held_by_tab() if in_tab else _held_natively()
        readings.append({"GPU bytes": device.allocated_bytes, **held})
    if in_tab:
        pyodide_js._module.disable_pyproxy_allocation_tracing()
    return readings


def _sample(index):
    ids = np.random.default_rng(index).integers(0, 300, 3 + index % 7)
    return Sample.from_labels(ids, ids)


async def training_steps(device, source, weights, **counts):
    options = {"max_length": 16, "dropout": 0.1, "ema_decay": 0.9}
    async with open_trainer(device, source, weights, **options) as trainer:

        async def step(index):
            await trainer.submit([[_sample(index)]])
            if index % 20 == 0:
                await trainer.evaluate([_sample(0)])
                (await trainer.create_checkpoint()).to_bytes()

        return await _readings(device, step, **counts)


async def chat_turns(device, source, weights, **counts):
    pool = GeneratorPool(device)
    generator = await pool.open(source, adapter=weights, n_ctx=128)
    samplers = [{"temperature": 0}, {"n_probs": 2}, {"grammar": "root ::= [a-z]+"}]

    async def turn(index):
        messages = [{"role": "user", "content": "say " + "ab"[index % 2] * (1 + index % 5)}]
        params = {"n_predict": 3, "seed": index, **samplers[index % 3]}
        async for _ in generator.stream_text(messages, params):
            pass

    try:
        return await _readings(device, turn, **counts)
    finally:
        await pool.release_all()


async def loads_and_releases(device, source, weights, **counts):
    pool = GeneratorPool(device)

    async def cycle(index):
        async with open_trainer(device, source, weights, max_length=16) as trainer:
            await trainer.submit([[_sample(index)]])
        generator = await pool.open(source, adapter=weights, n_ctx=128)
        await generator.complete("say", {"n_predict": 2, "seed": 0})
        await generator.release()

    return await _readings(device, cycle, **counts)
