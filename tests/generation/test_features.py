"""Embeddings, activations, and the vocabulary."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from conversations import assert_close, families, generating, random_ids
from tiny_runs import on_device
from tunetab.errors import TunetabError
from tunetab.generation.features import normalize
from tunetab.generation.pool import GeneratorPool
from tunetab_server.store import ModelStore

IDS = random_ids(20)


@families("llama", "qwen3.5")
@on_device
async def test_embeddings_are_pooled_hidden_states_after_the_final_norm(tiny):
    states = tiny.hidden_states(IDS)
    pooled = {"none": states, "mean": states.mean(axis=0), "first": states[0], "last": states[-1]}
    async with generating(tiny) as generator:
        assert_close(await generator.embed(IDS), states[-1] / np.linalg.norm(states[-1]))
        for number, (name, expected) in enumerate(pooled.items()):
            for pooling in (name, number):
                embedding = await generator.embed(IDS, pooling_type=pooling, embd_normalize=-1)
                assert_close(embedding, expected)
        with pytest.raises(TunetabError, match="pooling_type cannot be 4"):
            await generator.embed(IDS, pooling_type=4)

        await generator.rewind(17)
        assert await generator.advance(IDS[17]) is None
        assert_close(await generator.advance(IDS[18], embedding=True), states[18])
        assert_close(await generator.step(IDS[19]), tiny.logits(IDS))


@on_device
async def test_a_context_sets_the_defaults_and_chunks_join(tiny):
    states = tiny.hidden_states(IDS)
    async with generating(tiny, n_batch=16, pooling_type=0, embd_normalize=1) as generator:
        assert_close(await generator.embed(IDS), states / np.abs(states).sum(1, keepdims=True))


@on_device
async def test_advancing_never_runs_the_head(tiny):
    async with generating(tiny) as generator:
        await generator.advance(IDS)
        await generator.advance(5, embedding=True)
        assert not (await generator.context.read_logits()).any()


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        (-1, [3, -4]),
        (0, [24570, -32760]),
        (1, [3 / 7, -4 / 7]),
        (2, [0.6, -0.8]),
        (3, [3 / 91 ** (1 / 3), -4 / 91 ** (1 / 3)]),
        (2000, [0.75, -1]),
    ],
)
def test_normalisation(order, expected):
    vectors = normalize(np.float32([[3, -4], [0, 0]]), order)
    np.testing.assert_allclose(vectors, [expected, [0, 0]], rtol=1e-6)


@families("llama", "qwen3.5")
@on_device
async def test_activations_are_those_of_the_frozen_base(tiny):
    seen = {}
    layers = tiny.base.model.layers
    with (
        torch.no_grad(),
        layers[-1].mlp.down_proj.register_forward_pre_hook(lambda _, x: seen.update(down=x[0][0])),
        layers[0].mlp.up_proj.register_forward_pre_hook(lambda _, x: seen.update(up=x[0][0])),
        layers[-1].register_forward_hook(lambda _, x, y: seen.update(last=y[0])),
        layers[0].register_forward_hook(lambda _, x, y: seen.update(first=y[0])),
    ):
        tiny.base(torch.tensor([IDS]))
    async with generating(tiny, tiny.tuned.weights()) as generator:
        last = await generator.activations(IDS)
        first = await generator.activations(IDS, layer=0, module="up_proj")
        assert generator.tokens == []
        for choice, message in [({"layer": 9}, "no layer 9"), ({"module": "fc"}, "no module 'fc'")]:
            with pytest.raises(TunetabError, match=message):
                await generator.activations(IDS, **choice)
    assert first.module == "model.layers.0.mlp.up_proj"
    for ours, name in zip((*last[1:], *first[1:]), ("down", "last", "up", "first"), strict=True):
        assert_close(ours, seen[name].numpy())


@on_device
async def test_the_vocabulary_alone_needs_no_device_and_no_weights(tiny, tmp_path):
    source = ModelStore(tmp_path).open(tiny.folder, weights=False)
    pool = GeneratorPool()
    generator = await pool.open(source, vocab_only=True)
    assert generator.config.vocab_size == 331
    text = " the cat\r\n\U0001f9ea<|im_end|>"
    ids = tokenizers.Tokenizer.from_file(str(tiny.folder / "tokenizer.json")).encode(text).ids
    assert (generator.tokenize(text), generator.detokenize(ids)) == (ids, text)

    messages = [{"role": "system", "content": "no"}, {"role": "user", "content": "a <|im_end|>"}]
    reference = transformers.AutoTokenizer.from_pretrained(tiny.folder)
    other = "{% for m in messages %}[{{ m.role }}] {{ m.content }}{{ eos_token }}{% endfor %}"
    for template in (None, other):
        assert generator.format_chat(messages, template=template) == reference.apply_chat_template(
            messages, chat_template=template, tokenize=False, add_generation_prompt=True
        )

    with pytest.raises(TunetabError, match="error on line 1"):
        generator.format_chat(messages, template="{% for")
    with pytest.raises(TunetabError, match="-1 is not a token id"):
        generator.detokenize([-1])
    with pytest.raises(TunetabError, match="opened with vocab_only"):
        await generator.complete("hi")
    with pytest.raises(TunetabError, match="n_ctx has no use"):
        await pool.open(source, vocab_only=True, n_ctx=8)
    with pytest.raises(TunetabError, match="no GPU device"):
        await pool.open(source)
