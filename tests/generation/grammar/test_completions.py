from functools import partial

import pytest

from grammar_cases import GRAMMARS, SCHEMAS
from grammar_oracles import is_valid
from tiny_runs import loaded_tiny_model, on_device
from tiny_tokenizer import END_OF_TURN
from tunetab.errors import TunetabError
from tunetab.generation.generator import Generator

CASES = {name: ({"grammar": source}, judge) for name, (source, judge) in GRAMMARS.items()} | {
    name: ({"json_schema": schema}, partial(is_valid, schema)) for name, schema in SCHEMAS.items()
}
# A token is slow on a software adapter, so only the cases with short texts are repeated.
SHORT = ["emoji", "negation", "arithmetic", "brackets", "old tuple", "one of"]
# A random model needs a push to close what it opens.
CLOSING = [[END_OF_TURN, 2.0], *([symbol, 6.0] for symbol in '"]})|')]
CHAINS = [{}, {"top_k": 0, "top_p": 1.0, "min_p": 0.0, "temperature": 1.5}]


@pytest.fixture(scope="module")
def tiny(native, store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    with loaded_tiny_model(native, store, folder, num_hidden_layers=1) as loaded:
        yield loaded


@on_device
async def test_two_hundred_completions_all_parse(tiny):
    cases = [CASES[name] for name in [*CASES, *sorted(SHORT * 30)]]
    params = [
        {**constraint, **CHAINS[seed % 2], "seed": seed, "logit_bias": CLOSING}
        for seed, (constraint, _) in enumerate(cases)
    ]
    generator = await Generator.create(tiny.model, tiny.chat, n_ctx=512, n_parallel=20)
    try:
        with pytest.raises(TunetabError, match="line 1, column 10: the rule x is not defined"):
            await generator.complete("the", {"grammar": "root ::= x"})
        results = await generator.complete_batch(["the"] * len(cases), params)
    finally:
        generator.dispose()

    assert len(results) == 200
    assert [result.text for result in results if not result.stopped_eos] == []
    assert [r.text for r, (_, judge) in zip(results, cases, strict=True) if not judge(r.text)] == []
    assert sum(not result.text.isascii() for result in results) > 50
    assert len({result.text for result in results}) > 80
