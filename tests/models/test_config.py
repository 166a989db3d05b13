import pytest

from tunetab.benchmark.shapes import SHAPES
from tunetab.errors import TunetabError
from tunetab.models.config import read_config

LLAMA, QWEN3_5 = SHAPES["smollm2-135m"], SHAPES["qwen3.5-0.8b"]
GEMMA = LLAMA | {"model_type": "gemma3_text"}


@pytest.mark.parametrize(
    ("shape", "parameters"),
    [("smollm2-135m", 134_515_008), ("qwen3-0.6b", 596_049_920), ("qwen3.5-0.8b", 752_393_024)],
)
def test_shapes_have_the_published_parameter_counts(shape, parameters):
    assert read_config(SHAPES[shape]).parameters == parameters


@pytest.mark.parametrize(
    ("config", "named"),
    [
        (LLAMA | {"model_type": "mamba"}, "architecture 'mamba'"),
        ({}, "architecture None"),
        (LLAMA | {"hidden_act": "relu"}, "hidden_act to 'relu'"),
        (LLAMA | {"attention_bias": True}, "attention_bias"),
        (LLAMA | {"mlp_bias": True}, "mlp_bias"),
        (LLAMA | {"attention_dropout": 0.1}, "attention_dropout"),
        (LLAMA | {"rope_interleaved": True}, "rope_interleaved"),
        (LLAMA | {"rope_scaling": {"type": "yarn", "factor": 4}}, "rope_type to 'yarn'"),
        (LLAMA | {"rope_parameters": {"rope_type": "dynamic"}}, "rope_type to 'dynamic'"),
        (LLAMA | {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        (LLAMA | {"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        (LLAMA | {"head_dim": 512}, "head_dim to 512"),
        (LLAMA | {"hidden_size": 0}, "hidden_size"),
        (LLAMA | {"hidden_size": "wide"}, "hidden_size"),
        (LLAMA | {"num_key_value_heads": 2}, "num_attention_heads to 9"),
        (LLAMA | {"layer_types": ["sliding_attention"] * 30}, "layer_types"),
        (QWEN3_5 | {"layer_types": ["full_attention"]}, "num_hidden_layers is 24"),
        (QWEN3_5 | {"linear_num_value_heads": 24}, "linear_num_value_heads"),
        (QWEN3_5 | {"attn_output_gate": False}, "attn_output_gate"),
        (GEMMA | {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        (GEMMA | {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ({"model_type": "qwen3_5", "text_config": QWEN3_5 | {"hidden_act": "gelu"}}, "hidden_act"),
    ],
)
def test_what_would_change_the_arithmetic_is_refused_by_name(config, named):
    with pytest.raises(TunetabError, match=named):
        read_config(config)


@pytest.mark.parametrize(
    "config",
    [
        LLAMA | {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
        LLAMA | {"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 4},
        GEMMA | {"rope_local_base_freq": 50, "sliding_window_pattern": 4, "sliding_window": 9},
        GEMMA | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        QWEN3_5 | {"full_attention_interval": 3},
    ],
)
def test_older_keys_mean_what_transformers_rewrites_them_to(config):
    import transformers

    settings = {key: value for key, value in config.items() if key != "model_type"}
    rewritten = transformers.AutoConfig.for_model(config["model_type"], **settings).to_dict()
    assert read_config(config) == read_config(rewritten)
