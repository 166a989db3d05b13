"""A GGUF base against transformers + PEFT on the values that the `gguf` package unpacks."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from gguf_files import convert
from oracle import Oracle, assert_pairs_close, random_sample, relative_error
from portable import training


@pytest.fixture
def pair(checkpoint, store, path, tmp_path, family):
    unpacked = tmp_path / "unpacked"
    draft = convert(checkpoint(family), matrix_type=lambda name: Type.Q8_0, unpacked=unpacked)
    return store.open(draft.write(path)), Oracle(unpacked)


# These two have rows or columns in another order. The adapter is always in Hugging Face's.
@pytest.mark.parametrize("family", ["llama3", "qwen3.5"])
def test_logits_and_gradients_of_an_adapter(native, pair, family):
    source, oracle = pair
    reordered = [name for name, entry in source.manifest.tensors.items() if entry.column_blocks]
    assert len(reordered) == (2 if family == "qwen3.5" else 0)
    sample = random_sample(np.random.default_rng(0), 40, prompt=5)
    ids = sample.input_ids

    prefilled, decoded = native.run(
        training.logits_after, source, oracle.weights(), [ids[:-1], ids[-1:]]
    )
    assert relative_error([prefilled, decoded], oracle.logits(ids)[-2:]) <= 1e-4

    gradients, _, _ = native.run(training.train, source, oracle.weights(), [[[sample]]], {})
    assert_pairs_close(gradients, oracle.gradients([[sample]]), 1e-4)
