"""Writes a random checkpoint with the shape and the published layout of Qwen3.5-0.8B (1.7 GB).

python tests/full_size_checkpoint.py FOLDER
"""

import json
import random
import sys
from pathlib import Path

import torch
import transformers

from multimodal import publish_qwen
from tiny_tokenizer import save_tiny_tokenizer
from tunetab.benchmark.shapes import SHAPES

_ROPE = {
    "rope_type": "default",
    "rope_theta": 1e7,
    "partial_rotary_factor": 0.25,
    "mrope_interleaved": True,
    "mrope_section": [11, 11, 10],
}
_VISION = {"depth": 12, "hidden_size": 768, "intermediate_size": 3072, "num_heads": 12}


def _random_tensor(name, shape):
    if name.endswith("A_log"):
        return torch.empty(shape).uniform_(-4, 1)
    values = torch.randn(shape).mul_(0.02 if len(shape) == 2 else 0.2)
    return (values + 1 if name.endswith("linear_attn.norm.weight") else values).bfloat16()


def _grow_tokenizer(path, size):
    """Adds made-up merges, so that it takes as long to load as the real one."""
    tokenizer, draws = json.loads(path.read_bytes()), random.Random(0)
    vocab, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    pieces = [token for token in vocab if not token.startswith("<|")]
    while len(vocab) < size:
        left, right = draws.choices(pieces, k=2)
        if left + right not in vocab:
            vocab[left + right] = len(vocab)
            merges.append([left, right])
            pieces += [left + right] if len(left + right) <= 5 else []
    path.write_text(json.dumps(tokenizer, ensure_ascii=False), encoding="utf-8")


def save_full_size_checkpoint(folder):
    folder.mkdir(parents=True, exist_ok=True)
    settings = {k: v for k, v in SHAPES["qwen3.5-0.8b"].items() if k != "rope_theta"}
    config = transformers.AutoConfig.for_model(**settings, rope_parameters=_ROPE, dtype="bfloat16")
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    torch.manual_seed(0)
    tensors = {name: _random_tensor(name, x.shape) for name, x in model.named_parameters()}
    _grow_tokenizer(save_tiny_tokenizer(folder) / "tokenizer.json", config.vocab_size)
    return publish_qwen(folder, config.to_diff_dict(), _VISION, tensors)


if __name__ == "__main__":
    print(save_full_size_checkpoint(Path(sys.argv[1])))
