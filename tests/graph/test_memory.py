import numpy as np
import pytest

from tunetab.gpu.device import AdapterInfo
from tunetab.graph.autograd import add
from tunetab.graph.memory import plan_memory
from tunetab.graph.trace import declare_constant, declare_input, declare_output, tracing

ADAPTER = AdapterInfo(name="any", vendor="any", software=False)


def _random_trace(random):
    with tracing(ADAPTER) as trace:
        pools = [
            [declare_input(f"x{n}", n, 4), declare_constant(np.ones((n, 4)))] for n in (1, 7, 30)
        ]
        for _ in range(60):
            pool = pools[random.integers(3)]
            pool.append(add(pool[random.integers(len(pool))], pool[-1]))
        for pool in pools:
            declare_output(pool[len(pool) // 2])
    return trace


@pytest.mark.parametrize("seed", range(20))
def test_no_value_is_overwritten_before_its_last_use(seed):
    random = np.random.default_rng(seed)
    trace = _random_trace(random)
    plan = plan_memory(trace, borrowing=random.integers(1, 600, seed % 4).tolist())
    constants = [tensor for tensor, _ in trace.constants]
    holder = {}

    def write(tensor):
        assert plan.buffer_sizes[plan.placement[tensor.storage]] >= tensor.size
        holder[plan.placement[tensor.storage]] = tensor

    for tensor in constants:
        write(tensor)
        assert plan.placement[tensor.storage] >= plan.borrowed
    for _ in range(2):
        for tensor in trace.inputs.values():
            if tensor.storage in plan.placement:
                write(tensor)
        for dispatch in plan.dispatches:
            x, y, total = dispatch.tensors
            write(total)
            assert all(holder[plan.placement[read.storage]] is read for read in (x, y))
        assert all(holder[plan.placement[x.storage]] is x for x in trace.outputs + constants)
    assert len(plan.dispatches) < len(trace.dispatches)


def test_a_chain_needs_two_buffers():
    with tracing(ADAPTER) as trace:
        x = declare_input("x", 10, 4)
        for _ in range(50):
            x = add(x, x)
        declare_output(x)
    assert plan_memory(trace).buffer_sizes == [160, 160]
