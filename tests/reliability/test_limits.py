import json
import os
import subprocess
import sys

import pytest

import oversized


@pytest.fixture(scope="module")
def refusals():
    # Each thread of the BLAS library reserves address space, which the cap counts.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, oversized.__file__]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return dict(map(json.loads, output.splitlines()))


@pytest.mark.parametrize("name", oversized.CASES)
def test_an_oversized_input_gets_a_short_refusal_under_caps(refusals, name):
    assert oversized.CASES[name][1] in refusals[name]
    assert len(refusals[name]) < 400
