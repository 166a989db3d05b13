"""Random checkpoints in the layouts in which multimodal models are published."""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file

from tiny_models import save_tiny_model

QWEN_WEIGHTS_FILE = "model.safetensors-00001-of-00001.safetensors"
_QWEN_F32 = ("linear_attn.A_log", "linear_attn.norm.weight")
_TINY_VISION = {"hidden_size": 16, "intermediate_size": 24, "patch_size": 4}
# Where each of Gemma's layouts has the text model, and the parts that see.
_GEMMA_PREFIXES = {
    "gemma3": ("language_model.model.", ""),
    "gemma3-resaved": ("model.language_model.", "model."),
}
MULTIMODAL_FAMILIES = ["qwen3.5", *_GEMMA_PREFIXES]


def save_tiny_multimodal(folder, family="qwen3.5", **settings):
    """The text model is the one that `save_tiny_model` makes from the same settings.

    AutoModelForCausalLM loads each. For Qwen3.5 it gives the text model alone. For Gemma 3 it gives
    the whole model, whose text modules lie under `model.language_model.`: select those for PEFT.
    """
    save_tiny_model(folder, family.removesuffix("-resaved"), **settings)
    text_config = json.loads((folder / "config.json").read_text())
    del text_config["architectures"]
    tensors = {k: v.clone() for k, v in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    if family == "qwen3.5":
        vision = _TINY_VISION | {"depth": 1, "num_heads": 2, "num_position_embeddings": 16}
        return publish_qwen(folder, text_config, vision, tensors)
    return _publish_gemma(folder, text_config, tensors, *_GEMMA_PREFIXES[family])


def publish_qwen(folder, text_config, vision_config, text_tensors):
    """`text_tensors` have the names of a text-only checkpoint."""
    text_config = text_config | {
        "attn_output_gate": True,
        "mamba_ssm_dtype": "float32",
        "mtp_num_hidden_layers": 1,
        "mtp_use_dedicated_embeddings": False,
    }
    hidden = text_config["hidden_size"]
    config = {
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "model_type": "qwen3_5",
        "text_config": text_config,
        "tie_word_embeddings": text_config["tie_word_embeddings"],
        "vision_config": vision_config | {"model_type": "qwen3_5", "out_hidden_size": hidden},
    }
    tensors = {
        _renamed(name, "model.language_model."): x.float() if name.endswith(_QWEN_F32) else x
        for name, x in text_tensors.items()
    }
    tensors |= _other_tensors(folder, config)
    # The multi-token predictor is one more attention layer, with names much like the real ones.
    layer = f"model.layers.{text_config['layer_types'].index('full_attention')}."
    for name, x in text_tensors.items():
        if name.startswith(layer):
            tensors[name.replace(layer, "mtp.layers.0.")] = _noise(x.shape)
    tensors["mtp.fc.weight"] = _noise((hidden, 2 * hidden))
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        tensors[f"mtp.{norm}.weight"] = _noise((hidden,))
    return _save(folder, tensors, lambda name: QWEN_WEIGHTS_FILE)


def _publish_gemma(folder, text_config, text_tensors, text_prefix, vision_prefix):
    vision = {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 8}
    config = {
        "architectures": ["Gemma3ForConditionalGeneration"],
        "model_type": "gemma3",
        "mm_tokens_per_image": 4,
        "text_config": text_config,
        "vision_config": _TINY_VISION
        | vision
        | {"model_type": "siglip_vision_model", "vision_use_head": False},
    }
    tensors = {_renamed(name, text_prefix): x for name, x in text_tensors.items()}
    for name, x in _other_tensors(folder, config).items():
        tensors[_renamed(name, vision_prefix)] = x
    return _save(
        folder, tensors, lambda name: f"model-0000{1 + ('layers.1' in name)}-of-00002.safetensors"
    )


def _renamed(name, prefix):
    return prefix + name.removeprefix("model.") if name.startswith("model.") else name


def _noise(shape):
    return (0.02 * torch.randn(shape)).bfloat16()


def _other_tensors(folder, config):
    """Saves the config, and makes what transformers' class for it holds beside the text model."""
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    with torch.device("meta"):
        model = transformers.AutoModelForImageTextToText.from_config(
            transformers.AutoConfig.from_pretrained(folder)
        )
    return {
        name: _noise(x.shape)
        for name, x in model.state_dict().items()
        if not name.startswith(("model.language_model.", "lm_head."))
    }


def _save(folder, tensors, file_of):
    weight_map = {name: file_of(name) for name in tensors}
    for file in set(weight_map.values()):
        held = {name: x for name, x in tensors.items() if weight_map[name] == file}
        save_file(held, folder / file, {"format": "pt"})
    size = sum(x.nbytes for x in tensors.values())
    index = {"metadata": {"total_size": size}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    return folder
