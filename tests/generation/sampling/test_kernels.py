"""The GPU's top-k is the true one, in order, whatever the logits."""

import numpy as np
import pytest

from portable.sampling import Job, run_batches, top_candidates

QWEN_VOCABULARY = 248_320


def awkward_logits(size):
    random = np.random.default_rng(size)
    normal = 3 * random.standard_normal(size)
    clustered, at_the_end = normal.copy(), normal.copy()
    clustered[size // 3 :][:200] += 50
    at_the_end[-70:] += 50
    rows = [
        normal,
        clustered,
        at_the_end,
        np.full(size, 1.5),
        np.sort(normal),
        np.sort(normal)[::-1],
        normal.round(),  # ties everywhere
        -np.abs(normal) - 1e4,
        random.choice([0.0, -0.0, -1.0], size),
        normal * 1e30,
    ]
    return np.array(rows, np.float32)


@pytest.mark.parametrize("size", [1, 3, 101, 1025, 49_157, QWEN_VOCABULARY])
def test_candidates_are_the_largest_logits_with_ties_by_lowest_id(host, tokenizer_json, size):
    logits = awkward_logits(size)
    counts = [1, 40, 100]
    found = host.run(top_candidates, tokenizer_json, logits, counts)
    for index, row in enumerate(logits):
        order = np.argsort(-row, kind="stable")
        gaps = row.astype(np.float64) - row.max()
        for count in counts:
            ids, scores, totals = found[count][index]
            assert ids.tolist() == order[:count].tolist()
            assert scores.tolist() == row[ids].tolist()
            for temperature, (low, high) in zip((1, 0.5), totals, strict=True):
                total = np.exp(gaps / temperature).sum()
                assert low * (1 - 1e-12) <= total <= high * (1 + 1e-12)
                assert high - low < 1e-4 * total


def test_logits_that_are_not_finite_give_an_error_and_no_token(host, tokenizer_json):
    chains = [{"temperature": 0}, {}, {"n_probs": 1}, {"logit_bias": [(1030, False)]}]
    jobs = []
    for bits in (0x7FC00000, 0xFFFFFFFF, 0x7F800001, 0x7F800000, 0xFF800000):
        sound = np.zeros((4, 1031), np.float32)
        sound[:, 5] = 30
        broken = sound.copy()
        broken.view(np.uint32)[2, 1030] = bits
        jobs += [Job(broken, chain) for chain in chains]
        jobs.append(Job(sound, {"guidance_scale": 2}, negative_logits=broken))
    for outcome in host.run(run_batches, tokenizer_json, [[job] for job in jobs]):
        assert "NaN or infinity" in outcome.error
        assert outcome.tokens == [5, 5]
        assert max(outcome.fed[0]) < 1031
        assert outcome.held[0] == [7, 5]
