"""A GPU with little memory, whose allocations fail as its host's WebGPU fails them."""

import sys
from contextlib import contextmanager
from unittest.mock import patch

from portable.training import open_trainer

# In a browser the call returns an invalid buffer, and the cause comes later, from an error scope.
_FAILING_BUFFERS = """(device) => {
  const filters = [];
  let failed = false;
  const real = (name, ...args) => GPUDevice.prototype[name].apply(device, args);
  device.pushErrorScope = (filter) => { filters.push(filter); real("pushErrorScope", filter); };
  device.popErrorScope = async () => {
    const full = filters.pop() === "out-of-memory" && failed;
    failed &&= !full;
    const error = await real("popErrorScope");
    return full ? new GPUOutOfMemoryError("full") : error;
  };
  return (size) => { failed = true; return device.createBuffer({ size, usage: 0 }); };
}"""


@contextmanager
def _failing_buffers(device):
    if sys.platform != "emscripten":
        import wgpu

        def fail(_size):
            with device._reported():
                raise wgpu.GPUOutOfMemoryError("full")

        yield fail
        return
    from pyodide.code import run_js

    fail = run_js(_FAILING_BUFFERS)(device._device)
    device._take_errors()  # opens the scopes again, this time in sight of the above
    try:
        yield fail
    finally:
        del device._device.pushErrorScope, device._device.popErrorScope


async def gradients_within(device, room, source, weights, sample):
    """The rows of the plan that fitted `room` bytes, and its gradients."""
    create, before = device._create_buffer, device.allocated_bytes

    def create_within_room(size, usage):
        fits = device.allocated_bytes + size <= before + room
        return create(size, usage) if fits else fail(size)

    try:
        with (
            _failing_buffers(device) as fail,
            patch.object(device, "_create_buffer", create_within_room),
        ):
            async with open_trainer(device, source, weights) as trainer:
                return trainer.plan.rows, await trainer.gradients([[sample]])
    finally:
        assert device.allocated_bytes == before
