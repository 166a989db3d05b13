"""Greedy output of SmolLM2-135M-Instruct against transformers'."""

import pytest
import tokenizers
import torch

from portable.generation import greedy_tokens
from tiny_runs import reference_model

PROMPTS = ["Once upon a time", "def fibonacci(n):", "The three primary colours are"]
TOKENS = 32


@pytest.fixture(scope="module")
def greedy_choices(smollm2):
    """What transformers picks at each place of an answer. Only its own greedy answer matches."""
    tokenizer = tokenizers.Tokenizer.from_file(str(smollm2 / "tokenizer.json"))
    model = reference_model(smollm2)

    @torch.no_grad()
    def choose(prompt, answer):
        ids = torch.tensor([tokenizer.encode(prompt).ids + answer[:-1]])
        return model(ids).logits[0, -len(answer) :].argmax(-1).tolist()

    return choose


def test_greedy_output_equals_that_of_transformers(host, store, smollm2, greedy_choices):
    source = store.open(smollm2)
    together, alone = host.run(greedy_tokens, source, PROMPTS, together=TOKENS, alone=3)
    for prompt, answer in zip(PROMPTS, together, strict=True):
        assert len(answer) == TOKENS
        assert answer == greedy_choices(prompt, answer)
    assert alone == together[0][:3]
