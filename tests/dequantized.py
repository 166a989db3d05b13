"""Weights as the `gguf` package decodes them: what the quantised types are checked against."""

import gguf
import numpy as np

from portable.memory_source import MemorySource


def gguf_type(dtype):
    return gguf.GGMLQuantizationType[dtype.upper()]


def dequantize(packed, dtype, shape):
    rows = np.frombuffer(packed, np.uint8).reshape(shape[0], -1)
    return gguf.dequantize(rows, gguf_type(dtype)).reshape(shape).copy()


def stored_tensors(model):
    """Every tensor of a `ModelSource`, in f32."""
    data = b"".join(MemorySource.copy_of(model).shards)
    return {
        name: dequantize(data[entry.offset : entry.offset + entry.size], entry.dtype, entry.shape)
        for name, entry in model.manifest.tensors.items()
    }
