"""A quantised model against transformers + PEFT on the weights that the `gguf` package decodes."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from dequantized import stored_tensors
from oracle import Oracle, assert_pairs_close, random_sample, relative_error
from portable.training import logits_after, train
from tunetab.benchmark.random_weights import RandomWeights
from tunetab.formats.manifest import BLOCKS
from tunetab.models.config import read_config

CONFIG = {
    "model_type": "llama",
    "vocab_size": 331,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 24,
    "tie_word_embeddings": True,
}
# Every kernel of a type takes a while to compile, so each type has one kind of module.
MODULE_TYPES = {
    "self_attn.q_proj": "q8_0",
    "self_attn.v_proj": "q4_0",
    "self_attn.o_proj": "q5_0",
    "mlp.up_proj": "q5_k",
    "mlp.down_proj": "q4_k",
}


def _oracle_of(source, folder):
    decoded = {name: torch.from_numpy(x) for name, x in stored_tensors(source).items()}
    save_file(decoded, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return Oracle(folder)


def test_logits_and_adapter_gradients_with_every_type(native, tmp_path):
    types = {
        f"model.layers.{layer}.{module}.weight": dtype
        for module, dtype in MODULE_TYPES.items()
        for layer in range(2)
    }
    source = RandomWeights("mixed", CONFIG, types | {"model.embed_tokens.weight": "q6_k"})
    oracle = _oracle_of(source, tmp_path)
    random = np.random.default_rng(0)
    update = [[random_sample(random, 21, prompt=5), random_sample(random, 9)]]
    ids = update[0][0].input_ids

    gradients, _, _ = native.run(train, source, oracle.weights(), [update], {})
    logits = native.run(logits_after, source, oracle.weights(), [ids[:-1], ids[-1:]])

    assert_pairs_close(gradients, oracle.gradients(update), 1e-4)
    for ours, theirs in zip(logits, oracle.logits(ids)[-2:], strict=True):
        assert relative_error(ours, theirs) <= 1e-4


def test_layers_of_one_type_are_decoded_side_by_side(native, tmp_path):
    kinds = {"self_attn": "q8_0", "mlp": "q4_k"}
    shapes = read_config(CONFIG).linear_shapes()
    source = RandomWeights("alike", CONFIG, {f"{x}.weight": kinds[x.split(".")[3]] for x in shapes})
    oracle = _oracle_of(source, tmp_path)

    logits = native.run(logits_after, source, oracle.weights(), [[7], [8]], "gpu")

    assert relative_error(logits, oracle.logits([7, 8])) <= 1e-4


@pytest.mark.parametrize("dtype", BLOCKS)
def test_a_benchmarks_random_weights_are_plausible(dtype):
    name = "model.embed_tokens.weight"
    values = stored_tensors(RandomWeights("random", CONFIG, {name: dtype}))[name]
    assert values.std() == pytest.approx(0.02, rel=0.1)
    assert abs(values.mean()) < 1e-3
