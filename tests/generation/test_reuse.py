"""Whatever the cache went through, the logits are those of a cold run of transformers."""

import numpy as np
import pytest
import torch
import transformers

from conversations import assert_close, count_rows, families, generating, greedy, random_ids
from oracle import random_sample, relative_error
from tiny_models import FAMILIES
from tiny_runs import on_device, reference_greedy, reference_model, write_files
from tunetab.errors import TunetabError
from tunetab.formats.peft import write_peft
from tunetab.generation import sequence
from tunetab.generation.generator import Generator
from tunetab.models.lora import Adapter
from tunetab.models.model import load_model
from tunetab.training.optimizer import AdamW
from tunetab.training.trainer import Trainer

BOTH_KINDS = families("llama", "qwen3.5")
IDS = random_ids(40)


@families(*FAMILIES)
@on_device
async def test_a_next_turn_a_regenerate_and_an_edit_reuse_what_they_can(tiny):
    recurrent = tiny.model.config.delta_net is not None
    async with generating(tiny) as generator:
        first = await generator.complete(IDS, greedy(3))
        assert first.token_ids == reference_greedy(tiny.base, IDS, 3)
        next_turn = [*IDS, *first.token_ids, *random_ids(12, seed=1)]
        # Each with what attention keeps of it, and where the last recurrent state before that is.
        prompts = [
            (next_turn, 42, 42),
            (next_turn, 54, 47),
            ([*IDS[:36], 5, 6], 36, 32),
            ([*IDS[:8], 5, *IDS[9:]], 8, 0),
        ]
        for ids, *cached in prompts:
            result = await generator.complete(ids, greedy(0))
            assert result.tokens_cached == cached[recurrent]
            assert result.timings.prompt_n == len(ids) - result.tokens_cached
            assert_close(await generator.step(7), tiny.logits([*ids, 7]))


@BOTH_KINDS
@on_device
async def test_rewinding_to_any_length_is_exact(tiny):
    async with generating(tiny) as generator:
        for end in (12, 24, 40):
            await generator.logits(IDS[:end])
        for length in (40, 39, 32, 31, 17, 5, 4, 1, 0):
            await generator.rewind(length)
            assert generator.tokens == IDS[:length]
            assert_close(await generator.step(7), tiny.logits([*IDS[:length], 7]))
        for length in (2, -1, 0.5):
            with pytest.raises(TunetabError, match=f"1 tokens cannot go to {length}"):
                await generator.rewind(length)
        await generator.reset()
        assert (await generator.complete([7, 8], greedy(0))).tokens_cached == 0


@families("qwen3.5")
@on_device
async def test_saved_states_are_bounded_and_make_steps_past_a_stop_cheap(tiny, monkeypatch):
    monkeypatch.setattr(sequence, "SAVE_INTERVAL", 6)
    device = tiny.model.device
    async with generating(tiny, n_checkpoints=3) as generator:
        said = await generator.complete(IDS, greedy(24, ignore_eos=True))
        allocated = device.allocated_bytes
        generator._sampler.pace.bursts_in_flight = 4
        # The first token from the 16th on whose text is new there.
        texts = [generator.detokenize(token) for token in said.token_ids]
        last = next(n for n in range(15, 20) if texts[n] not in "".join(texts[:n]))
        rows = count_rows(generator)
        stopped = await generator.complete(IDS, greedy(24, ignore_eos=True, stop=[texts[last]]))
        assert (stopped.token_ids, stopped.tokens_cached) == (said.token_ids[: last + 1], 32)
        assert rows.count(1) > last  # steps ran past the stop

        rows.clear()
        held = generator.tokens
        assert_close(await generator.step(7), tiny.logits([*held, 7]))
        assert 1 <= sum(rows) <= 7
        for end in range(10, 40, 5):
            await generator.complete(IDS[:end], greedy(0))
        await generator.reset()
        assert device.allocated_bytes - allocated < sum(
            extent.size for extent in generator.context.cache.recurrent_extents(0)
        )

    async with generating(tiny, n_checkpoints=0) as generator:
        rows = count_rows(generator)
        await generator.logits(IDS)
        assert_close(await generator.logits(IDS), tiny.logits(IDS))
        assert rows == [40, 40]


