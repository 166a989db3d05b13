"""The bytes of any weight type to values, on the CPU. wgsl/weights/ gives the layouts."""

from collections.abc import Callable

import numpy as np

from tunetab.formats.arrays import Bytes, Floats
from tunetab.formats.manifest import BLOCKS, WeightType
from tunetab.formats.quantization.groups import GROUP
from tunetab.formats.safetensors import decode_floats

_BITS = np.arange(8, dtype=np.uint8)
_NIBBLE = np.uint8(4)


def dequantize(packed: bytes | memoryview, dtype: WeightType) -> Floats:
    """A new flat array."""
    if dtype not in _DECODERS:
        return decode_floats(packed, dtype.upper())
    blocks = np.frombuffer(packed, np.uint8).reshape(-1, BLOCKS[dtype][1])
    return _DECODERS[dtype](blocks).astype(np.float32, copy=False).reshape(-1)


def _half(blocks: Bytes, at: int) -> Floats:
    """[blocks, 1]: the f16 at that byte of each."""
    return blocks[:, at : at + 2].view("<f2").astype(np.float32)


def _fields(data: Bytes, *, bits: int, run: int) -> Bytes:
    """Each `run` bytes give all their lowest fields, then all their next ones, and so on."""
    shifted = data.reshape(len(data), -1, 1, run) >> _BITS[::bits, None]
    return (shifted & np.uint8((1 << bits) - 1)).reshape(len(data), -1)


def _five_bits(data: Bytes) -> Bytes:
    return _fields(data[:, :4], bits=1, run=1) << _NIBBLE | _fields(data[:, 4:], bits=4, run=16)


def _k_groups(blocks: Bytes, levels: Bytes) -> Floats:
    """Q4_K and Q5_K. Twelve bytes hold a scale and a minimum of 6 bits for each of 8 groups."""
    scales, minimums, rest = blocks[:, 4:8], blocks[:, 8:12], blocks[:, 12:16]
    scales = np.hstack([scales & 63, rest & 15 | scales >> 6 << 4])
    minimums = np.hstack([minimums & 63, rest >> 4 | minimums >> 6 << 4])
    values: Floats = (_half(blocks, 0) * scales)[..., None] * levels.reshape(len(blocks), -1, GROUP)
    values -= (_half(blocks, 2) * minimums)[..., None]
    return values


def _q5_k(blocks: Bytes) -> Floats:
    top, low = _fields(blocks[:, 16:48], bits=1, run=32), _fields(blocks[:, 48:], bits=4, run=32)
    return _k_groups(blocks, top << _NIBBLE | low)


def _q6_k(blocks: Bytes) -> Floats:
    low, top = _fields(blocks[:, :128], bits=4, run=64), _fields(blocks[:, 128:192], bits=2, run=32)
    levels = (top << _NIBBLE | low).view(np.int8).reshape(len(blocks), -1, 16) - 32
    values: Floats = (_half(blocks, 208) * blocks[:, 192:208].view(np.int8))[..., None] * levels
    return values


_DECODERS: dict[WeightType, Callable[[Bytes], Floats]] = {
    "q8_0": lambda x: _half(x, 0) * x[:, 2:].view(np.int8),
    "q4_0": lambda x: _half(x, 0) * (_fields(x[:, 2:], bits=4, run=16).view(np.int8) - 8),
    "q4_1": lambda x: _half(x, 0) * _fields(x[:, 4:], bits=4, run=16) + _half(x, 2),
    "q5_0": lambda x: _half(x, 0) * (_five_bits(x[:, 2:]).view(np.int8) - 16),
    "q5_1": lambda x: _half(x, 0) * _five_bits(x[:, 4:]) + _half(x, 2),
    "q4_k": lambda x: _k_groups(x, _fields(x[:, 16:], bits=4, run=32)),
    "q5_k": _q5_k,
    "q6_k": _q6_k,
}
