"""An imported model's tensors, quantised as they stream by."""

import os
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import accumulate, pairwise

from tunetab.formats import safetensors
from tunetab.formats.manifest import WeightType, packed_size
from tunetab.formats.quantization.quantize import quantize
from tunetab_server.blobs import StoredModel
from tunetab_server.importing.tensors import PIECE_BYTES, TensorSpec

# numpy gives up the interpreter's lock only inside each call, so many threads would just queue.
THREADS = min(os.cpu_count() or 1, 4)


class QuantizedSource:
    """A `TensorSource`. Tensors outside `types` keep their bytes."""

    def __init__(self, original: StoredModel, types: Mapping[str, WeightType]) -> None:
        self._original = original
        self._types = types
        self.specs = {
            name: TensorSpec(types.get(name, entry.dtype), entry.shape, entry.column_blocks)
            for name, entry in original.manifest.tensors.items()
        }

    def pieces(self) -> Generator[tuple[str, bytes]]:
        pending: deque[Future[tuple[str, bytes]]] = deque()
        with ThreadPoolExecutor(THREADS) as pool:
            for name, rows in _stored_pieces(self._original):
                pending.append(pool.submit(self._convert, name, rows))
                if len(pending) > 2 * THREADS:
                    yield pending.popleft().result()
            for future in pending:
                yield future.result()

    def _convert(self, name: str, rows: bytes) -> tuple[str, bytes]:
        if name not in self._types:
            return name, rows
        manifest = self._original.manifest
        values = safetensors.decode_floats(rows, manifest.tensors[name].dtype.upper())
        return name, quantize(values, self._types[name], name=f"{name} of {manifest.name}")


def _stored_pieces(model: StoredModel) -> Iterator[tuple[str, bytes]]:
    """Tensors lie in the manifest's order, so each shard is read and checked once."""
    shards = model.manifest.shards
    bounds = list(pairwise(accumulate((shard.size for shard in shards), initial=0)))

    @lru_cache(maxsize=1)
    def read_shard(index: int) -> bytes:
        return model.blobs.read(shards[index], label=f"Shard {index + 1} of {model.manifest.name}")

    def read(first: int, last: int) -> bytes:
        return b"".join(
            read_shard(index)[max(first - start, 0) : last - start]
            for index, (start, end) in enumerate(bounds)
            if start < last and first < end
        )

    for name, entry in model.manifest.tensors.items():
        row_bytes = packed_size(entry.dtype, entry.shape[-1])
        step = max(1, PIECE_BYTES // row_bytes) * row_bytes
        end = entry.offset + entry.size
        for first in range(entry.offset, end, step):
            yield name, read(first, min(first + step, end))
