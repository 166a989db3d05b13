"""A base model's frozen weights on the GPU, packed as they were imported."""

from collections.abc import Callable
from itertools import accumulate

from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab.formats.manifest import Manifest, ModelSource, TensorEntry, packed_size
from tunetab.gpu.device import Binding, Device, describe_bytes
from tunetab.graph.allocation import Allocation
from tunetab.graph.tensor import Tensor, round_up
from tunetab.models.config import read_config
from tunetab.ops.rows import TABLE_STEP, Table

_EMBEDDING = "model.embed_tokens.weight"
_HEAD = "lm_head.weight"


class Model:
    """Constructing one only declares its tensors; `load_model` gives one that has its weights."""

    def __init__(self, device: Device, manifest: Manifest) -> None:
        self.device = device
        self.name = manifest.name
        self.fingerprint = manifest.fingerprint
        self.config = read_config(manifest.config)
        self.memory = Allocation(device)
        self._tables: dict[str, Table] = {}
        # (offset in the shards, bytes, tensor) for every part of every weight.
        self._extents: list[tuple[int, int, Tensor]] = []
        for name, shape in self.config.weight_shapes().items():
            entry = manifest.tensors.get(name)
            if entry is None or entry.shape != shape:
                found = "is missing" if entry is None else f"has shape {entry.shape}"
                raise TunetabError(f"{self.name}: {name} should have shape {shape}, and {found}.")
            is_table = name in (_EMBEDDING, _HEAD)
            self._tables[name] = self._declare_table(entry) if is_table else self._declare(entry)

    def _declare(self, entry: TensorEntry) -> Table:
        rows, width = (1, *entry.shape)[-2:]
        tensor = self.memory.declare(rows, width, entry.dtype)
        self._extents.append((entry.offset, entry.size, tensor))
        return Table([tensor], rows)

    def _declare_table(self, entry: TensorEntry) -> Table:
        rows, width = entry.shape
        row_size = packed_size(entry.dtype, width)
        most = self.device.adapter.limits.binding_bytes // row_size // TABLE_STEP * TABLE_STEP
        parts = []
        for first in range(0, rows, most):
            count = min(most, rows - first)
            parts.append(self.memory.declare(round_up(count, 4), width, entry.dtype))
            self._extents.append((entry.offset + first * row_size, count * row_size, parts[-1]))
        return Table(parts, rows)

    def weight(self, module: str) -> Tensor:
        """A module's `weight`, by its Hugging Face path. A vector is one row."""
        return self._tables[f"{module}.weight"].parts[0]

    @property
    def embedding(self) -> Table:
        return self._tables[_EMBEDDING]

    @property
    def head(self) -> Table:
        return self._tables[_EMBEDDING if self.config.tied_embeddings else _HEAD]

    def parameters(self) -> dict[str, Table]:
        return dict(self._tables)

    async def upload(self, source: ModelSource, on_progress: Callable[[int, int], object]) -> None:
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
                    target = Binding(tensor.binding.buffer, first - offset, last - first)
                    self.device.write(target, shard, first - start)
            await self.device.check()
            on_progress(end, ends[-1])

    def dispose(self) -> None:
        self.memory.dispose()


async def load_model(
    device: Device, source: ModelSource, on_progress: Callable[[int, int], object] | None = None
) -> Model:
    """`on_progress` gets the bytes uploaded and their total, after each shard."""
    model = Model(device, source.manifest)
    try:
        await model.upload(source, on_progress or (lambda done, total: None))
    except BaseException:
        model.dispose()
        raise
    return model
