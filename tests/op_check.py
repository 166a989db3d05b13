"""Checks one op case on a host against its float64 reference: values and gradients."""

import numpy as np

from portable.op_runner import run_case

TOLERANCE = 1e-5
DIRECTIONS = 4


def check_op(
    host, name, kernels, make, decode=lambda operand: operand.values, *, tolerance=TOLERANCE
):
    """`make(name)` gives the case on either host; `decode` gives an operand's values here."""
    case = make(name)
    operands = {
        key: decode(operand).astype(np.int64 if operand.dtype == "u32" else np.float64)
        for key, operand in case.operands.items()
    }
    expected = case.reference(**operands)
    random = np.random.default_rng(0)
    dy = random.standard_normal(expected.shape).astype(np.float32)

    results = host.run(run_case, name, kernels, dy, make)

    y = results.pop("y")
    assert y.shape == expected.shape
    assert np.abs(y - expected).max() <= tolerance * np.abs(expected).max()
    assert results.keys() == {key for key, x in case.operands.items() if x.role != "constant"}
    for key, gradient in results.items():
        # Along a standard normal direction, an error of norm e moves the slope by about e.
        errors = []
        for direction in random.standard_normal((DIRECTIONS, *gradient.shape)):
            nudged = case.reference(**operands | {key: operands[key] + 1e-30j * direction})
            errors.append((gradient * direction).sum() - (nudged.imag * dy).sum() * 1e30)
        assert np.sqrt(np.mean(np.square(errors))) <= tolerance * np.linalg.norm(gradient), key
