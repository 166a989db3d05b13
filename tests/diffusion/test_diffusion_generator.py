"""A block-diffusion model behind the ordinary `Generator`: events, endings, reuse and refusals."""

import json
from contextlib import aclosing

import numpy as np
import pytest
import torch

from oracle import relative_error
from tiny_diffusion import CANVAS, VOCABULARY
from tunetab.errors import TunetabError
from tunetab.generation.completion import Canvas, CompletionParams, Piece
from tunetab.generation.diffusion.params import check_params, read_schedule
from tunetab.generation.diffusion.sampler import accepted_positions
from tunetab.generation.generator import Generator
from tunetab.generation.pool import GeneratorPool
from tunetab.graph.allocation import write_tensor
from tunetab.models.config import read_config
from tunetab.models.lora import initial_lora

QUESTION = [{"role": "user", "content": "say hello"}]
SHORT = {"seed": 3, "max_denoising_steps": 2}
BLANK = [5] * CANVAS


@pytest.fixture(scope="module")
def generator(native, diffusion):
    pool, before = GeneratorPool(native.device), native.device.allocated_bytes
    yield native.run(lambda _: pool.open(diffusion.source, n_ctx=60, n_batch=20))
    native.run(lambda _: pool.release_all())
    assert native.device.allocated_bytes == before


@pytest.fixture
def run(native):
    return lambda awaitable: native.run(lambda _: awaitable)


async def events_of(generator, prompt, params):
    return [event async for event in generator.generate(prompt, params)]


def test_drafts_come_before_their_pieces_and_end_where_the_answer_does(generator, run):
    *events, result = run(events_of(generator, QUESTION, SHORT | {"n_predict": CANVAS + 3}))
    kinds = [(x.index, x.step) if isinstance(x, Canvas) else "piece" for x in events]
    assert kinds == [(0, 1), (0, 2), *["piece"] * CANVAS, (1, 1), (1, 2), *["piece"] * 3]
    first, second = events[1], events[CANVAS + 3]
    assert result.token_ids == first.token_ids + second.token_ids[:3]
    assert first.texts == [piece.text for piece in events[2 : 2 + CANVAS]]
    assert second.texts[3:] == [""] * (CANVAS - 3)
    assert result.text == "".join(x.text for x in events if isinstance(x, Piece))
    assert result.stopped_limit
    assert generator.tokens == generator.chat.prompt_ids(QUESTION) + result.token_ids[:-1]


def test_an_end_token_a_stop_string_or_a_full_context_ends_it(generator, run, monkeypatch):
    whole = run(generator.complete([7] * 45, SHORT))
    assert (whole.truncated, whole.tokens_predicted) == (True, 60 - 45 + 1)

    word = next(character for character in whole.text[3:] if character.isalpha())
    stopped = run(generator.complete([7] * 45, SHORT | {"stop": [word]}))
    assert (stopped.text, stopped.stopped_word) == (whole.text.partition(word)[0], True)

    monkeypatch.setattr(generator.chat, "stop_ids", {whole.token_ids[4]})
    *events, ended = run(events_of(generator, [7] * 45, SHORT))
    assert (ended.token_ids, ended.stopped_eos) == (whole.token_ids[:5], True)
    assert events[1].texts[4:] == [""] * (CANVAS - 4)


