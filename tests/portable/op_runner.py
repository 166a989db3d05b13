"""Runs one op case on a device, forward and backward, with all memory poisoned first."""

from contextlib import contextmanager

import msgspec
import numpy as np

from portable.op_cases import make_case
from tunetab.gpu.device import Binding
from tunetab.graph.allocation import Allocation, read_tensor, write_tensor
from tunetab.graph.autograd import Gradients, taping
from tunetab.graph.program import Program
from tunetab.graph.tensor import Count
from tunetab.graph.trace import declare_input, declare_output, tracing

SPARE_ROWS = 70


@contextmanager
def using_kernels(device, kernels):
    """Makes the device pick the "software" or the "gpu" variants.

    "baseline" is the latter for a small GPU with no subgroups, and "half" the latter with
    f16 products. None leaves the device to choose.
    """
    real = device.adapter
    if kernels:
        device.adapter = msgspec.structs.replace(
            real,
            software=kernels == "software",
            # A quick case can reach Apple's threshold for large tiles.
            vendor="" if kernels == "baseline" else "apple",
            subgroup_size=0 if kernels == "baseline" else real.subgroup_size,
        )
    try:
        yield
    finally:
        device.adapter = real


def _poison(device, buffer):
    device.write(Binding(buffer, 0, buffer.size), b"\xff" * buffer.size)


async def run_case(device, name, kernels, dy, make=make_case):
    """The output, and the gradient of sum(output * dy) for each operand that has one."""
    case = make(name)
    memory = Allocation(device)
    tensors, sinks, variables = {}, {}, {}
    for key, operand in case.operands.items():
        count, width = operand.values.shape
        variables[f"rows{count}"] = count
        rows = count if operand.extent == "whole" else Count(count + SPARE_ROWS, f"rows{count}")
        tensors[key] = memory.declare(rows, width, operand.dtype)
        tensors[key].storage.needs_gradient = operand.role != "constant"
        if operand.role == "parameter":
            sinks[key] = memory.declare(rows, width)

    with (
        using_kernels(device, kernels),
        tracing(device.adapter, half_products=kernels == "half") as trace,
    ):
        with taping() as tape:
            y = declare_output(case.op(**tensors))
        results = {"y": y, **sinks}
        if y.needs_gradient:
            gradients = Gradients({tensors[k].storage: sink.storage for k, sink in sinks.items()})
            gradients.add(y, declare_input("dy", *y.shape))
            gradients.propagate(tape)
            for key, operand in case.operands.items():
                if operand.role == "input":
                    results[key] = declare_output(gradients.take(tensors[key]))

    await memory.allocate()
    program = await Program.load(device, trace)
    try:
        for storage, index in program.plan.placement.items():
            if index in program.plan.scratch:
                _poison(device, storage.buffer)
        for key, operand in case.operands.items():
            _poison(device, tensors[key].storage.buffer)
            if operand.packed:
                device.write(tensors[key].binding, operand.packed)
            else:
                write_tensor(device, tensors[key], operand.values)
        program.run({"dy": dy}, variables)
        return {
            key: np.array((await read_tensor(device, x))[: x.rows.value(variables)])
            for key, x in results.items()
        }
    finally:
        program.dispose()
        memory.dispose()
