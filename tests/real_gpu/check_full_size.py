"""Qwen3.5-0.8B's full shape, with random weights, against transformers + PEFT on a CUDA card.

Too slow for a software adapter, so it runs only when named: pytest tests/real_gpu/check_*.py
"""

import numpy as np
import pytest

from full_size_checkpoint import save_full_size_checkpoint
from oracle import Oracle, random_sample
from portable.served_source import ServedSource
from portable.training import steps
from tunetab.formats.quantization.settings import Quantization
from tunetab.training.optimizer import AdamW


@pytest.fixture(scope="module")
def full_size(store, tmp_path_factory):
    folder = save_full_size_checkpoint(tmp_path_factory.mktemp("qwen"))
    oracle = Oracle(folder, rank=16, alpha=32, b_scale=0.003, device="cuda")
    random = np.random.default_rng(0)
    samples = [random_sample(random, n, prompt=20, vocab=248320) for n in (512, 512, 700, 324)]
    weights, updates = oracle.weights(), [[samples]] * 3
    source = store.open(folder, quantization=Quantization(quantize=False))
    return source, weights, updates, np.array(oracle.train(updates, AdamW()))


def _compare(host, full_size, **options):
    source, weights, updates, expected = full_size
    source = ServedSource(source.manifest) if host.name == "chromium" else source
    results = host.run(steps, source, weights, updates, {"max_length": 700} | options)
    actual = np.array([(result.loss, result.gradient_norm) for result in results])
    print(f"\n{host.name} {options}: ours, then PEFT's loss and norm\n{np.c_[actual, expected]}")
    return actual, expected


def test_losses_and_gradient_norms(host, full_size):
    np.testing.assert_allclose(*_compare(host, full_size), rtol=0, atol=1e-3, equal_nan=False)


def test_f16_products(chromium, full_size):
    """Needs a browser started with the flags of docs/performance.md."""
    actual, expected = _compare(chromium, full_size, dtype="f16")
    np.testing.assert_allclose(actual, expected, rtol=5e-3, equal_nan=False)
