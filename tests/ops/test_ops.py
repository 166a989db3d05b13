"""Every op against float64 numpy: values and gradients, on both hosts, in every kernel variant."""

import pytest

from op_check import check_op
from portable.op_cases import CASES, make_case


@pytest.mark.parametrize("kernels", ["software", "gpu", "baseline"])
@pytest.mark.parametrize("name", CASES)
def test_op_matches_numpy(host, name, kernels):
    check_op(host, name, kernels, make_case)
