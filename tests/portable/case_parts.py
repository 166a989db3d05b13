"""What an op case is made of.

References are written to accept complex input too, which gives their exact derivatives.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

# Seeded from a case's name before the case is made, so that both hosts make the same one.
RANDOM = np.random.default_rng()


@dataclass
class Operand:
    values: np.ndarray
    # "rows": fewer rows than its capacity, the rest NaN. "whole": exactly these rows.
    extent: str = "rows"
    # "input" and "parameter" get a gradient.
    role: str = "constant"
    dtype: str = "f32"
    packed: bytes | None = None


@dataclass
class Case:
    op: Callable
    reference: Callable
    operands: dict[str, Operand] = field(default_factory=dict)


def normal(*shape, scale=1.0):
    return (RANDOM.standard_normal(shape) * scale).astype(np.float32)


def differentiated(rows, width, scale=1.0):
    return Operand(normal(rows, width, scale=scale), role="input")


def whole(values, role="constant"):
    return Operand(np.asarray(values, np.float32), "whole", role)


def index_operand(values, extent="rows"):
    values = np.asarray(values, np.uint32)
    return Operand(values.reshape(len(values), -1), extent, dtype="u32")


def weight_operand(rows, width, dtype):
    values = normal(rows, width, scale=width**-0.5)
    if dtype == "bf16":
        packed = (values.view(np.uint32) >> 16).astype(np.uint16)
        values = (packed.astype(np.uint32) << 16).view(np.float32)
    else:
        packed = values.astype({"f16": np.float16, "f32": np.float32}[dtype])
        values = packed.astype(np.float32)
    return Operand(values, "whole", dtype=dtype, packed=packed.tobytes())


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def gelu(x):
    return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


def scramble(values):
    bits = np.asarray(values, np.uint32)
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return bits ^ bits >> 16


def log_softmax(scores):
    shifted = scores - scores.real.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
