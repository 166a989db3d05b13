from dataclasses import replace

import numpy as np
import pytest
import transformers
from gguf import GGMLQuantizationType as Type

from gguf_files import convert, rope_divisors
from tiny_models import FAMILIES
from tunetab.errors import TunetabError
from tunetab.gguf.config import make_config
from tunetab.gguf.rope import recover_llama3_rope
from tunetab.models.architecture import Attention, Rope
from tunetab.models.config import read_config
from tunetab_server.importing.gguf.header import read_header
from tunetab_server.importing.gguf.tensors import read_floats


@pytest.fixture
def config_with(checkpoint, path):
    def make(family, changes):
        draft = convert(checkpoint(family))
        draft.metadata |= changes
        return make_config(read_header(draft.write(path)), read_floats)

    return make


@pytest.mark.parametrize("family", FAMILIES)
def test_transformers_reads_the_config_as_we_do(config_with, family):
    config = config_with(family, {})
    assert read_config(transformers.AutoConfig.for_model(**config).to_dict()) == read_config(config)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("general.architecture", "phi3"),
        ("general.type", "adapter"),
        ("split.count", 3),
        ("llama.expert_count", 8),
        ("llama.attention.causal", False),
        ("llama.final_logit_softcapping", 30.0),
        ("llama.attention.sliding_window", 128),
        ("llama.some_new_scale", 2.0),
        ("llama.rope.scaling.type", "yarn"),
        ("llama.rope.dimension_count", 12),
        ("llama.rope.freq_base", float("inf")),
        ("llama.attention.value_length", 16),
        ("llama.attention.head_count", [4, 2]),
        ("llama.attention.head_count", 0),
        ("llama.block_count", 1 << 30),
        ("prism.hadamard.version", 1),
    ],
)
def test_what_changes_the_arithmetic_is_refused_by_name(config_with, key, value):
    with pytest.raises(TunetabError, match=key):
        config_with("llama", {key: value})


def test_a_missing_key_and_a_limit_of_the_decoder_are_named(config_with):
    with pytest.raises(TunetabError, match="missing required field `embedding_length`"):
        config_with("llama", {"llama.embedding_length": None})
    with pytest.raises(TunetabError, match=r"model\.gguf.* intermediate_size to 97"):
        config_with("llama", {"llama.feed_forward_length": 97})


def test_keys_without_an_effect_are_accepted(config_with):
    idle = {
        "llama.expert_count": 0,
        "llama.attention.causal": True,
        "llama.rope.scaling.type": "none",
        "llama.rope.scaling.factor": 4.0,
        "quantize.imatrix.file": "calibration.dat",
        "split.count": 0,
    }
    assert config_with("llama", idle) == config_with("llama", {})


def test_what_older_files_leave_out_has_the_defaults_of_llama_cpp(config_with):
    absent = ["attention.head_count_kv", "attention.key_length", "attention.value_length"]
    changes = dict.fromkeys(f"llama.{key}" for key in [*absent, "rope.freq_base"])
    mixer = read_config(config_with("llama", changes)).mixers[0]
    assert (mixer.kv_heads, mixer.head_size, mixer.rope.theta) == (4, 16, 10000)

    changes = {"qwen35.block_count": 8, "qwen35.attention.recurrent_layers": None}
    mixers = read_config(config_with("qwen3.5", changes)).mixers
    assert [i for i, mixer in enumerate(mixers) if isinstance(mixer, Attention)] == [3, 7]


@pytest.mark.parametrize(("layers", "scalar"), [(26, 24), (62, 16)])
def test_gemma_slides_five_layers_in_six_and_its_largest_scales_apart(config_with, layers, scalar):
    changes = {"gemma3.block_count": layers, "gemma3.attention.sliding_window_pattern": None}
    mixers = read_config(config_with("gemma3", changes)).mixers
    assert [(m.window, m.rope.theta, m.rope.factor) for m in mixers[:6]] == [
        *[(20, 1e4, 1)] * 5,
        (None, 1e6, 2),
    ]
    assert mixers[0].scale == scalar**-0.5


def llama3_rope(factor, low=1.0, high=4.0, positions=8192):
    return {
        "rope_type": "llama3",
        "factor": factor,
        "low_freq_factor": low,
        "high_freq_factor": high,
        "original_max_position_embeddings": positions,
    }


@pytest.mark.parametrize(("factor", "head_size"), [(8.0, 128), (32.0, 64), (32.0, 128)])
def test_the_published_rope_settings_come_back_exactly(factor, head_size):
    divisors = rope_divisors(llama3_rope(factor) | {"rope_theta": 5e5}, head_size)
    assert recover_llama3_rope(divisors, theta=5e5) == llama3_rope(factor)


def test_other_rope_settings_give_the_same_frequencies():
    divisors = rope_divisors(llama3_rope(6.0, 1.5, 7.0, 5000) | {"rope_theta": 1e5}, 64)
    found = recover_llama3_rope(divisors, theta=1e5)
    plain = Rope(theta=1e5, size=64)
    scaled = replace(
        plain,
        factor=found["factor"],
        band=(found["low_freq_factor"], found["high_freq_factor"]),
        original_positions=found["original_max_position_embeddings"],
    )
    np.testing.assert_allclose(scaled.frequencies(), plain.frequencies() / divisors, rtol=1e-5)


@pytest.mark.parametrize("divisors", [range(1, 13), range(12, 0, -1), [0] * 12, [1] * 5])
def test_any_other_table_of_frequencies_is_refused(draft, store, path, divisors):
    draft.tensors["rope_freqs.weight"] = Type.F32, np.float32(divisors)
    with pytest.raises(TunetabError, match=r"rope_freqs\.weight .* is not Llama 3's"):
        store.open(draft.write(path))
