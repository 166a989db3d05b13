"""Writes a transformers checkpoint as llama.cpp's converter would, sharing no code with Tunetab."""

import json
import math
import shutil
from dataclasses import dataclass

import gguf
import numpy as np
import safetensors.numpy
from gguf import GGMLQuantizationType as Type
from gguf import TokenType

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen3_5_text": gguf.MODEL_ARCH.QWEN35,
    "gemma3_text": gguf.MODEL_ARCH.GEMMA3,
}
VALUE_HEADS = [0, 2, 4, 1, 3, 5]  # of 3 key heads
HEAD_ROWS = {
    8: [0, 4, 1, 5, 2, 6, 3, 7],
    24: [0, 12, 1, 13, 2, 14, 3, 15, 4, 16, 5, 17, 6, 18, 7, 19, 8, 20, 9, 21, 10, 22, 11, 23],
}
# Where a block of each type keeps its f16 scales.
_SCALES = {Type.Q4_K: (0, 2), Type.Q5_K: (0, 2), Type.Q6_K: (208,)}


@dataclass
class Draft:
    """A GGUF file that a test may change before it is written."""

    metadata: dict
    tensors: dict  # GGUF name: (type, floats or rows of packed bytes)

    def write(self, path, **options):
        writer = gguf.GGUFWriter(path, self.metadata["general.architecture"], **options)
        for key, value in self.metadata.items():
            if key == "general.alignment":
                writer.add_custom_alignment(value)
            elif key != "general.architecture" and value is not None:
                is_count = type(value) is int and value >= 0  # llama.cpp wants those unsigned
                kinds = gguf.GGUFValueType
                writer.add_key_value(
                    key, value, kinds.UINT32 if is_count else kinds.get_type(value)
                )
        for name, (kind, data) in self.tensors.items():
            writer.add_tensor(name, data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def pack(values, kind):
    """The `gguf` package cannot make K types, so those get random blocks with small scales."""
    if kind not in _SCALES:
        return gguf.quantize(values, kind)
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    random = np.random.default_rng(values.view(np.uint32).ravel()[:4])
    blocks = random.integers(0, 256, (values.size // block_values, block_bytes), np.uint8)
    for at in _SCALES[kind]:
        scales = random.uniform(-1e-4, 1e-4, (len(blocks), 1))
        blocks[:, at : at + 2] = scales.astype(np.float16).view(np.uint8)
    return blocks.reshape(len(values), -1)


def convert(folder, *, matrix_type=lambda gguf_name: Type.F32, pre="gpt-2", unpacked=None):
    """`folder` holds f32 weights. `unpacked` gets a copy with the values that the file holds."""
    config = json.loads((folder / "config.json").read_text())
    architecture = ARCHITECTURES[config["model_type"]]
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    tensors = {}
    for name, values in weights.items():
        key = names.get_name(name.replace("dt_bias", "dt_proj.bias"), (".weight", ".bias"))
        places = _arrange(name, np.arange(values.size).reshape(values.shape), config)
        stored = values.ravel()[places]
        if name.endswith("A_log"):
            stored = -np.exp(stored)
        gains_one = architecture in (gguf.MODEL_ARCH.QWEN35, gguf.MODEL_ARCH.GEMMA3)
        if gains_one and name.endswith("norm.weight") and "linear_attn" not in name:
            stored = stored + 1
        kind = matrix_type(key) if values.ndim == 2 else Type.F32
        tensors[key] = kind, pack(stored, kind)
        if values.ndim == 2:
            weights[name] = np.empty_like(values)
            weights[name].ravel()[places] = gguf.dequantize(tensors[key][1], kind)
    if config["rope_parameters"].get("rope_type") == "llama3":
        divisors = rope_divisors(config["rope_parameters"], config["head_dim"])
        tensors["rope_freqs.weight"] = Type.F32, divisors
    if unpacked:
        shutil.copytree(folder, unpacked)
        safetensors.numpy.save_file(weights, unpacked / "model.safetensors", {"format": "pt"})

    prefix = gguf.MODEL_ARCH_NAMES[architecture]
    metadata = {"general.architecture": prefix, "general.type": "model"}
    metadata |= {f"{prefix}.{key}": value for key, value in _settings(config).items()}
    files = {path.name: path.read_bytes() for path in folder.glob("tokenizer*.json")}
    return Draft(metadata | vocabulary(files, pre=pre, size=config["vocab_size"]), tensors)


def lora_draft(weights, config):
    """As llama.cpp's LoRA converter: a weight's rows move in B, and its columns in A."""
    architecture = ARCHITECTURES[config["model_type"]]
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    tensors = {}
    for path, (a, b) in weights.pairs.items():
        name = f"{path}.weight"
        pair = (
            (_arrange(name, a, config), b) if "out_proj" in name else (a, _arrange(name, b, config))
        )
        for side, matrix in zip("ab", pair, strict=True):
            tensors[f"{names.get_name(name, ('.weight',))}.lora_{side}"] = Type.F32, matrix
    metadata = {
        "general.architecture": gguf.MODEL_ARCH_NAMES[architecture],
        gguf.Keys.General.TYPE: gguf.GGUFType.ADAPTER,
        gguf.Keys.Adapter.TYPE: "lora",
        gguf.Keys.Adapter.LORA_ALPHA: float(weights.alpha),
    }
    return Draft(metadata, tensors)


def _arrange(name, tensor, config):
    if config["model_type"] == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
        heads = np.split(tensor, len(tensor) // config["head_dim"])
        return np.concatenate([head[HEAD_ROWS[len(head)]] for head in heads])
    if "linear_attn" not in name or "norm" in name:
        return tensor
    if "conv1d" in name:
        tensor = tensor[:, 0]
    if config["linear_num_key_heads"] == config["linear_num_value_heads"]:
        return tensor

    def deal(values, axis=0):
        heads = np.split(values, len(VALUE_HEADS), axis)
        return np.concatenate([heads[head] for head in VALUE_HEADS], axis)

    if "conv1d" in name or "qkv" in name:
        keys = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"]
        return np.concatenate([tensor[:keys], deal(tensor[keys:])])
    return deal(tensor, axis=1 if "out_proj" in name else 0)


def rope_divisors(rope, head_size):
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    divisors = []
    for pair in range(head_size // 2):
        wavelength = 2 * math.pi * rope["rope_theta"] ** (2 * pair / head_size)
        turns = rope["original_max_position_embeddings"] / wavelength
        kept = min(1, max(0, (turns - low) / (high - low)))
        divisors.append(1 / (kept + (1 - kept) / rope["factor"]))
    return np.float32(divisors)


def _settings(config):
    rope = config["rope_parameters"].get("full_attention", config["rope_parameters"])
    settings = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": config["head_dim"],
        "attention.value_length": config["head_dim"],
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "rope.freq_base": rope["rope_theta"],
    }
    if rope["rope_type"] == "linear":
        settings |= {"rope.scaling.type": "linear", "rope.scaling.factor": rope["factor"]}
    if config["model_type"] == "gemma3_text":
        settings["attention.sliding_window"] = config["sliding_window"]
        settings["attention.sliding_window_pattern"] = [
            kind == "sliding_attention" for kind in config["layer_types"]
        ]
    if config["model_type"] == "qwen3_5_text":
        settings |= {
            "rope.dimension_count": config["head_dim"] // 4,
            "rope.dimension_sections": [11, 11, 10, 0],
            "attention.recurrent_layers": [k == "linear_attention" for k in config["layer_types"]],
            "ssm.conv_kernel": config["linear_conv_kernel_dim"],
            "ssm.state_size": config["linear_key_head_dim"],
            "ssm.group_count": config["linear_num_key_heads"],
            "ssm.time_step_rank": config["linear_num_value_heads"],
            "ssm.inner_size": config["linear_num_value_heads"] * config["linear_value_head_dim"],
        }
    return settings


def vocabulary(files, *, pre, size=0):
    """The tokenizer's metadata. Without `pre`, a SentencePiece model that ranks tokens by id."""
    tokenizer = json.loads(files["tokenizer.json"])
    config = json.loads(files["tokenizer_config.json"])
    normal = TokenType.NORMAL
    entries = {i: (token, normal, -float(i)) for token, i in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        text, special = added["content"], added["special"]
        entries[added["id"]] = (
            (text, TokenType.CONTROL, -1000.0)
            if special
            else (text.replace("▁", " "), TokenType.USER_DEFINED, -1000.0)
        )
    tokens, types, scores = zip(
        *(
            entries.get(i, (f"[PAD{i}]", TokenType.UNUSED, -10000.0))
            for i in range(max(size, len(entries)))
        ),
        strict=True,
    )
    keys = {"tokens": list(tokens), "token_type": list(map(int, types))}
    if pre:
        merges = [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
        keys |= {"model": "gpt2", "pre": pre, "merges": merges}
    else:
        keys |= {"model": "llama", "pre": "default", "scores": list(scores)}
        keys |= {"add_space_prefix": False, "unknown_token_id": tokens.index("<unk>")}
    for name, key in {"bos": "bos", "eos": "eos", "pad": "padding"}.items():
        if config.get(f"{name}_token"):
            keys[f"{key}_token_id"] = tokens.index(config[f"{name}_token"])
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    return metadata | {"tokenizer.chat_template": config.get("chat_template")}
