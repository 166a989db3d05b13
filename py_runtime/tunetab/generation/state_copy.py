"""Parts of a cache, set aside in GPU memory."""

from collections.abc import Sequence

from tunetab.gpu.device import Binding, Device


class StateCopy:
    """Copies take their turn in the device's queue, so nothing here waits."""

    def __init__(self, device: Device, like: Sequence[Binding]) -> None:
        self._device = device
        self._parts: list[Binding] = []
        try:
            for extent in like:
                self._parts.append(Binding(device.create_buffer(extent.size), 0, extent.size))
        except BaseException:
            self.dispose()
            raise

    @property
    def size(self) -> int:
        return sum(part.size for part in self._parts)

    def save(self, extents: Sequence[Binding]) -> None:
        self._device.copy(extents, self._parts)

    def load(self, extents: Sequence[Binding]) -> None:
        self._device.copy(self._parts, extents)

    def dispose(self) -> None:
        for part in self._parts:
            self._device.destroy_buffer(part.buffer)
        self._parts = []
