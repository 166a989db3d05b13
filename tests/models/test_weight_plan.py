"""Which type each tensor gets, and how large a model comes out."""

from collections import Counter

import pytest

from tunetab.benchmark.shapes import SHAPES
from tunetab.errors import TunetabError
from tunetab.formats.settings import with_settings
from tunetab.models.config import read_config
from tunetab.models.weight_plan import plan_weights
from tunetab.training.job import Process, read_job, write_job

EMBEDDING = "model.embed_tokens.weight"
DOWN = "model.layers.1.mlp.down_proj.weight"


def plan(shape, *, config=None, stored=None, **settings):
    changes = {
        f"model.{k}".replace("exclude", "quantize_kwargs.exclude"): x for k, x in settings.items()
    }
    process = with_settings(Process(), changes)
    process = read_job(write_job(process)).process
    return plan_weights(read_config(SHAPES[shape] | (config or {})), process.model, stored=stored)


@pytest.mark.parametrize("shape", ["smollm2-135m", "smollm2-360m"])
def test_small_models_stay_as_stored(shape):
    assert plan(shape).quantized == {}


def test_larger_models_become_q8_0_unless_told_not_to():
    assert Counter(plan("qwen3.5-0.8b").types.values()) == {"q8_0": 151, "bf16": 36, "f32": 133}
    assert plan("qwen3.5-0.8b", quantize="false").quantized == {}


def test_qwen_in_q4_k_is_425_mb_with_its_gates_as_stored():
    planned = plan("qwen3.5-0.8b", quantize="Q4_K")
    assert 425e6 < planned.size < 426.5e6
    assert planned.types[EMBEDDING] == "q4_k"
    kept = {name.split(".")[-2] for name, dtype in planned.types.items() if dtype == "bf16"}
    assert kept == {"in_proj_a", "in_proj_b"}


@pytest.mark.parametrize(("hidden", "expected"), [(512, "q4_k"), (960, "q5_0"), (1000, "bf16")])
def test_rows_that_a_block_does_not_divide_fall_back(hidden, expected):
    types = plan("qwen3-0.6b", config={"hidden_size": hidden}, quantize="q4_k").types
    assert (types[EMBEDDING], types[DOWN]) == (expected, "q4_k")


@pytest.mark.parametrize(
    ("quantize", "quantize_te", "layers", "tables"),
    [
        (True, None, "q8_0", "q8_0"),
        ("True", False, "q8_0", "bf16"),
        ("q4_k", True, "q4_k", "q4_k"),
        ("q4_k", "q8_0", "q4_k", "q8_0"),
        (False, True, "bf16", "q8_0"),
        ("null", "q5_0", "q8_0", "q5_0"),
    ],
)
def test_the_embedding_and_the_head_have_their_own_choice(quantize, quantize_te, layers, tables):
    untied = {"tie_word_embeddings": False}
    types = plan("qwen3-0.6b", config=untied, quantize=quantize, quantize_te=quantize_te).types
    assert (types[DOWN], types[EMBEDDING], types["lm_head.weight"]) == (layers, tables, tables)


@pytest.mark.parametrize(
    ("exclude", "count"),
    [
        ("down_proj", 28),
        ("layers.1", 7),
        ("layers.1*.mlp", 33),
        ("q_proj,k_proj", 56),
        (DOWN, 1),
        ("model.language_model.layers.2.*", 7),
        ("lm_head", 1),
    ],
)
def test_patterns_leave_tensors_as_stored(exclude, count):
    assert Counter(plan("qwen3-0.6b", exclude=exclude).types.values())["bf16"] == count


@pytest.mark.parametrize("pattern", ["down", "layers.28", "visual"])
def test_a_pattern_that_matches_nothing_is_refused(pattern):
    with pytest.raises(TunetabError, match=f"'{pattern}', which matches no tensor"):
        plan("qwen3-0.6b", exclude=["q_proj", pattern])


@pytest.mark.parametrize("key", ["quantize", "quantize_te"])
def test_a_type_that_cannot_be_made_is_refused(key):
    with pytest.raises(TunetabError, match=f"{key} cannot be 'q6_k': expected .*q8_0"):
        plan("qwen3-0.6b", **{key: "q6_k"})


def test_quantised_weights_are_never_rounded_again():
    stored = plan("qwen3-0.6b", quantize="q4_k", quantize_te=False).types
    assert plan("qwen3-0.6b", stored=stored).types == stored
    with pytest.raises(TunetabError, match=r"already quantised \(q4_k\)"):
        plan("qwen3-0.6b", stored=stored, quantize=True)
