"""The token loop on a real context, whose recurrent layers cannot simply forget a step."""

from contextlib import aclosing

import pytest
import torch

from oracle import relative_error
from portable.sampling import keep_in_flight
from tiny_runs import loaded_tiny_model, on_device, reference_model
from tunetab.generation.completion import CompletionParams
from tunetab.generation.context import Context
from tunetab.generation.decoding import Run, decode
from tunetab.generation.sampling.device import DeviceSampler
from tunetab.generation.sampling.lexicon import Lexicon
from tunetab.generation.sampling.sampler import Sampler

PROMPT, NEGATIVE = list(range(10, 22)), [40, 41, 42]


@pytest.fixture(scope="module")
def tiny(native, store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    settings = {"family": "qwen3.5", "tie_word_embeddings": False}
    with loaded_tiny_model(native, store, folder, **settings) as loaded:
        yield loaded


@on_device
async def test_guided_tokens_are_those_of_transformers_and_a_stop_leaves_the_cache_right(tiny):
    model, vocab_size = reference_model(tiny.folder), tiny.model.config.vocab_size

    @torch.no_grad()
    def logits_after(ids):
        return model(torch.tensor([ids])).logits[0, -1]

    expected = []
    for _ in range(6):
        own, other = (logits_after(ids + expected).log_softmax(-1) for ids in (PROMPT, NEGATIVE))
        expected.append(int((other + 2.5 * (own - other)).argmax()))

    context = await Context.create(tiny.model, n_ctx=32, n_parallel=2)
    gpu = await DeviceSampler.create(
        tiny.model.device, context.logits, context.drawn, vocab_size=vocab_size
    )
    keep_in_flight(gpu, 3)
    for sequence, ids in zip(context.sequences, (PROMPT, NEGATIVE), strict=True):
        await context.feed(sequence, ids, row=sequence.slot)
    params = CompletionParams(temperature=0, guidance_scale=2.5)
    sampler = Sampler(params, Lexicon(tiny.chat, vocab_size), PROMPT)
    own, negative = context.sequences
    drawn = []
    async with aclosing(
        decode(context, gpu, [Run(own, sampler, most=20, negative=negative)])
    ) as tokens:
        while len(drawn) < 6:
            drawn.append((await anext(tokens)).token)
        assert own.computed > len(own.tokens) + 2
    assert drawn == expected
    assert (own.tokens, negative.tokens) == (PROMPT + drawn[:-1], NEGATIVE + drawn[:-1])
    logits = await context.advance([77])
    assert relative_error(logits, logits_after([*PROMPT, *drawn[:-1], 77]).numpy()) < 1e-4
    gpu.dispose()
    context.dispose()
