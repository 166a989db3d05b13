"""Writes the start of a GGUF file. The tensors' bytes follow it in order, each with its padding."""

import math
import struct
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, cast

import numpy as np

from tunetab.formats.gguf_header import ARRAY, DEFAULT_ALIGNMENT, MAGIC, NUMBERS, STRING, VERSIONS
from tunetab.formats.manifest import BLOCKS, WeightType, packed_size

Metadata = Mapping[str, Any]  # bool, int, float or str, or a list of one of those


class PlainType(IntEnum):
    """The types that a converter writes, which need no search to quantise."""

    F32 = 0
    F16 = 1
    Q8_0 = 8
    BF16 = 30

    @property
    def dtype(self) -> WeightType:
        return cast(WeightType, self.name.lower())


PLAIN_BLOCKS = {kind: BLOCKS[kind.dtype] for kind in PlainType}

_KINDS = {layout: kind for kind, layout in NUMBERS.items()}


def padding(size: int) -> bytes:
    return bytes(-size % DEFAULT_ALIGNMENT)


def encode_header(
    metadata: Metadata, tensors: Mapping[str, tuple[WeightType, tuple[int, ...]]]
) -> bytes:
    """`tensors` are (type, row-major shape) by name."""
    header = bytearray(MAGIC + struct.pack("<IQQ", max(VERSIONS), len(tensors), len(metadata)))
    for key, value in metadata.items():
        header += _strings([key])
        if isinstance(value, list):
            # llama.cpp asks for each key by its exact type: counts are unsigned, but not in lists.
            kind, body = _values(value, whole="<i4")
            header += struct.pack("<IIQ", ARRAY, kind, len(value)) + body
        else:
            kind, body = _values([value], whole="<u4")
            header += struct.pack("<I", kind) + body
    offset = 0
    for name, (dtype, shape) in tensors.items():
        entry = len(shape), *reversed(shape), PlainType[dtype.upper()], offset
        header += _strings([name]) + struct.pack(f"<I{len(shape)}QIQ", *entry)
        offset += packed_size(dtype, math.prod(shape))
        offset += len(padding(offset))
    return bytes(header + padding(len(header)))


def _values(values: Sequence[Any], *, whole: str) -> tuple[int, bytes]:
    if isinstance(values[0], str):
        return STRING, bytes(_strings(values))
    layout = {bool: "?", float: "<f4"}.get(type(values[0]), whole)
    return _KINDS[layout], np.array(values, layout).tobytes()


def _strings(texts: Sequence[str]) -> bytearray:
    packed = bytearray()
    for data in map(str.encode, texts):
        packed += len(data).to_bytes(8, "little") + data
    return packed
