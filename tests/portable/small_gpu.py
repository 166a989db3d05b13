"""A GPU with little memory, whose allocations fail as its host's WebGPU fails them."""

import sys
from unittest.mock import patch

from portable.training import open_trainer


class _Small:
    """In place of a host's own device, which gets all other calls."""

    def __init__(self, real, fits):
        self._real, self._fits, self._failed = real, fits, False

    def __getattr__(self, name):
        return getattr(self._real, name)

    def create_buffer(self, *, size, usage):
        import wgpu

        if not self._fits(size):
            raise wgpu.GPUOutOfMemoryError("full")
        return self._real.create_buffer(size=size, usage=usage)

    def createBuffer(self, descriptor):  # noqa: N802
        """A browser returns an invalid buffer, and its innermost error scope tells why."""
        if not self._fits(descriptor.size):
            descriptor.usage, self._failed = 0, True
        return self._real.createBuffer(descriptor)

    def popErrorScope(self, *_):  # noqa: N802
        popped, failed, self._failed = self._real.popErrorScope(), self._failed, False
        return sys.modules["js"].GPUOutOfMemoryError.new("full") if failed else popped


async def gradients_within(device, room, source, weights, sample):
    """The rows of the plan that fitted `room` bytes, and its gradients."""
    before = device.allocated_bytes
    small = _Small(device._device, lambda size: device.allocated_bytes + size <= before + room)
    try:
        with patch.object(device, "_device", small):
            async with open_trainer(device, source, weights) as trainer:
                return trainer.plan.rows, await trainer.gradients([[sample]])
    finally:
        assert device.allocated_bytes == before
