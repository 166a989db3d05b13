"""Contexts that share weights, and the memory that they hold."""

import asyncio

import pytest
from msgspec.structs import replace

from conversations import assert_close, families, generating, greedy, random_ids
from portable.memory_source import MemorySource
from tiny_runs import on_device
from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab.generation.options import ContextOptions
from tunetab.generation.pool import GeneratorPool

IDS = random_ids(12)


@families("qwen3.5")
@on_device
async def test_contexts_share_one_copy_of_the_weights_until_the_last_goes(tiny):
    device, progress = tiny.model.device, []
    pool, empty = GeneratorPool(device, limit=2), device.allocated_bytes
    base, tuned = await asyncio.gather(
        pool.open(tiny.source, on_progress=lambda *done: progress.append(done)),
        pool.open(tiny.source, adapter=tiny.tuned.weights(), adapter_scale=1),
    )
    assert base.context.model is tuned.context.model
    assert progress[-1][0] == progress[-1][1] > 0
    assert base.context.model.device.adapter.features == device.adapter.features
    with pytest.raises(TunetabError, match="limit of 2"):
        await pool.open(tiny.source)
    await asyncio.gather(base.advance(IDS[:-1]), tuned.advance(IDS[:-1]))
    await base.snapshot()

    await base.release()
    assert pool.generators == [tuned]
    assert_close(await tuned.step(IDS[-1]), tiny.tuned.logits(IDS)[-1])
    pool.limit = 3
    third, _ = [await pool.open(tiny.source) for _ in range(2)]
    stream = third.generate(IDS, greedy(ignore_eos=True))
    await anext(stream)
    await pool.release_all()
    assert (pool.generators, device.allocated_bytes) == ([], empty)
    assert [event async for event in stream][-1].cancelled


@on_device
async def test_a_context_that_cannot_open_holds_nothing(tiny):
    pool = GeneratorPool(tiny.model.device)
    refusals = [
        *((key, True, f"{key} has no meaning here") for key in ContextOptions.refused_keys),
        ("n_ctx", 0, "n_ctx cannot be 0"),
        ("n_ctx", 513, "takes 1 to 512"),
        ("n_bach", 8, "Did you mean n_batch"),
        ("cache_type_k", "q4_0", "expected f16 or f32 or q8_0"),
        ("rope_freq_scale", 0, "rope_freq_scale cannot be 0"),
        ("adapter_scale", "strong", "finite number"),
    ]
    for key, value, message in refusals:
        with pytest.raises(TunetabError, match=message):
            await pool.open(tiny.source, **{key: value})
    copy = MemorySource.copy_of(tiny.source)
    config = copy.manifest.config | {"max_position_embeddings": 1 << 23}
    endless = MemorySource(replace(copy.manifest, config=config), copy.files, copy.shards)
    with pytest.raises(OutOfMemoryError, match=r"A context of .* tokens needs"):
        await pool.open(endless, n_parallel=1024, n_ctx=1 << 23)
    with pytest.raises(TunetabError, match="limit must be"):
        pool.limit = -1
    assert pool.generators == []


@on_device
async def test_the_programs_of_a_context_share_scratch_buffers_and_rope_tables(tiny):
    device = tiny.model.device
    async with generating(tiny) as generator:
        await generator.logits(IDS)
        allocated = device.allocated_bytes
        await generator.advance(5)
        await generator.context.prepare_steps(1)
        rope_table = 512 * 24 * 4
        assert 0 < device.allocated_bytes - allocated < rope_table
