"""A base model's tensors with an adapter added in f32, a block of rows at a time."""

import math
from collections.abc import AsyncIterator, Iterator
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from tunetab.errors import TunetabError
from tunetab.formats.arrays import Bytes, Floats
from tunetab.formats.gguf_layout import take_column_blocks
from tunetab.formats.manifest import ModelSource, TensorEntry, packed_size
from tunetab.formats.peft import LoraWeights
from tunetab.formats.quantization.dequantize import dequantize

BLOCK_VALUES = 1 << 19
# A matrix whose rows are read out of order may lie across the end of a shard.
_SHARDS_KEPT = 2

Places = NDArray[np.intp]


def row_blocks(order: Places, width: int) -> Iterator[Places]:
    """All but the last have a multiple of 16 rows, and so of 16 bytes in any type."""
    step = max(1, BLOCK_VALUES // width // 16) * 16
    return (order[first : first + step] for first in range(0, len(order), step))


def row_span(entry: TensorEntry, places: Places) -> tuple[int, int]:
    """The offset and size of the bytes from the first to the last of these rows of a matrix."""
    row_bytes = packed_size(entry.dtype, entry.shape[1])
    first, end = int(places.min()), int(places.max()) + 1
    return entry.offset + first * row_bytes, (end - first) * row_bytes


def pick_rows(span: bytes, places: Places) -> Bytes:
    """Out of the bytes that `row_span` names."""
    within = places - places.min()
    rows: Bytes = np.frombuffer(span, np.uint8).reshape(within.max() + 1, -1)[within]
    return rows


class MergedWeights:
    """Read in the manifest's order, it fetches each shard once. Shards have to come as bytes."""

    def __init__(self, base: ModelSource, adapter: LoraWeights) -> None:
        self._base = base
        self._adapter = adapter
        sizes = (shard.size for shard in base.manifest.shards)
        self._bounds = list(pairwise(accumulate(sizes, initial=0)))
        self._shards: dict[int, bytes] = {}

    def is_adapted(self, name: str) -> bool:
        return name.removesuffix(".weight") in self._adapter.pairs

    async def whole(self, name: str) -> Floats:
        """A tensor that is no matrix, and so is small and has no LoRA."""
        entry = self._base.manifest.tensors[name]
        values = dequantize(await self._read(entry.offset, entry.size), entry.dtype)
        return self._finite(name, values.reshape(entry.shape))

    async def blocks(self, name: str, order: Places | None = None) -> AsyncIterator[Floats]:
        """A matrix's rows in `order`, with Hugging Face's order of columns."""
        entry = self._base.manifest.tensors[name]
        rows, width = entry.shape
        pair = self._adapter.pairs.get(name.removesuffix(".weight"))
        if pair:  # a tab's numpy has no BLAS, and is three times as fast along A's columns
            pair = np.asfortranarray(pair[0]), pair[1]
        for places in row_blocks(np.arange(rows) if order is None else order, width):
            packed = pick_rows(await self._read(*row_span(entry, places)), places)
            with np.errstate(all="ignore"):
                values = dequantize(packed.data, entry.dtype).reshape(-1, width)
                if entry.column_blocks:
                    values = take_column_blocks(values, np.argsort(entry.column_blocks))
                if pair:
                    values += (pair[1][places] * np.float32(self._adapter.scale)) @ pair[0]
            yield self._finite(name, values)

    def _finite(self, name: str, values: Floats) -> Floats:
        if not math.isfinite(float(values.max()) - float(values.min())):
            raise TunetabError(f"{name} would hold NaN or infinite values.")
        return values

    async def _read(self, first: int, size: int) -> bytes:
        parts = []
        for index, (start, end) in enumerate(self._bounds):
            if start < first + size and first < end:
                shard = self._shards.pop(index, None)
                if shard is None:
                    if len(self._shards) == _SHARDS_KEPT:
                        del self._shards[next(iter(self._shards))]
                    shard = await self._base.read_shard(index)
                self._shards[index] = shard  # the newest comes last
                parts.append(shard[max(first - start, 0) : first + size - start])
        return b"".join(parts)
