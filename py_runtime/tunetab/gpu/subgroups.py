"""Kernels take a subgroup to be consecutive threads of a workgroup, which WGSL does not promise."""

import msgspec
import numpy as np

from tunetab.gpu.device import ALIGNMENT, Binding, BoundKernel, Device
from tunetab.gpu.shaders import load_kernel

_THREADS = 256


async def with_checked_subgroups(device: Device) -> Device:
    """The device, without its subgroups if their threads are laid out in another way."""
    shuffles = device.adapter.subgroup_size.bit_length() - 1
    if shuffles > 0:
        expected = np.arange(_THREADS) ^ (1 << np.arange(shuffles))[:, None]
        if await _partners(device, shuffles) != expected.astype(np.uint32).tobytes():
            device.adapter = msgspec.structs.replace(device.adapter, subgroup_size=0)
    return device


async def _partners(device: Device, shuffles: int) -> bytes:
    kernel = load_kernel("subgroup_partners", THREADS=_THREADS, SHUFFLES=shuffles)
    sizes = ALIGNMENT, 4 * _THREADS * shuffles
    args, partners = (Binding(device.create_buffer(size), 0, size) for size in sizes)
    try:
        commands = await device.prepare([BoundKernel(kernel, [args, partners])])
        device.submit(commands, np.ones((1, 3), np.uint32), [0, 1])
        return await device.read(partners)
    finally:
        device.destroy_buffer(args.buffer)
        device.destroy_buffer(partners.buffer)
