from contextlib import asynccontextmanager

import numpy as np
import pytest
import transformers

from tiny_runs import (
    loaded_tiny_model,
    on_device,
    random_lora,
    reference_greedy,
    reference_model,
    write_files,
)
from tiny_tokenizer import END_OF_TURN
from tunetab.errors import TunetabError
from tunetab.formats.peft import write_peft
from tunetab.generation import generator as generator_module
from tunetab.generation.completion import CompletionParams, Piece
from tunetab.generation.generator import Generator
from tunetab.models.lora import Adapter

MESSAGES = [{"role": "user", "content": "what is the answer to this question?"}]


@pytest.fixture(scope="module")
def tiny(native, store, tmp_path_factory):
    # With tied embeddings a random model only repeats its last token.
    folder = tmp_path_factory.mktemp("model")
    with loaded_tiny_model(native, store, folder, tie_word_embeddings=False) as loaded:
        yield loaded


@asynccontextmanager
async def generating(tiny, adapter=None, **options):
    generator = await Generator.create(tiny.model, tiny.chat, adapter, **options)
    try:
        yield generator
    finally:
        generator.dispose()


def greedy(count=-1, **params):
    return CompletionParams(temperature=0, n_predict=count, **params)


def script(generator, tokens):
    """Makes the model say `tokens`, which no random one would, by raising each one's logit."""
    advance, remaining = generator.context.advance, iter(tokens)

    async def steered(ids):
        logits = await advance(ids)
        logits[next(remaining)] = 1000
        return logits

    generator.context.advance = steered


def byte_ids(tiny, data):
    by_bytes = {tiny.chat.tokenizer.token_bytes(n): n for n in range(320)}
    return [by_bytes[bytes([byte])] for byte in data]


async def stream(generator, prompt, params):
    *pieces, result = [event async for event in generator.generate(prompt, params)]
    assert "".join(piece.text for piece in pieces) == result.text
    assert [piece.token_id for piece in pieces] == result.token_ids
    return [piece.text for piece in pieces], result


@on_device
async def test_greedy_output_equals_that_of_transformers(tiny, monkeypatch):
    monkeypatch.setattr(generator_module, "PROMPT_PART", 5)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny.folder)
    model = reference_model(tiny.folder)
    templated = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    prompts = [(MESSAGES, templated), ("the cat", tokenizer.encode("the cat")), ([7], [7])]
    async with generating(tiny) as generator:
        for prompt, ids in prompts:
            _, result = await stream(generator, prompt, greedy(16))
            expected = reference_greedy(model, ids, 16, stop_ids=tiny.chat.stop_ids)
            assert len(set(expected)) > 4
            assert result.token_ids == expected
            assert result.text == tokenizer.decode(expected)
            assert (result.tokens_evaluated, result.tokens_predicted) == (len(ids), 16)
            assert (result.stopped_limit, result.truncated) == (True, False)


@on_device
async def test_an_adapter_gives_the_tokens_of_peft_and_scale_zero_those_of_the_base(tiny, tmp_path):
    weights, ids = random_lora(tiny.model.config, alpha=12), tiny.chat.prompt_ids(MESSAGES)
    folder = write_files(tmp_path, write_peft(weights, base_model=""))
    tuned = reference_greedy(reference_model(tiny.folder, folder), ids, 8)
    base = reference_greedy(reference_model(tiny.folder), ids, 8)
    assert tuned != base
    adapter = await Adapter.create(tiny.model, weights)
    async with generating(tiny, adapter) as generator:
        for scale, expected in [(1, tuned), (0, base), (1, tuned)]:
            generator.context.adapter_scale = scale
            result = await generator.complete(ids, greedy(8))
            assert (result.token_ids, result.tokens_cached) == (expected, 0)
    adapter.dispose()


