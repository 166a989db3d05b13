"""Completions: prompts, streams, stopping, batches and overlapping calls."""

import asyncio

import numpy as np
import pytest
import transformers

from conversations import assert_close, count_rows, families, generating, greedy, random_ids
from tiny_runs import on_device, reference_greedy
from tiny_tokenizer import END_OF_TURN
from tunetab.errors import TunetabError
from tunetab.generation.answer import Answer
from tunetab.generation.completion import CompletionParams, Piece

MESSAGES = [{"role": "user", "content": "what is the answer to this question?"}]


def expected_tokens(tiny, ids, count):
    return reference_greedy(tiny.base, ids, count, stop_ids=tiny.chat.stop_ids)


@on_device
async def test_greedy_output_of_every_form_of_prompt_equals_that_of_transformers(tiny):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny.folder)
    templated = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    prompts = [
        (MESSAGES, templated),
        ("the cat", tokenizer.encode("the cat")),
        ({"messages": MESSAGES}, templated),
        (np.array([7]), [7]),
    ]
    async with generating(tiny) as generator:
        for prompt, ids in prompts:
            *pieces, result = [event async for event in generator.generate(prompt, greedy(12))]
            expected = expected_tokens(tiny, ids, 12)
            assert len(set(expected)) > 4
            assert [piece.token_id for piece in pieces] == result.token_ids == expected
            assert "".join(p.text for p in pieces) == result.text == tokenizer.decode(expected)
            assert (result.tokens_evaluated, result.tokens_predicted) == (len(ids), 12)
            assert (result.stopped_limit, result.truncated) == (True, False)
            assert generator.tokens == ids + expected[:-1]

        assert [token async for token in generator.stream_tokens([7], greedy(12))] == expected
        texts = [text async for text in generator.stream_text([7], greedy(12))]
        assert all(texts)
        assert "".join(texts) == result.text

    timings = result.timings
    assert (timings.prompt_n, timings.predicted_n) == (1, 12)
    assert timings.predicted_per_second * timings.predicted_ms == pytest.approx(12_000)
    assert timings.prompt_per_token_ms == timings.prompt_ms > 0


@on_device
async def test_a_prompt_is_fed_in_chunks_and_n_predict_zero_only_fills_the_cache(tiny):
    ids = random_ids(40)
    async with generating(tiny, n_batch=16) as generator:
        rows = count_rows(generator)
        filled = await generator.complete(ids, greedy(0))
        assert (filled.token_ids, filled.stopped_limit, filled.truncated) == ([], True, False)
        assert (rows, generator.tokens) == ([16, 16, 8], ids)
        assert_close(await generator.step(5), tiny.logits([*ids, 5]))


@on_device
async def test_sampling_parameters_reach_the_loop(tiny):
    async with generating(tiny, n_parallel=2) as generator:
        params = [CompletionParams(n_predict=8, seed=seed) for seed in (0, 0, 1)]
        first, again, other = [(await generator.complete("hi", p)).token_ids for p in params]
        assert first == again != other

        ending = {"logit_bias": [[END_OF_TURN, 100]]}
        ended = await generator.complete("hi", ending)
        assert (ended.token_ids, ended.text, ended.stopped_eos) == ([END_OF_TURN], "", True)
        endless = await generator.complete("hi", ending | {"ignore_eos": True, "n_predict": 3})
        assert (endless.tokens_predicted, endless.stopped_eos) == (3, False)

        spelt = await generator.complete("hi", {"grammar": 'root ::= "ok END x"', "stop": ["END"]})
        assert (spelt.text, spelt.stopped_word, spelt.stopping_word) == ("ok ", True, "END")

        told = await generator.complete([7], {"temperature": -1, "n_predict": 2, "n_probs": 3})
        likeliest = [prob.token_id for prob in told.completion_probabilities[0].probs]
        assert likeliest == np.argsort(-tiny.logits([7]))[:3].tolist()
        assert len(told.completion_probabilities) == 2

        guided = greedy(5, guidance_scale=3, negative_prompt="no", ignore_eos=True)
        drawn = (await generator.complete([7, 8], guided)).token_ids
    for count, token in enumerate(drawn):
        own, negative = (
            tiny.logits(ids + drawn[:count]) for ids in ([7, 8], tiny.chat.raw_ids("no"))
        )
        assert token == (negative + 3 * (own - negative)).argmax()


