"""Tensors that outlive a program's run: weights, optimiser state, caches."""

from collections.abc import Awaitable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunetab.gpu.device import Device, start_reading
from tunetab.graph.tensor import Count, DType, Storage, Tensor, new_tensor


class Allocation:
    """Declared first and allocated later, so that the size is known before any memory is taken."""

    def __init__(self, device: Device, owner: str = Storage.owner) -> None:
        self.device = device
        self._owner = owner
        self._storages: list[Storage] = []

    @property
    def size(self) -> int:
        return sum(storage.size for storage in self._storages)

    def declare(self, rows: Count | int, width: int, dtype: DType = "f32") -> Tensor:
        tensor = new_tensor(rows, width, dtype, persistent=True)
        tensor.storage.owner = self._owner
        self._storages.append(tensor.storage)
        return tensor

    async def allocate(self) -> None:
        """Gives every tensor zeroed memory, or raises and holds none."""
        try:
            for storage in self._storages:
                storage.buffer = self.device.create_buffer(storage.size)
            await self.device.check()
        except BaseException:
            self.dispose()
            raise

    def dispose(self) -> None:
        for storage in self._storages:
            if storage.buffer is not None:
                self.device.destroy_buffer(storage.buffer)
                storage.buffer = None


def write_tensor(device: Device, tensor: Tensor, values: NDArray[Any]) -> None:
    """Fills the start of an f32 or u32 tensor."""
    data = np.ascontiguousarray(values, np.uint32 if tensor.dtype == "u32" else np.float32)
    if data.nbytes > tensor.size:
        raise ValueError(f"{data.nbytes} bytes do not fit a tensor of {tensor.size}")
    if data.nbytes:
        device.write(tensor.binding._replace(size=data.nbytes), data.reshape(-1))


def read_tensor(device: Device, tensor: Tensor) -> Awaitable[NDArray[np.float32]]:
    """An f32 tensor at its full capacity, as it stands after the work submitted so far."""
    pending = device.read(tensor.binding)

    async def collect() -> NDArray[np.float32]:
        return np.frombuffer(await pending, np.float32).reshape(-1, tensor.width)

    return start_reading(collect())
