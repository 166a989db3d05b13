"""The f16 product against float64 numpy. Needs the browser flags of docs/performance.md."""

import pytest

from op_check import check_op
from portable.op_cases import HALF_CASES, make_case


@pytest.mark.parametrize("name", HALF_CASES)
def test_half_product_matches_numpy(chromium, name):
    # Each operand is rounded to 11 bits.
    check_op(chromium, name, "half", make_case, tolerance=2**-10)
