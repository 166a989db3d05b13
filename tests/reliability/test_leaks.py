import pytest

from portable.long_use import chat_turns, loads_and_releases, training_steps
from tiny_runs import random_lora, save_tiny_chat_model
from tunetab.models.config import read_config

# The interpreter's caches and free lists come and go by this much, at any length.
NOISE = {"Python blocks": 300, "allocated bytes": 32 << 10}


@pytest.fixture(scope="module")
def source(store, tmp_path_factory):
    return store.open(save_tiny_chat_model(tmp_path_factory.mktemp("model"), family="qwen3.5"))


@pytest.mark.parametrize(
    ("work", "warm_up", "short", "long"),
    [(training_steps, 21, 20, 2000), (chat_turns, 12, 12, 200), (loads_and_releases, 2, 2, 20)],
)
def test_long_use_leaks_nothing(host, source, at_full_length, work, warm_up, short, long):
    weights = random_lora(read_config(source.manifest.config))
    rounds = long if at_full_length else short
    before, after = host.run(work, source, weights, warm_up=warm_up, rounds=rounds)
    print(work.__name__, rounds, before, after)
    grown = {name: after[name] - before[name] for name in before}
    assert {name: more for name, more in grown.items() if more > NOISE.get(name, 0)} == {}
