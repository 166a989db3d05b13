"""Tiny random checkpoints, saved by transformers, at sizes that divide no tile."""

import torch
import transformers

_SHAPE = {
    "vocab_size": 331,
    "hidden_size": 40,
    "intermediate_size": 100,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 24,
    "max_position_embeddings": 512,
    "tie_word_embeddings": True,
}
FAMILIES = {
    "llama": (transformers.LlamaConfig, {}),
    "qwen3": (transformers.Qwen3Config, {"tie_word_embeddings": False}),
}


def save_tiny_model(folder, family="llama", *, dtype=torch.bfloat16, seed=0, **settings):
    config_class, defaults = FAMILIES[family]
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(
        config_class(**_SHAPE | defaults | settings)
    )
    with torch.no_grad():
        for parameter in model.parameters():
            # Large enough that attention is far from uniform and every norm weight matters.
            if parameter.ndim == 1:
                parameter.add_(0.3 * torch.randn_like(parameter))
            else:
                parameter.normal_(std=parameter.shape[-1] ** -0.5)
    model.to(dtype).save_pretrained(folder)
    return folder
