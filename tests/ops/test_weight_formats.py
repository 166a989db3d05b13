"""Each quantised type in every kernel that reads weights, against the `gguf` package's decoding."""

import pytest

from dequantized import dequantize
from op_check import check_op
from portable.weight_cases import EXPONENTS, TYPES, make_weight_case


def decode(operand):
    if operand.packed is None:
        return operand.values
    return dequantize(operand.packed, operand.dtype, operand.values.shape)


@pytest.mark.parametrize("scales", EXPONENTS)
@pytest.mark.parametrize("dtype", TYPES)
def test_look_up(host, dtype, scales):
    check_op(host, f"{dtype} {scales}", None, make_weight_case, decode)


@pytest.mark.parametrize("kernels", ["software", "gpu"])
@pytest.mark.parametrize("kind", ["product", "one-row"])
@pytest.mark.parametrize("dtype", TYPES)
def test_products_and_the_input_gradient(host, dtype, kind, kernels):
    check_op(host, f"{dtype} {kind}", kernels, make_weight_case, decode)