@on_device
async def test_a_common_prefix_is_reused_and_changes_nothing(tiny):
    model, ids = reference_model(tiny.folder), list(range(10, 30))
    async with generating(tiny) as generator:
        filled = await generator.complete(ids, greedy(0))
        assert (filled.token_ids, filled.text, generator.context.tokens) == ([], "", ids)
        for prompt, cached in [([*ids, 5, 6], 20), (ids, 19), ([*ids[:8], 99, *ids[9:]], 8)]:
            result = await generator.complete(prompt, greedy(4))
            assert (result.tokens_cached, result.timings.prompt_n) == (cached, len(prompt) - cached)
            assert result.token_ids == reference_greedy(model, prompt, 4)


@on_device
async def test_a_seed_repeats_a_sampled_answer(tiny):
    async with generating(tiny) as generator:
        params = [CompletionParams(n_predict=8, seed=seed) for seed in (0, 0, 1)]
        first, again, other = [(await generator.complete("hi", p)).token_ids for p in params]
    assert first == again != other


@on_device
async def test_characters_stream_whole_and_the_end_token_is_not_text(tiny):
    async with generating(tiny) as generator:
        script(generator, [*byte_ids(tiny, bytes.fromhex("20 F0 9F A7 AA 21")), END_OF_TURN])
        texts, result = await stream(generator, "hi", greedy())
    assert texts == [" ", "", "", "", "\U0001f9ea", "!", ""]
    assert (result.stopped_eos, result.stopped_limit) == (True, False)
    assert result.token_ids[-1] == END_OF_TURN


@on_device
async def test_ignore_eos_never_draws_an_end_token(tiny):
    async with generating(tiny) as generator:
        script(generator, [END_OF_TURN] * 3)
        result = await generator.complete("hi", greedy(3, ignore_eos=True))
    assert len(result.token_ids) == 3
    assert not tiny.chat.stop_ids & {*result.token_ids}


@on_device
async def test_stop_strings_end_the_text_and_a_false_start_is_released(tiny):
    cases = [("ok END x", "ok ", "END"), ("ok ENough", "ok ENough", ""), ("ok EN", "ok EN", "")]
    async with generating(tiny) as generator:
        for said, text, word in cases:
            vars(generator.context).pop("advance", None)
            script(generator, byte_ids(tiny, said.encode()))
            _, result = await stream(generator, "hi", greedy(len(said), stop=("END",)))
            assert (result.text, result.stopping_word) == (text, word)
            assert (result.stopped_word, result.stopped_limit) == (bool(word), not word)


@on_device
async def test_a_stop_or_a_new_completion_cancels_and_leaves_the_context_usable(tiny):
    expected = reference_greedy(reference_model(tiny.folder), [7], 4)
    async with generating(tiny) as generator:
        older = generator.generate([8, 9], greedy())
        await anext(older)
        assert (await generator.complete([7], greedy(4))).token_ids == expected
        assert (await anext(older)).cancelled

        script(generator, byte_ids(tiny, b"aEN"))
        events = []
        async for event in generator.generate([7], greedy(stop=("END",))):
            events.append(event)
            if len(events) == 2:
                generator.stop()
    assert events[-2] == Piece(text="E", token_id=None)
    assert (events[-1].text, events[-1].cancelled, events[-1].stopped_limit) == ("aE", True, False)


@on_device
async def test_the_limits_of_the_context(tiny):
    refusals = [
        ([7] * 7, "has 7 tokens and the context holds 6"),
        ("", "empty"),
        ([], "empty"),
        ([331], "331 is not a token id"),
        ([1.5], "1.5 is not a token id"),
        ([*MESSAGES, 7], "mixture"),
    ]
    async with generating(tiny, n_ctx=6) as generator:
        for prompt, message in refusals:
            with pytest.raises(TunetabError, match=message):
                await generator.complete(prompt)
        result = await generator.complete(np.array([7, 8, 9]), greedy())
    assert result.token_ids == reference_greedy(reference_model(tiny.folder), [7, 8, 9], 4)
    assert (result.truncated, result.stopped_limit) == (True, True)
