"""The names of a text model's tensors inside a multimodal checkpoint."""

import re

# Qwen3.5 is published with `model.language_model.layers`, Gemma 3 with
# `language_model.model.layers`, and transformers loads both as the first.
_NESTING = re.compile(r"^(model\.)?language_model\.")


def text_only_name(name: str) -> str:
    """What a text-only checkpoint calls the same tensor or module."""
    return _NESTING.sub(r"\1", name)
