"""Values to the bytes of a quantised type."""

from collections.abc import Callable

import numpy as np

from tunetab.errors import TunetabError
from tunetab.formats.arrays import Bytes, Floats
from tunetab.formats.manifest import WeightType
from tunetab.formats.quantization.q4_k import quantize_q4_k
from tunetab.formats.quantization.symmetric import quantize_q5_0, quantize_q8_0

QUANTIZERS: dict[WeightType, Callable[[Floats, Floats | None], Bytes]] = {
    "q8_0": quantize_q8_0,
    "q5_0": quantize_q5_0,
    "q4_k": quantize_q4_k,
}
# A search passes over its values hundreds of times, so they have to stay in the cache. With fewer,
# threads would spend their time handing each other the interpreter's lock.
_CHUNK_VALUES = 1 << 17
# Keeps every scale within f16.
_LARGEST_VALUE = 65504.0


def quantize(
    values: Floats, dtype: WeightType, *, emphasis: Floats | None = None, name: str = "The tensor"
) -> bytes:
    """`values` are a whole number of blocks, in row-major order.

    `emphasis` has a factor for the squared error of each column.
    """
    factors = None if emphasis is None else np.broadcast_to(emphasis, values.shape).reshape(-1)
    flat = values.reshape(-1)
    chunks = []
    for start in range(0, flat.size, _CHUNK_VALUES):
        span = slice(start, start + _CHUNK_VALUES)
        chunk = flat[span]
        if not (largest := np.abs(chunk).max()) <= _LARGEST_VALUE:
            raise TunetabError(
                f"{name} holds a value of size {largest:g}, which {dtype} cannot store. "
                "The checkpoint may be damaged."
            )
        chunks.append(
            QUANTIZERS[dtype](chunk, None if factors is None else factors[span]).tobytes()
        )
    return b"".join(chunks)
