"""Model folders for the server's tests, written by the reference safetensors library."""

import asyncio
import json

import numpy as np
from safetensors.numpy import save_file

from tunetab.models.config import read_config

CONFIG = {
    "model_type": "llama",
    "vocab_size": 331,
    "hidden_size": 32,
    "intermediate_size": 100,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "tie_word_embeddings": True,
}


def random_weights(config=CONFIG, *, seed=0):
    random = np.random.default_rng(seed)
    shapes = read_config(config).weight_shapes()
    return {name: random.normal(size=shape).astype(np.float16) for name, shape in shapes.items()}


def save_checkpoint(folder, weights=None, *, config=CONFIG, files=1):
    weights = random_weights(config) if weights is None else weights
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text('{"model": {}}')
    if files == 1:
        save_file(weights, folder / "model.safetensors")
        return folder
    weight_map = {name: f"model-{i % files}.safetensors" for i, name in enumerate(weights)}
    for file in set(weight_map.values()):
        save_file({k: v for k, v in weights.items() if weight_map[k] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return folder


def stored_bytes(model):
    """Each tensor's bytes, cut out of the shards as the manifest says."""

    async def read():
        return b"".join([await model.read_shard(i) for i in range(len(model.manifest.shards))])

    data = asyncio.run(read())
    return {name: data[t.offset : t.offset + t.size] for name, t in model.manifest.tensors.items()}


def expected_bytes(weights):
    return {k: (v.astype("<f4") if v.ndim == 1 else v).tobytes() for k, v in weights.items()}