def test_a_cached_prompt_a_cancelled_answer_and_a_batch_change_nothing(generator, run):
    params = SHORT | {"n_predict": 4}

    async def interrupted():
        async with aclosing(generator.generate(QUESTION, {"max_denoising_steps": 999})) as events:
            async for event in events:
                generator.stop()
                last = event
        return last

    run(generator.reset())
    cold = run(generator.complete(QUESTION, params))
    assert run(interrupted()).cancelled
    warm, other, again = run(generator.complete_batch([QUESTION, [9, 9], QUESTION], params))
    assert (cold.tokens_cached, warm.tokens_cached) == (0, cold.tokens_evaluated - 1)
    assert cold.token_ids == warm.token_ids == again.token_ids != other.token_ids
    assert run(generator.complete(QUESTION, params | {"seed": 4})).token_ids != cold.token_ids


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: g.complete("a", {"temperature": 0.8}), "temperature has no meaning"),
        (lambda g: g.complete("a", CompletionParams(top_k=3)), "top_k has no meaning"),
        (lambda g: g.complete("a", {"json_schema": {}}), "json_schema has no meaning"),
        (lambda g: g.complete("a", {"t_min": 0.95}), "t_min is 0.95 and t_max is 0.9"),
        (lambda g: g.complete("a", {"max_denoising_steps": 0}), "max_denoising_steps"),
        (lambda g: g.logits("a"), "predicts no next token"),
        (lambda g: g.step(3), "predicts no next token"),
        (lambda g: g.bench(), "tunetab bench"),
        (lambda g: g.activations("a"), "cannot train it"),
        (lambda g: g.use_adapter(initial_lora(g.config, rank=1, alpha=1)), "cannot train it"),
        (lambda g: Generator.create(g.context.model, g.chat, n_parallel=2), "n_parallel"),
        (lambda g: g.canvas_logits([5, 5]), f"{CANVAS} tokens, not 2"),
        (lambda g: g.canvas_step([VOCABULARY] * CANVAS), "not a token id"),
        (lambda g: g.canvas_step(BLANK, temperature=0), "temperature must be"),
        (lambda g: g.canvas_step(BLANK, np.zeros((CANVAS, 3))), "logits of shape"),
        (lambda g: g.canvas_step(BLANK, np.full((CANVAS, VOCABULARY), np.nan)), "no NaN"),
    ],
)
def test_what_has_no_meaning_is_refused(generator, run, call, message):
    async def attempt():
        await generator.reset()
        await generator.advance([7])
        with pytest.raises(TunetabError, match=message):
            await call(generator)

    run(attempt())
    assert generator.tokens == [7]


def test_a_step_needs_a_prompt_the_newest_state_and_finite_logits(generator, run):
    model = generator.context.model
    gain = model.tensor("model.norm.weight")

    async def attempt():
        await generator.reset()
        with pytest.raises(TunetabError, match="context is empty"):
            await generator.canvas_step(BLANK)
        await generator.advance([7])
        first = await generator.canvas_step(BLANK)
        await generator.canvas_step(BLANK, first.self_conditioning)
        with pytest.raises(TunetabError, match="last step"):
            await generator.canvas_step(BLANK, first.self_conditioning)

        sound = await model.device.read(gain.binding)
        write_tensor(model.device, gain, np.float32([np.nan]))
        with pytest.raises(TunetabError, match="NaN or infinity"):
            await generator.canvas_step(BLANK)
        model.device.write(gain.binding, sound)
        assert (await generator.canvas_step(BLANK)).argmax.tolist() == first.argmax.tolist()

    run(attempt())


def test_its_settings_are_refused_for_other_models(generator):
    llama = {"model_type": "llama", "vocab_size": 8, "hidden_size": 8, "intermediate_size": 8}
    config = read_config(llama | {"num_hidden_layers": 1, "num_attention_heads": 1})
    with pytest.raises(TunetabError, match="entropy_bound has no meaning for this model"):
        check_params(CompletionParams(entropy_bound=0.1), config, generator.chat)


def test_settings_come_from_the_call_then_the_model_then_transformers(generator, monkeypatch):
    schedule = read_schedule(CompletionParams(t_min=0.0), generator.chat)
    assert (schedule.t_min, schedule.entropy_bound, schedule.confidence_threshold) == (
        0,
        1.5,
        0.005,
    )
    monkeypatch.setattr(generator.chat, "generation_config", json.dumps({"t_max": -1}))
    with pytest.raises(TunetabError, match=r"generation_config\.json cannot be used: t_max"):
        read_schedule(CompletionParams(), generator.chat)


def test_the_surest_position_is_accepted_under_any_bound():
    entropies = np.float32([3, 0.5, 0.25, 2])
    assert accepted_positions(entropies, 0).tolist() == [False, False, True, False]
    assert accepted_positions(entropies, 0.75).tolist() == [False, True, True, True]


def test_snapshots_sessions_and_embeddings_are_the_encoders(generator, diffusion, run):
    prompt, params = list(range(3, 33)), SHORT | {"n_predict": 4}
    cold = run(generator.complete(prompt, params))
    snapshot = run(generator.snapshot(prompt[:25]))
    session = run(generator.export_session())

    run(generator.complete([9] * 40, params))
    from_snapshot = run(generator.complete(prompt[25:], params, prefix=snapshot))
    run(generator.complete([9] * 40, params))
    run(generator.import_session(session))
    from_session = run(generator.complete(prompt, params))
    for result in (from_snapshot, from_session):
        assert (result.token_ids, result.tokens_cached) == (cold.token_ids, 25)

    states = run(generator.embed(prompt, pooling_type="none", embd_normalize=-1))
    expected = diffusion.model.model.encoder(torch.tensor([prompt])).last_hidden_state[0]
    assert relative_error(states, expected.detach().numpy()) <= 1e-4
