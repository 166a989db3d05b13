"""A base model's frozen weights on the GPU, packed as they were imported."""

import math
from itertools import accumulate, groupby

from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab.formats.manifest import BLOCKS, Manifest, ModelSource, TensorEntry, packed_size
from tunetab.formats.names import loads_nested
from tunetab.gpu.device import ALIGNMENT, Binding, Device, describe_bytes
from tunetab.graph.allocation import Allocation
from tunetab.graph.tensor import Tensor, round_up
from tunetab.models.config import read_config
from tunetab.ops.rows import TABLE_STEP, Table
from tunetab.progress import OnProgress, unreported

_EMBEDDING = "model.embed_tokens.weight"
_HEAD = "lm_head.weight"


class Model:
    """Constructing one only declares its tensors; `load_model` gives one that has its weights."""

    def __init__(self, device: Device, manifest: Manifest) -> None:
        self.device = device
        self.name = manifest.name
        self.fingerprint = manifest.fingerprint
        self.nested = loads_nested(manifest.config)
        self.config = read_config(manifest.config)
        self.memory = Allocation(device, f"model {self.name}")
        self._entries = manifest.tensors
        self._tables: dict[str, Table] = {}
        # (offset in the shards, bytes, tensor) for every part of every weight.
        self._extents: list[tuple[int, int, Tensor]] = []
        for name, shape in self.config.weight_shapes().items():
            entry = manifest.tensors.get(name)
            if entry is None or entry.shape != shape:
                found = "is missing" if entry is None else f"has shape {entry.shape}"
                raise TunetabError(f"{self.name}: {name} should have shape {shape}, and {found}.")
            if len(shape) != 2 and entry.dtype != "f32":
                raise TunetabError(f"{self.name}: {name} should be f32, and is {entry.dtype}.")
            if name in (_EMBEDDING, _HEAD):
                self._tables[name] = self._declare_table(entry, step=TABLE_STEP)
            elif ".experts." in name and (experts := self.config.experts):
                self._tables[name] = self._declare_table(entry, step=shape[0] // experts.count)
            elif len(shape) != 2:
                self._keep(name, self.memory.declare(1, math.prod(shape)))
        for group in self.config.linear_groups():
            names = [f"{path}.weight" for path in group]
            for _, alike in groupby(names, lambda name: self._entries[name].dtype):
                self._declare_matrices(list(alike))

    def _keep(self, name: str, tensor: Tensor) -> None:
        entry = self._entries[name]
        self._extents.append((entry.offset, entry.size, tensor))
        self._tables[name] = Table([tensor], tensor.rows.capacity)

    def _declare_matrices(self, names: list[str]) -> None:
        """In one buffer if they fit a binding, so that one dispatch can read them all.

        Zeros pad each to whole quads of rows.
        """
        dtype, width = self._entries[names[0]].dtype, self._entries[names[0]].shape[1]
        block_values, block_bytes = BLOCKS[dtype]
        step = math.lcm(ALIGNMENT, block_bytes) // block_bytes * block_values
        rows = [round_up(self._entries[name].shape[0], 4) for name in names]
        starts = [0, *accumulate(round_up(count * width, step) for count in rows)]
        if names[1:] and packed_size(dtype, starts[-1]) > self.device.adapter.limits.binding_bytes:
            for name in names:
                self._declare_matrices([name])
            return
        whole = self.memory.declare(1, starts[-1], dtype)
        for name, start, count in zip(names, starts, rows, strict=False):
            self._keep(name, whole.view(start, count, width))

    def _declare_table(self, entry: TensorEntry, *, step: int) -> Table:
        """In parts that fit a binding, cut at multiples of `step` rows."""
        rows, width = entry.shape
        row_size = packed_size(entry.dtype, width)
        most = max(1, self.device.adapter.limits.binding_bytes // row_size // step) * step
        parts = []
        for first in range(0, rows, most):
            count = min(most, rows - first)
            parts.append(self.memory.declare(round_up(count, 4), width, entry.dtype))
            self._extents.append((entry.offset + first * row_size, count * row_size, parts[-1]))
        return Table(parts, rows)

    def tensor(self, name: str) -> Tensor:
        return self._tables[name].parts[0]

    def table(self, name: str) -> Table:
        return self._tables[name]

    def input_order(self, module: str) -> tuple[int, ...] | None:
        """For a weight whose columns are stored in another order: see `TensorEntry`."""
        return self._entries[f"{module}.weight"].column_blocks

    @property
    def embedding(self) -> Table:
        return self._tables[_EMBEDDING]

    @property
    def head(self) -> Table:
        return self._tables[_EMBEDDING if self.config.tied_embeddings else _HEAD]

    async def upload(self, source: ModelSource, on_progress: OnProgress) -> None:
        ends = list(accumulate(shard.size for shard in source.manifest.shards))
        if max(offset + size for offset, size, _ in self._extents) > ends[-1]:
            raise TunetabError(f"{self.name}: the manifest lists tensors beyond its shards.")
        try:
            await self.memory.allocate()
        except OutOfMemoryError as error:
            raise OutOfMemoryError(
                f"{self.name} needs {describe_bytes(self.memory.size)} of GPU memory. {error}"
            ) from error
        on_progress(0, ends[-1])
        for index, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            shard = await source.read_shard(index)
            for offset, size, tensor in self._extents:
                first, last = max(offset, start), min(round_up(offset + size, 4), end)
                if first < last:
                    target = Binding(
                        tensor.binding.buffer, tensor.offset + first - offset, last - first
                    )
                    self.device.write(target, shard, first - start)
            await self.device.check()
            on_progress(end, ends[-1])

    def dispose(self) -> None:
        self.memory.dispose()


async def load_model(
    device: Device, source: ModelSource, on_progress: OnProgress | None = None
) -> Model:
    """`on_progress` gets the bytes uploaded and their total, after each shard."""
    model = Model(device, source.manifest)
    try:
        await model.upload(source, on_progress or unreported)
    except BaseException:
        model.dispose()
        raise
    return model