@BOTH_KINDS
@on_device
async def test_an_adapter_switch_or_another_scale_is_never_stale(tiny):
    weights, tuned, base = tiny.tuned.weights(), tiny.tuned.logits(IDS)[-1], tiny.logits(IDS)
    assert relative_error(tuned, base) > 0.1
    negated = {path: (a, -2 * b) for path, (a, b) in weights.pairs.items()}
    other = type(weights)(rank=weights.rank, alpha=weights.alpha, pairs=negated)
    async with generating(tiny) as generator:
        with pytest.raises(TunetabError, match="no adapter to scale"):
            await generator.scale_adapter(2)
        assert_close(await generator.logits(IDS), base)
        snapshot = await generator.snapshot(IDS[:30])

        await generator.use_adapter(weights)
        assert_close(await generator.logits(IDS[30:], prefix=snapshot), tuned)
        await generator.scale_adapter(1)
        assert (await generator.complete(IDS, greedy(0))).tokens_cached > 30
        await generator.scale_adapter(0)
        await generator.rewind(39)
        assert_close(await generator.step(IDS[-1]), base)

        await generator.use_adapter(other, scale=-0.5)
        assert_close(await generator.logits(IDS), tuned)
        with pytest.raises(TunetabError, match="finite"):
            await generator.scale_adapter(float("nan"))
        await generator.use_adapter(None)
        assert (await generator.complete(IDS, greedy(0))).tokens_cached == 0
        assert_close(await generator.logits(IDS), base)


@on_device
async def test_a_training_step_is_never_stale_even_during_a_completion(tiny, tmp_path):
    trainer = await Trainer.create(
        tiny.model, tiny.tuned.weights(), optimizer=AdamW(lr=0.05), max_length=128
    )
    batches = [[random_sample(np.random.default_rng(0), 20)]]
    async with generating(tiny, trainer.adapter) as generator:
        before = await generator.logits(IDS)
        await generator.complete(IDS, greedy(1))
        generator._sampler.pace.bursts_in_flight = 1  # so that few tokens precede the update
        drawn = []
        async for token in generator.stream_tokens(IDS, greedy(12, ignore_eos=True)):
            if not drawn:
                update = trainer.submit(batches)
            drawn.append(token)
        await update
        after = await generator.logits(IDS)
    files = write_peft(await trainer.adapter.read(), base_model="")
    trainer.dispose()
    trained = reference_model(tiny.folder, write_files(tmp_path, files))
    assert relative_error(after, before) > 0.1
    with torch.no_grad():
        assert_close(after, trained(torch.tensor([IDS])).logits[0, -1].numpy())
    assert drawn[4:] == reference_greedy(trained, IDS + drawn[:4], 8)


@BOTH_KINDS
@on_device
async def test_a_snapshot_stays_reusable_in_any_context_of_the_model(tiny):
    device = tiny.model.device
    async with generating(tiny) as generator, generating(tiny, n_ctx=64) as other:
        snapshot = await generator.snapshot(IDS)
        assert snapshot.tokens == tuple(IDS)
        for user in (generator, other, generator):
            await user.logits(random_ids(50, seed=2))
            result = await user.complete([5, 6], greedy(3), prefix=snapshot)
            assert (result.tokens_cached, result.tokens_evaluated) == (40, 42)
            assert result.token_ids == reference_greedy(tiny.base, [*IDS, 5, 6], 3)
        await other.reset()
        chosen = await other.logits("the cat", [9, 4, 9], prefix=snapshot)
        assert_close(chosen, tiny.logits(IDS + other.tokenize("the cat"))[[9, 4, 9]])
        assert_close(await other.logits("", prefix=snapshot), tiny.logits(IDS))

        await other.advance(11)
        longer = await other.snapshot()
        assert_close(await generator.logits([12], prefix=longer), tiny.logits([*IDS, 11, 12]))
        allocated = device.allocated_bytes
        snapshot.dispose()
        assert device.allocated_bytes == allocated - snapshot.size < allocated
        with pytest.raises(TunetabError, match="snapshot was released"):
            await other.complete([5], prefix=snapshot)


