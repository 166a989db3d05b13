"""The names of a text model's tensors inside a multimodal checkpoint."""

import re
from typing import Any

# Qwen3.5 is published with `model.language_model.layers`, Gemma 3 with
# `language_model.model.layers`, and transformers loads both as the first. DiffusionGemma keeps the
# weights that its encoder and decoder share under `model.decoder.`.
_NESTING = re.compile(r"^(model\.)?(?:language_model|(?<=model\.)decoder)\.")


def text_only_name(name: str) -> str:
    """What a text-only checkpoint calls the same tensor or module."""
    return _NESTING.sub(r"\1", name)


def loads_nested(config: dict[str, Any]) -> bool:
    """Whether AutoModelForCausalLM gives the multimodal class. For Qwen3.5 it gives the text's."""
    return config.get("model_type") == "gemma3"


def nested_name(name: str) -> str:
    return name.replace("model.", "model.language_model.", 1)
