import numpy as np
import pytest
import torch
import transformers

from tunetab.errors import TunetabError
from tunetab.formats.settings import with_settings
from tunetab.generation.completion import CompletionParams, read_completion_params
from tunetab.generation.sampling import Sampler
from tunetab.generation.stopping import StopFilter

P = np.array([0.5, 0.25, 0.15, 0.07, 0.03])
LOGITS = np.log(P).astype(np.float32)
OFF = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}


def sampler(banned=(), **params):
    return Sampler(CompletionParams(**OFF | params), banned=banned)


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, P),
        ({"top_p": 0.7, "temperature": 2}, [0.5858, 0.4142]),
        ({"min_p": 0.2}, P[:3] / 0.9),
        ({"min_p": 0.2, "temperature": 1e9}, [1 / 3] * 3),
        ({"top_k": 2}, [2 / 3, 1 / 3]),
        ({"top_k": 2, "top_p": 0.6}, [1]),
        ({"top_k": 99}, P),
        ({"top_p": 0}, [1]),
        ({"min_p": 1}, [1]),
        ({"temperature": 0}, [1]),
        ({"temperature": -1}, [1]),
        ({"temperature": 1e-30}, [1, 0, 0, 0, 0]),
    ],
)
def test_worked_distributions(params, expected):
    ids, probabilities = sampler(**params).distribution(LOGITS)
    assert ids.tolist() == list(range(len(expected)))
    assert probabilities == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize("top_k", [0, 40, 3000])
@pytest.mark.parametrize(("top_p", "min_p"), [(0.95, 0.05), (0.9, 0), (0.3, 0.001), (1, 0.01)])
def test_a_whole_vocabulary_matches_the_warpers_of_transformers(top_k, top_p, min_p):
    logits = 2 * np.random.default_rng(0).standard_normal(50_000, np.float32)
    scores = torch.tensor(logits, dtype=torch.float64)[None]
    for warper in [
        transformers.TopKLogitsWarper(top_k or len(logits)),
        transformers.TopPLogitsWarper(top_p),
        transformers.MinPLogitsWarper(min_p),
        transformers.TemperatureLogitsWarper(0.8),
    ]:
        scores = warper(None, scores)
    expected = scores.softmax(-1)[0].numpy()
    ours = sampler(top_k=top_k, top_p=top_p, min_p=min_p, temperature=0.8)
    ids, probabilities = ours.distribution(logits)
    assert ids.tolist() == np.flatnonzero(expected).tolist()
    assert probabilities == pytest.approx(expected[ids], rel=1e-9)


def draws(count, **params):
    drawing = sampler(**params)
    return [drawing.draw(LOGITS) for _ in range(count)]


def test_draws_follow_the_distribution():
    assert np.bincount(draws(5000, seed=0)) / 5000 == pytest.approx(P, abs=0.02)


def test_a_seed_repeats_and_minus_one_does_not():
    assert draws(60, seed=0) == draws(60, seed=0) != draws(60, seed=1)
    assert draws(60) != draws(60)


def test_banned_ids_are_never_drawn():
    assert set(draws(300, banned=[0, 4], seed=0)) == {1, 2, 3}
    assert draws(1, banned=[0], temperature=0) == [1]


@pytest.mark.parametrize("temperature", [0, 1])
def test_nan_logits_are_refused(temperature):
    with pytest.raises(TunetabError, match="NaN"):
        sampler(temperature=temperature).draw(np.array([0, np.nan], np.float32))


@pytest.mark.parametrize(
    ("stops", "pieces", "shown", "found"),
    [
        (["END"], ["ok E", "ND x"], ["ok ", "", ""], "END"),
        (["END"], ["ok E", "Nough"], ["ok ", "ENough", ""], None),
        (["END"], ["ok EN"], ["ok ", "EN"], None),
        (["END"], ["EE", "N", "D", "more"], ["E", "", "", "", ""], "END"),
        (["aab"], ["aa", "a", "b"], ["", "a", "", ""], "aab"),
        (["later", "soon"], ["a soon later"], ["a ", ""], "soon"),
        ([], ["a", "b"], ["a", "b", ""], None),
    ],
)
def test_stop_strings(stops, pieces, shown, found):
    stop_filter = StopFilter(stops)
    assert [*map(stop_filter.push, pieces), stop_filter.flush()] == shown
    assert stop_filter.found == found


@pytest.mark.parametrize(
    ("text", "stop"),
    [("a,b", ("a,b",)), ("[INST]", ("[INST]",)), ("1", ("1",)), ('["\\n", "x"]', ("\n", "x"))],
)
def test_a_stop_string_on_the_command_line_stays_text(text, stop):
    assert with_settings(CompletionParams(), {"stop": text}).stop == stop


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"temprature": 1}, "Did you mean temperature"),
        ({"grammar": "root ::= x"}, "grammar is not supported yet"),
        ({"top_p": 1.5}, "top_p cannot be 1.5"),
        ({"temperature": float("nan")}, "temperature cannot be nan"),
        ({"n_predict": -2}, "n_predict cannot be -2"),
        ({"stop": [""]}, "stop cannot be"),
        ({"stop": "END"}, "stop cannot be"),
    ],
)
def test_bad_parameters_are_named(given, message):
    with pytest.raises(TunetabError, match=message):
        read_completion_params(given)
