"""Uses a device directly, rightly and wrongly."""

from dataclasses import replace

import msgspec
import numpy as np

from tunetab.errors import TunetabError
from tunetab.gpu.device import Binding, BoundKernel
from tunetab.gpu.shaders import load_kernel
from tunetab.gpu.subgroups import with_checked_subgroups


async def reads_in_order(device):
    first, second = device.create_buffer(16), device.create_buffer(16)
    whole, other = Binding(first, 0, 16), Binding(second, 0, 16)
    device.write(whole, b"skip" + bytes(range(16)), 4)
    before = device.read(whole)
    device.copy([Binding(first, 4, 8)], [Binding(second, 8, 8)])
    device.write(Binding(first, 8, 4), np.uint8([9, 9, 9, 9]))
    after, copied = device.read(whole), device.read(other)
    for buffer in (first, second):
        device.destroy_buffer(buffer)
    return await copied, await after, await before


async def subgroup_sizes(device):
    """The one that the device was opened with, and what is left of a claim of 128."""
    real = device.adapter
    device.adapter = msgspec.structs.replace(real, subgroup_size=128)
    try:
        return real.subgroup_size, (await with_checked_subgroups(device)).adapter.subgroup_size
    finally:
        device.adapter = real


async def message_of_fault(device, fault):
    """What a faulty dispatch raises by the time its result is read, then a sound one's result."""
    buffers = [device.create_buffer(256) for _ in range(3)]
    args, x, totals = (Binding(buffer, 0, 256) for buffer in buffers)
    kernel = load_kernel("loss/tally")
    device.write(Binding(x.buffer, 0, 4), np.float32([2.5]))

    async def run(kernel, bindings):
        commands = await device.prepare([BoundKernel(kernel, bindings)])
        device.submit(commands, np.ones((1, 3), np.uint32), [0, 1])
        return float(np.frombuffer(await device.read(totals), np.float32)[0])

    try:
        if fault == "bad shader":
            await run(replace(kernel, source=kernel.source + "fn"), [args, x, totals])
        elif fault == "read and written":
            await run(kernel, [args, totals, totals])
        else:
            device.create_buffer(1 << 50)
    except TunetabError as error:
        return str(error), await run(kernel, [args, x, totals])
    finally:
        for buffer in buffers:
            device.destroy_buffer(buffer)
    return "", None
