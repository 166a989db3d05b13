"""The whole engine against transformers + PEFT in f32, from one adapter whose B is not zero."""

import numpy as np
import pytest

from multimodal import save_tiny_multimodal
from oracle import Oracle, assert_pairs_close, random_sample, relative_error
from portable.training import logits_after, steps, train
from tiny_models import FAMILIES, save_tiny_model
from tunetab.training.optimizer import AdamW
from tunetab.training.packing import Sample


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Qwen3.5 comes as it is published: multimodal, with tensors that we skip."""
    savers = dict.fromkeys(FAMILIES, save_tiny_model) | {"qwen3.5": save_tiny_multimodal}
    return {name: save(tmp_path_factory.mktemp(name), name) for name, save in savers.items()}


def _updates(count):
    """Uneven samples with prompts, in two batches an update; a batch spills over 128 rows."""
    random = np.random.default_rng(0)
    first = [[random_sample(random, 70, prompt=5), random_sample(random, 66)]]
    rest = [
        [
            [random_sample(random, 24, prompt=5), random_sample(random, 3)],
            [random_sample(random, 9)],
        ]
        for _ in range(3)
    ]
    return [first, *(rest[step % 3] for step in range(count - 1))]


def _assert_trains_alike(host, source, oracle, *, count=10, kernels=None, **options):
    updates = _updates(count)
    options = {"optimizer": AdamW(lr=3e-3), "max_batch_tokens": 128} | options

    gradients, results, final = host.run(train, source, oracle.weights(), updates, options, kernels)

    assert_pairs_close(gradients, oracle.gradients(updates[0]), 1e-4)
    expected = oracle.train(updates, options["optimizer"])
    actual = [(result.loss, result.gradient_norm) for result in results]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3, equal_nan=False)
    assert_pairs_close(final.pairs, oracle.weights().pairs, 1e-3)


def _assert_logits_alike(host, source, oracle, kernels=None):
    ids = random_sample(np.random.default_rng(1), 75).input_ids
    ends = [1, 2, 68, 69, 70, 72, 75]
    pieces = [ids[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    logits = host.run(logits_after, source, oracle.weights(), pieces, kernels)

    for ours, theirs in zip(logits, oracle.logits(ids)[np.array(ends) - 1], strict=True):
        assert relative_error(ours, theirs) <= 1e-4


@pytest.mark.parametrize("family", FAMILIES)
def test_cached_logits(host, store, folders, family):
    _assert_logits_alike(host, store.open(str(folders[family])), Oracle(folders[family]))


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_and_ten_losses(host, store, folders, family):
    _assert_trains_alike(host, store.open(str(folders[family])), Oracle(folders[family]))


@pytest.mark.parametrize("family", ["qwen3.5", "gemma3"])
def test_recomputation(native, store, folders, family):
    folder = folders[family]
    _assert_trains_alike(native, store.open(str(folder)), Oracle(folder), count=2, recompute=True)


def test_the_kernels_of_real_gpus(native, store, folders):
    folder = folders["qwen3.5"]
    _assert_logits_alike(native, store.open(str(folder)), Oracle(folder), "gpu")
    _assert_trains_alike(native, store.open(str(folder)), Oracle(folder), count=2, kernels="gpu")


def test_chosen_layers_and_modules_with_every_optimiser_setting(native, store, folders):
    oracle = Oracle(
        folders["llama"],
        rank=1,
        alpha=3,
        use_rslora=True,
        target_modules=["k_proj", "down_proj"],
        layers_to_transform=[1],
    )
    optimizer = AdamW(lr=1e-2, beta1=0.5, beta2=0.9, eps=1e-3, weight_decay=2, max_norm=0.05)
    _assert_trains_alike(native, store.open(str(folders["llama"])), oracle, optimizer=optimizer)


def test_first_losses_of_the_real_model(native, store, smollm2):
    from tokenizers import Tokenizer

    text = "The kettle boiled, so she poured the water over the tea leaves and waited."
    ids = Tokenizer.from_file(str(smollm2 / "tokenizer.json")).encode(text).ids
    updates = [[[Sample.from_labels(ids, ids)]]] * 3
    oracle = Oracle(smollm2, rank=16, alpha=32, b_scale=0.003)
    options = {"optimizer": AdamW(), "max_length": len(ids), "max_batch_tokens": len(ids)}

    results = native.run(steps, store.open(str(smollm2)), oracle.weights(), updates, options)

    actual = [result.loss for result in results]
    expected = [loss for loss, _ in oracle.train(updates, AdamW())]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3, equal_nan=False)
    assert expected[-1] < expected[0] - 0.1
