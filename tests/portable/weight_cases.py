"""Op cases whose weights are quantised blocks of random bytes, so every bit of a format matters.

A weight's `values` give only its shape: the test decodes its bytes with the `gguf` package.
"""

import numpy as np

from portable.case_parts import Case, Operand
from tunetab.formats.manifest import BLOCKS
from tunetab.ops.linear import Layer, linear
from tunetab.ops.rows import Table, look_up

# Where a block has its f16 scales, in bytes.
_SCALES = {
    "q8_0": [0],
    "q4_0": [0],
    "q4_1": [0, 2],
    "q5_0": [0],
    "q5_1": [0, 2],
    "q4_k": [0, 2],
    "q5_k": [0, 2],
    "q6_k": [208],
}
TYPES = list(_SCALES)
# Powers of two. An f16 is subnormal below -14, as the scales of real K blocks often are.
EXPONENTS = {"subnormal": (-26, -20), "borderline": (-16, -12), "huge": (12, 15.9)}


def random_blocks(random, dtype, rows, width, exponents=EXPONENTS["borderline"]):
    values, size = BLOCKS[dtype]
    blocks = random.integers(0, 256, (rows * width // values, size), np.uint8)
    for at in _SCALES[dtype]:
        shape = (len(blocks), 1)
        scales = random.choice([-1, 1], shape) * 2 ** random.uniform(*exponents, shape)
        blocks[:, at : at + 2] = scales.astype(np.float16).view(np.uint8)
    return blocks.tobytes()


def make_weight_case(name):
    """`name` is "TYPE product", "TYPE one-row", or "TYPE" and one of EXPONENTS for a look-up."""
    dtype, kind = name.split()
    random = np.random.default_rng(list(name.encode()))
    # An odd number of blocks, so that rows start at both alignments.
    width = 3 * BLOCKS[dtype][0]

    def weight(rows, *exponents):
        packed = random_blocks(random, dtype, rows, width, *exponents)
        return Operand(np.empty((rows, width)), "whole", dtype=dtype, packed=packed)

    if kind in EXPONENTS:
        ids = np.uint32([[266], [0], [255], [256], [3], [3]])
        return Case(
            lambda w0, w1, ids: look_up(Table([w0, w1], 267), ids),
            lambda w0, w1, ids: np.concatenate([w0, w1])[ids[:, 0]],
            {
                "w0": weight(256, EXPONENTS[kind]),
                "w1": weight(12, EXPONENTS[kind]),
                "ids": Operand(ids, dtype="u32"),
            },
        )
    x = random.standard_normal((5, width), np.float32)
    operand = Operand(x, role="input") if kind == "product" else Operand(x[:1], "whole")
    return Case(
        lambda x, w: linear(x, [Layer(w)])[0], lambda x, w: x @ w.T, {"x": operand, "w": weight(76)}
    )