@on_device
async def test_the_models_own_probabilities_are_reported_whatever_the_samplers(tiny):
    logits = np.float64(tiny.logits([7]))
    expected = np.sort(np.exp(logits) / np.exp(logits).sum())[::-1][:4]
    asked = {"n_predict": 1, "n_probs": 4, "post_sampling_probs": False}
    async with generating(tiny) as generator:
        for params in [
            {"temperature": 0},
            {"temperature": 2, "top_k": 2, "grammar": 'root ::= "x"'},
        ]:
            (token,) = (await generator.complete([7], asked | params)).completion_probabilities
            assert_close([prob.prob for prob in token.probs], expected, 1e-4)


def pieces_of(tiny, data, *, then=(), cancelled=False, **params):
    """What an answer makes of one token for each byte."""
    by_bytes = {tiny.chat.tokenizer.token_bytes(n): n for n in range(320)}
    tokens, events = [*(by_bytes[bytes([byte])] for byte in data), *then], []
    params = CompletionParams(n_predict=len(tokens) + cancelled, **params)
    answer = Answer([7], params, tiny.chat, room=99, emit=events.append)
    for token in tokens:
        if not answer.finished:
            answer.add(token, None)
    answer.finish(cancelled=cancelled)
    *pieces, result = events
    assert "".join(piece.text for piece in pieces) == result.text
    return pieces, result


def test_characters_stream_whole_and_the_end_token_is_not_text(tiny):
    pieces, result = pieces_of(tiny, bytes.fromhex("20 F0 9F A7 AA 21"), then=[END_OF_TURN])
    assert [piece.text for piece in pieces] == [" ", "", "", "", "\U0001f9ea", "!", ""]
    assert (result.stopped_eos, result.stopped_limit) == (True, False)


def test_stop_strings_end_the_text_and_a_false_start_is_released(tiny):
    cases = [("ok END x", "ok ", "END"), ("ok ENough", "ok ENough", ""), ("ok EN", "ok EN", "")]
    for said, text, word in cases:
        _, result = pieces_of(tiny, said.encode(), stop=("END",))
        assert (result.text, result.stopping_word) == (text, word)
        assert (result.stopped_word, result.stopped_limit) == (bool(word), not word)
    pieces, result = pieces_of(tiny, b"aE", stop=("END",), cancelled=True)
    assert pieces[-1] == Piece(text="E", token_id=None)
    assert (result.text, result.cancelled, result.stopped_limit) == ("aE", True, False)


@families("llama", "qwen3.5")
@on_device
async def test_a_batch_runs_side_by_side_and_equals_each_prompt_alone(tiny):
    prompts = [random_ids(count, seed=count) for count in (5, 1, 30, 9, 4)]
    counts = [6, 0, 3, 4, 2]
    async with generating(tiny, n_parallel=3) as generator:
        rows = count_rows(generator)
        results = await generator.complete_batch(prompts, [greedy(count) for count in counts])
        assert rows[:4] == [36, 2, 2, 1]
        for ids, count, result in zip(prompts, counts, results, strict=True):
            assert result.token_ids == expected_tokens(tiny, ids, count)
        events = generator.generate_batch(prompts[:2], greedy(2))
        assert [n async for n, event in events if isinstance(event, Piece)] == [0, 1, 0, 1]
        assert await generator.complete_batch([]) == []


