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
# Some frequencies fall below the band, some in it and some above.
_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
_DELTA_NET = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    # With 1e-6, the norm of a first token's tiny output magnifies rounding so much that PyTorch's
    # f32 gradient norms stray 3e-3 from its float64 ones within ten steps.
    "rms_norm_eps": 1e-4,
    "linear_num_key_heads": 3,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 20,
    "linear_value_head_dim": 36,
}
_GEMMA = {
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window": 20,
    "query_pre_attn_scalar": 30,
    "rope_scaling": {"rope_type": "linear", "factor": 2.0},
}
FAMILIES = {
    "llama": (transformers.LlamaConfig, {}),
    "llama3": (transformers.LlamaConfig, {"rope_parameters": _LLAMA3_ROPE}),
    "qwen2": (transformers.Qwen2Config, {}),
    "qwen3": (transformers.Qwen3Config, {"tie_word_embeddings": False}),
    "qwen3.5": (transformers.Qwen3_5TextConfig, _DELTA_NET),
    "gemma3": (transformers.Gemma3TextConfig, _GEMMA),
}


def save_tiny_model(folder, family="llama", *, dtype=torch.bfloat16, seed=0, **settings):
    config_class, defaults = FAMILIES[family]
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(
        config_class(**_SHAPE | defaults | settings)
    )
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            # Large enough that attention is far from uniform and every norm weight matters.
            if name.endswith("A_log"):
                parameter.uniform_(-4, 1)
            elif parameter.ndim == 1:
                parameter.add_(0.3 * torch.randn_like(parameter))
            else:
                parameter.normal_(std=parameter.shape[-1] ** -0.5)
    model.to(dtype).save_pretrained(folder)
    return folder
