"""An imported model's tensors, quantised as they stream by."""

import os
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import accumulate, pairwise

from tunetab.formats import safetensors
from tunetab.formats.arrays import Floats
from tunetab.formats.manifest import TensorEntry, WeightType, packed_size
from tunetab.formats.quantization.emphasis import column_emphasis, has_emphasis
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
        reader = _Reader(self._original)
        pending: deque[Future[tuple[str, bytes]]] = deque()
        with ThreadPoolExecutor(THREADS) as pool:
            for name, entry in self._original.manifest.tensors.items():
                emphasis = None
                if name in self._types and has_emphasis(name, self._types[name]):
                    emphasis = column_emphasis(_decode(x, entry) for x in reader.pieces(entry))
                for rows in reader.pieces(entry):
                    pending.append(pool.submit(self._convert, name, rows, emphasis))
                    if len(pending) > 2 * THREADS:
                        yield pending.popleft().result()
            for future in pending:
                yield future.result()

    def _convert(self, name: str, rows: bytes, emphasis: Floats | None) -> tuple[str, bytes]:
        if name not in self._types:
            return name, rows
        manifest = self._original.manifest
        values, label = _decode(rows, manifest.tensors[name]), f"{name} of {manifest.name}"
        return name, quantize(values, self._types[name], emphasis=emphasis, name=label)


def _decode(rows: bytes, entry: TensorEntry) -> Floats:
    return safetensors.decode_floats(rows, entry.dtype.upper()).reshape(-1, entry.shape[-1])


class _Reader:
    """Tensors lie in the manifest's order, so a shard is seldom read and checked twice."""

    def __init__(self, model: StoredModel) -> None:
        sizes = (shard.size for shard in model.manifest.shards)
        self._bounds = list(pairwise(accumulate(sizes, initial=0)))

        @lru_cache(maxsize=2)
        def read_shard(index: int) -> bytes:
            label = f"Shard {index + 1} of {model.manifest.name}"
            return model.blobs.read(model.manifest.shards[index], label=label)

        self._read_shard = read_shard

    def pieces(self, entry: TensorEntry) -> Iterator[bytes]:
        row_bytes = packed_size(entry.dtype, entry.shape[-1])
        step = max(1, PIECE_BYTES // row_bytes) * row_bytes
        for first in range(entry.offset, entry.offset + entry.size, step):
            last = min(first + step, entry.offset + entry.size)
            yield b"".join(
                self._read_shard(index)[max(first - start, 0) : last - start]
                for index, (start, end) in enumerate(self._bounds)
                if start < last and first < end
            )
