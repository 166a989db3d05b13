"""The quantisers, with their bytes decoded by the `gguf` package."""

import gguf
import numpy as np
import pytest
from safetensors import safe_open

from dequantized import dequantize, gguf_type
from tunetab.errors import TunetabError
from tunetab.formats.quantization.emphasis import column_emphasis
from tunetab.formats.quantization.quantize import QUANTIZERS, quantize

# Half a step of a grid that spans a group's values, as a share of the largest.
HALF_STEPS = {"q8_0": 1 / 254, "q5_0": 1 / 31, "q4_k": 1 / 15}


@pytest.fixture(scope="module")
def real_weights(smollm2):
    """More than one chunk of a trained matrix."""
    with safe_open(smollm2 / "model.safetensors", "pt") as file:
        return file.get_tensor("model.layers.9.mlp.down_proj.weight")[:128].float().numpy()


def round_trip(values, dtype):
    return dequantize(quantize(values, dtype), dtype, values.shape)


def squared_error(decoded, values):
    return np.square(np.float64(decoded) - values).sum() / np.square(np.float64(values)).sum()


def test_q8_0_has_the_bytes_of_the_reference(real_weights):
    values = real_weights.copy()
    values[0, :64] = [127, *np.arange(-15.5, 15), *[0] * 32]  # halves, and a group of zeros
    assert quantize(values, "q8_0") == gguf.quantize(values, gguf_type("q8_0")).tobytes()


def test_q5_0_is_closer_than_the_reference(real_weights):
    theirs = dequantize(gguf.quantize(real_weights, gguf_type("q5_0")), "q5_0", real_weights.shape)
    ours = round_trip(real_weights, "q5_0")
    assert squared_error(ours, real_weights) < 0.92 * squared_error(theirs, real_weights)


def test_q4_k_is_closer_than_llama_cpp(real_weights):
    # The `gguf` package cannot write Q4_K. This is quantize_row_q4_K_ref of b9222 on these rows.
    assert squared_error(round_trip(real_weights, "q4_k"), real_weights) < 0.98 * 0.005379


@pytest.mark.filterwarnings("error")
def test_emphasis_singles_out_a_column_with_a_huge_weight():
    values = np.random.default_rng(0).standard_normal((64, 256), np.float32)
    values[50, 7] = 40
    emphasis = column_emphasis([values[:10], values[10:]])
    assert emphasis[7] > 1000
    assert np.delete(emphasis, 7).max() < 1.1
    assert (column_emphasis([0 * values]) == 1).all()


def _awkward_rows():
    random = np.random.default_rng(0)
    normal = random.standard_normal(256)
    return {
        "constant": np.full(256, 0.75),
        "negative constant": np.full(256, -3.0),
        "positive": 5 + random.random(256),
        "negative": -5 - random.random(256),
        "two values": np.sign(normal),
        "one outlier": np.where(np.arange(256) == 77, 300, normal),
        "one value": np.eye(256)[200] * -2,
        "a group of zeros": np.where(np.arange(256) < 32, 0, normal),
        "subnormal scales": normal * 2e-3,
        "the largest": np.clip(normal * 3e4, -65504, 65504),
    }


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", QUANTIZERS)
@pytest.mark.parametrize("name", _awkward_rows())
def test_awkward_values_stay_within_a_step(dtype, name):
    values = np.float32([_awkward_rows()[name]])
    error = np.abs(round_trip(values, dtype) - values)
    assert error.max() <= 2 * HALF_STEPS[dtype] * np.abs(values).max()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", QUANTIZERS)
@pytest.mark.parametrize("size", [0, 1e-42, 1e-37, 1e-30, 1e-20, 1e-12])
def test_values_below_any_scale_become_zeros(dtype, size):
    values = np.float32(size * np.random.default_rng(0).standard_normal((2, 256)))
    assert (round_trip(values, dtype) == 0).all()


@pytest.mark.parametrize("dtype", QUANTIZERS)
def test_a_row_does_not_depend_on_its_neighbours(dtype, real_weights):
    rows = real_weights[:9]
    assert quantize(rows, dtype) == b"".join(quantize(row, dtype) for row in rows)


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e6])
def test_what_cannot_be_stored_is_refused(value):
    values = np.zeros(256, np.float32)
    values[5] = value
    with pytest.raises(TunetabError, match=r"up_proj holds a value .* q4_k cannot store"):
        quantize(values, "q4_k", name="up_proj")
