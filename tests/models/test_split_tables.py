import msgspec
import numpy as np

from oracle import Oracle, assert_pairs_close, random_sample, relative_error
from portable.training import logits_after, train
from tiny_models import save_tiny_model
from tunetab.gpu.device import Limits
from tunetab.models.model import Model
from tunetab_server.store import ModelStore


def test_tables_too_large_for_a_binding_give_the_same_numbers(native, tmp_path, monkeypatch):
    folder = save_tiny_model(tmp_path / "model", "qwen3", vocab_size=20003)
    # Shards end within tensors, and within the parts of the tables.
    source = ModelStore(tmp_path / "home", shard_bytes=100_000).open(folder)
    limits = Limits(max_storage_buffer_binding_size=600_000)
    adapter = msgspec.structs.replace(native.device.adapter, limits=limits)
    monkeypatch.setattr(native.device, "adapter", adapter)
    oracle = Oracle(folder)
    sample = random_sample(np.random.default_rng(0), 17, vocab=20003)
    options = {"max_length": 17, "max_batch_tokens": 17}

    gradients, _, _ = native.run(train, source, oracle.weights(), [[[sample]]], options)
    (logits,) = native.run(logits_after, source, oracle.weights(), [sample.input_ids])

    assert len(Model(native.device, source.manifest).head.parts) == 3
    assert_pairs_close(gradients, oracle.gradients([[sample]]), 1e-4)
    assert relative_error(logits, oracle.logits(sample.input_ids)[-1]) <= 1e-4