@on_device
async def test_a_snapshot_of_other_settings_is_recomputed_and_of_another_model_refused(
    tiny, recurrent
):
    async with generating(tiny, rope_freq_base=50) as turned, generating(tiny) as generator:
        snapshot = await turned.snapshot(IDS)
        assert_close(await generator.logits([5], prefix=snapshot), tiny.logits([*IDS, 5]))
        async with generating(recurrent) as stranger:
            with pytest.raises(TunetabError, match="another model"):
                await stranger.logits([5], prefix=snapshot)


@on_device
async def test_an_adapter_of_another_model_or_a_disposed_one_is_refused(tiny, recurrent):
    foreign = await Adapter.create(recurrent.model, recurrent.tuned.weights())
    borrowed = await Adapter.create(tiny.model, tiny.tuned.weights())
    async with generating(tiny, borrowed) as generator:
        for wrong in (foreign, recurrent.tuned.weights()):
            with pytest.raises(TunetabError, match="another model"):
                await generator.use_adapter(wrong)
        assert_close(await generator.logits(IDS), tiny.tuned.logits(IDS)[-1])
        borrowed.dispose()
        with pytest.raises(TunetabError, match="disposed"):
            await generator.logits(IDS)
        await generator.use_adapter(None)
        assert_close(await generator.logits(IDS), tiny.logits(IDS))
    foreign.dispose()


@on_device
async def test_weights_that_are_freed_in_mid_completion_give_an_error(tiny):
    model = await load_model(tiny.model.device, tiny.source)
    adapter = await Adapter.create(model, tiny.tuned.weights())
    generator = await Generator.create(model, tiny.chat, adapter)

    async def free_while_streaming(held):
        async for _ in generator.generate(IDS, greedy(100)):
            held.dispose()

    with pytest.raises(TunetabError, match="adapter was disposed"):
        await free_while_streaming(adapter)
    with pytest.raises(TunetabError, match="not str"):
        await generator.use_adapter("run/adapter")
    await generator.use_adapter(None)
    assert_close(await generator.logits(IDS), tiny.logits(IDS))
    with pytest.raises(TunetabError, match="Load it again"):
        await free_while_streaming(model)
    await generator.release()


@pytest.fixture
def recurrent(load_tiny):
    return load_tiny("qwen3.5")


@on_device
async def test_rope_overrides_are_those_of_a_changed_config(tiny):
    rope = {"rope_type": "linear", "rope_theta": 50.0, "factor": 4.0}
    changed = transformers.AutoModelForCausalLM.from_pretrained(
        tiny.folder, dtype=torch.float32, rope_parameters=rope
    )
    with torch.no_grad():
        expected = changed(torch.tensor([IDS])).logits[0, -1].numpy()
    assert relative_error(expected, tiny.logits(IDS)) > 0.1
    async with generating(tiny, n_ctx=2048, rope_freq_base=50, rope_freq_scale=0.25) as generator:
        await generator.advance(IDS[:-1])
        assert_close(await generator.step(IDS[-1]), expected)


@on_device
async def test_packed_caches_are_smaller_and_nearly_as_exact(tiny):
    sizes = []
    # The largest errors are a few times the rounding of one value: 2^-11 and 1/254.
    for key, value, least, most in [
        ("f32", "f32", 0, 2e-5),
        ("f16", "f16", 2e-5, 2e-3),
        ("f16", "q8_0", 5e-4, 2e-2),
        ("q8_0", "q8_0", 5e-4, 2e-2),
    ]:
        async with generating(tiny, cache_type_k=key, cache_type_v=value) as generator:
            snapshot = await generator.snapshot(IDS[:-1])
            await generator.logits([5, 6])
            logits = await generator.logits(IDS[-1:], prefix=snapshot)
            assert least <= relative_error(logits, tiny.logits(IDS)) <= most
            sizes.append(generator.context.cache.memory.size)
    assert sizes[0] == 2 * sizes[1] > 2 * sizes[2] > 2 * sizes[3]