@families("llama", "qwen3.5")
@on_device
async def test_stopped_abandoned_and_cancelled_calls_leave_the_context_right(tiny):
    ids, endless = random_ids(20), greedy(ignore_eos=True)

    async def assert_right():
        held = generator.tokens
        assert_close(await generator.step(9), tiny.logits([*held, 9]))

    async with generating(tiny) as generator:
        async for event in generator.generate(ids, endless):
            generator.stop()
            result = event
        assert (result.cancelled, result.stopped_limit) == (True, False)
        assert 0 < result.tokens_predicted < 400
        await assert_right()

        async for _ in generator.generate(ids, endless):
            break
        await generator.rewind(len(ids))
        await assert_right()

        for turns in range(0, 24, 3):  # so that it lands at one wait after another
            task = asyncio.ensure_future(generator.complete(random_ids(12, turns), endless))
            for _ in range(turns):
                await asyncio.sleep(0)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            await generator.advance(4)
            await assert_right()


@on_device
async def test_overlapping_calls_wait_their_turn(tiny):
    async with generating(tiny) as generator:
        first, logits, second = await asyncio.gather(
            generator.complete([7], greedy(4)),
            generator.logits([9, 10]),
            generator.complete([8], greedy(4)),
        )
        assert first.token_ids == expected_tokens(tiny, [7], 4)
        assert second.token_ids == expected_tokens(tiny, [8], 4)
        assert_close(logits, tiny.logits([9, 10]))

        drawn = []
        async for token in generator.stream_tokens([7], greedy(4)):
            drawn.append(token)
            assert_close(await generator.logits([9, 10]), logits)
        assert drawn == first.token_ids

        running = asyncio.ensure_future(generator.logits(random_ids(30)))
        await asyncio.sleep(0)
    with pytest.raises(TunetabError, match="released"):
        await running
    with pytest.raises(TunetabError, match="released"):
        await generator.complete([7])


@on_device
async def test_refusals_leave_the_context_as_it_was_and_a_full_one_is_reported(tiny):
    refusals = [
        ([7] * 7, None, "has 7 tokens and the context holds 6"),
        ("", None, "empty"),
        ([], None, "empty"),
        ([331], None, "331 is not a token id"),
        ([1.5], None, "1.5 is not a token id"),
        ([*MESSAGES, 7], None, "mixture"),
        (b"hi", None, "not bytes"),
        (None, None, "not NoneType"),
        ({"prompt": "hi"}, None, 'one key "messages"'),
        ([7], {"top_p": 2}, "top_p cannot be 2"),
        ([7], {"n_threads": 2}, "n_threads has no meaning here"),
        ([7], {"grammar": "root ::= missing"}, "missing"),
        ([7], {"guidance_scale": 2}, "n_parallel of at least 2"),
    ]
    async with generating(tiny, n_ctx=6) as generator:
        await generator.advance([7, 8])
        for prompt, params, message in refusals:
            with pytest.raises(TunetabError, match=message):
                await generator.complete(prompt, params)
        with pytest.raises(TunetabError, match="7 tokens do not fit a context of 6"):
            await generator.step([7] * 5)
        with pytest.raises(TunetabError, match="list of prompts"):
            await generator.complete_batch("hi")
        with pytest.raises(TunetabError, match="2 prompts came with 1"):
            await generator.complete_batch([[7], [8]], [greedy(1)])
        result = await generator.complete([7, 8, 9], greedy())
    assert (result.token_ids, result.tokens_cached) == (expected_tokens(tiny, [7, 8, 9], 4), 2)
    assert (result.truncated, result.stopped_limit) == (True, True)


@on_device
async def test_bench_runs_real_parallel_sequences_and_keeps_the_conversation(tiny):
    async with generating(tiny) as generator:
        await generator.advance([7, 8])
        result = await generator.bench(pp=8, tg=3, pl=2, nr=2)
        assert generator.tokens == [7, 8]
        with pytest.raises(TunetabError, match="pl must be"):
            await generator.bench(pl=0)
    assert (result.pp, result.tg, result.pl, result.decode_steps) == (8, 3, 2, 6)
    assert result.parameters == tiny.base.num_parameters()
    for spread in (result.prefill_tokens_per_second, result.decode_tokens_per_second):
        assert len(spread.samples) == 2
        assert spread.mean == pytest.approx(np.mean(spread.samples))
