"""Greedy output of SmolLM2-135M-Instruct against transformers'."""

import pytest
import tokenizers
import torch

from portable.generation import greedy_tokens
from tiny_runs import reference_model

PROMPTS = ["Once upon a time", "def fibonacci(n):", "The three primary colours are"]
TOKENS = 32


@pytest.fixture(scope="module")
def expected(smollm2):
    tokenizer = tokenizers.Tokenizer.from_file(str(smollm2 / "tokenizer.json"))
    model, answers = reference_model(smollm2), []
    for prompt in PROMPTS:
        ids = torch.tensor([tokenizer.encode(prompt).ids])
        said = model.generate(ids, do_sample=False, max_new_tokens=TOKENS)
        answers.append(said[0, ids.shape[1] :].tolist())
    assert [len(answer) for answer in answers] == [TOKENS] * len(PROMPTS)
    return answers


def test_greedy_output_equals_that_of_transformers(host, store, smollm2, expected):
    together, alone = host.run(
        greedy_tokens, store.open(smollm2), PROMPTS, together=TOKENS, alone=3
    )
    assert together == expected
    assert alone == expected[0][:3]
