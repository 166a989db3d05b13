"""The samplers that need no device."""

import asyncio
import random

import numpy as np
import pytest
import torch
import transformers

import sampling_reference as reference
from portable.sampling import make_lexicon
from tunetab.generation.completion import CompletionParams
from tunetab.generation.sampling.candidates import Candidates
from tunetab.generation.sampling.pace import Pace
from tunetab.generation.sampling.repetition import RepeatFinder
from tunetab.generation.sampling.sampler import Sampler

P = np.array([0.5, 0.25, 0.15, 0.07, 0.03])
OFF = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}


@pytest.fixture
def distribution(native, tokenizer_json):
    def of(logits, **given):
        params = CompletionParams(**OFF | given, n_probs=len(logits))
        sampler = Sampler(params, make_lexicon(tokenizer_json, len(logits)), [0])
        nothing = Candidates(np.empty(0, np.intp), np.empty(0))
        choice = native.run(lambda _: sampler.choose(nothing, lambda: asyncio.sleep(0, logits)))
        return {item.token_id: item.prob for item in choice.probs}

    return of


@pytest.mark.parametrize(
    ("params", "first", "expected"),
    [
        ({}, 0, P),
        ({"top_p": 0.7, "temperature": 2}, 0, [0.5858, 0.4142]),
        ({"min_p": 0.2}, 0, P[:3] / 0.9),
        ({"typical_p": 0.2}, 1, [1]),
        ({"xtc_probability": 1, "xtc_threshold": 0.12}, 2, [0.6, 0.28, 0.12]),
        ({"xtc_probability": 1, "xtc_threshold": 0.3}, 0, P),
        ({"xtc_probability": 1, "xtc_threshold": 0.12, "temperature": 0}, 2, [1]),
        ({"min_p": 0.2, "temperature": 1e9}, 0, [1 / 3] * 3),
        ({"min_p": 0.5}, 0, [2 / 3, 1 / 3]),
        ({"top_p": 0.75}, 0, [2 / 3, 1 / 3]),
        ({"top_k": 2}, 0, [2 / 3, 1 / 3]),
        ({"top_k": 2, "top_p": 0.6}, 0, [1]),
        ({"top_k": 99}, 0, P),
        ({"top_p": 0}, 0, [1]),
        ({"min_p": 1}, 0, [1]),
        ({"temperature": 0}, 0, [1]),
        ({"temperature": 1e-30}, 0, [1, 0, 0, 0, 0]),
        # mu starts at 3 bits, which is a probability of 1/8.
        ({"mirostat": 2, "mirostat_tau": 1.5, "top_k": 1}, 0, P[:3] / 0.9),
        ({"mirostat": 2, "mirostat_tau": 0}, 0, [1]),
        ({"mirostat": 1, "mirostat_tau": 1e6}, 0, P),
    ],
)
def test_worked_distributions(distribution, params, first, expected):
    probs = distribution(np.log(P).astype(np.float32), **params)
    assert probs == pytest.approx(dict(enumerate(expected, first)), abs=5e-5)


def test_mirostat_takes_equal_logits(distribution):
    for version in (1, 2):
        assert distribution(np.zeros(4, np.float32), mirostat=version) == dict.fromkeys(
            range(4), 0.25
        )


@pytest.mark.parametrize("top_k", [0, 40, 3000])
@pytest.mark.parametrize(
    ("typical_p", "top_p", "min_p"), [(1, 0.95, 0.05), (1, 0.9, 0), (0.6, 0.9, 0.001), (1, 1, 0.01)]
)
def test_the_filters_match_the_warpers_of_transformers(
    distribution, top_k, typical_p, top_p, min_p
):
    logits = 2 * np.random.default_rng(0).standard_normal(10_007, np.float32)
    scores = torch.tensor(logits, dtype=torch.float64)[None]
    for warper in [
        transformers.TopKLogitsWarper(top_k or len(logits)),
        *([transformers.TypicalLogitsWarper(typical_p)] if typical_p < 1 else []),
        transformers.TopPLogitsWarper(top_p),
        transformers.MinPLogitsWarper(min_p),
        transformers.TemperatureLogitsWarper(0.8),
    ]:
        scores = warper(None, scores)
    expected = scores.softmax(-1)[0].numpy()
    probs = distribution(
        logits, top_k=top_k, typical_p=typical_p, top_p=top_p, min_p=min_p, temperature=0.8
    )
    assert sorted(probs) == np.flatnonzero(expected).tolist()
    assert list(probs.values()) == pytest.approx(expected[list(probs)], rel=1e-9)


def test_dry_matches_a_direct_search_as_the_text_grows():
    texts = [b"a", b"b", b"ca", b"x:", b"\xc3", b"\xa9b"]
    chance, penalized = random.Random(0), 0
    for _ in range(150):
        params = CompletionParams(
            dry_multiplier=0.8,
            dry_allowed_length=chance.choice([0, 1, 2, 2]),
            dry_penalty_last_n=chance.choice([-1, -1, 2, 9]),
            dry_sequence_breakers=chance.choice([(), (":",), ("bca", "é")]),
        )
        tokens = chance.choices(range(6), [9, 9, 2, 1, 1, 1], k=24)
        start = chance.randrange(1, 24)
        finder = RepeatFinder(params, tokens[:start], texts.__getitem__)
        for length in range(start, 24):
            losses = finder.losses()
            expected = reference.dry_losses(tokens[:length], params, texts.__getitem__)
            assert losses == pytest.approx(expected)
            penalized += len(losses)
            finder.append(tokens[length])
    assert penalized > 1000


def test_dry_stays_finite_on_an_endless_repeat():
    finder = RepeatFinder(CompletionParams(dry_multiplier=1), [5] * 3000, lambda _: b"a")
    assert finder.losses() == {5: pytest.approx(1e30)}


@pytest.mark.parametrize(
    ("step", "readback", "tick"),
    [(0.0015, 0.001, 0), (0.03, 0.001, 0), (0.0015, 0.1, 0), (0.0015, 0.1, 0.1), (0.02, 0.1, 0.1)],
)
def test_the_pace_keeps_a_simulated_gpu_busy_with_few_steps_in_flight(step, readback, tick):
    """With a `tick`, readbacks arrive only at its multiples, as in Firefox."""
    pace = Pace(software=False)
    pace.readback_seconds = readback
    now = free_at = 0.0
    flights, arrivals = [], []
    while len(arrivals) < 60:
        while len(flights) < pace.bursts_in_flight:
            free_at = max(now, free_at) + pace.burst * step
            flights.append(
                (pace.burst, (free_at // tick + 1) * tick if tick else free_at + readback)
            )
        steps, now = flights.pop(0)
        pace.arrived(steps, at=now)
        arrivals.append((now, steps))
    (began, _), *settled = arrivals[20:]
    assert sum(steps for _, steps in settled) * step > 0.95 * (now - began)
    assert max(steps for _, steps in settled) * step <= max(2.5 * readback, step) + 0.005
