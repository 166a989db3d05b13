"""Decides which tensors share a buffer, before any memory is taken.

Buffers are shared whole, never split: WebGPU forbids a dispatch to bind one buffer both read-only
and writable, even in ranges that do not overlap.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tunetab.errors import OutOfMemoryError
from tunetab.gpu.device import MAX_WORKGROUPS, describe_bytes
from tunetab.graph.tensor import Count, Storage
from tunetab.graph.trace import Dispatch, Trace


@dataclass(frozen=True)
class MemoryPlan:
    trace: Trace
    dispatches: list[Dispatch]  # those whose results are used
    buffer_sizes: list[int]  # the borrowed ones first
    borrowed: int
    placement: dict[Storage, int]  # an index into `buffer_sizes`

    @property
    def size(self) -> int:
        return sum(self.buffer_sizes[self.borrowed :])

    @property
    def scratch(self) -> list[int]:
        """The buffers that hold nothing from one run to the next."""
        held = {self.placement[tensor.storage] for tensor, _ in self.trace.constants}
        return [index for index in range(len(self.buffer_sizes)) if index not in held]


def plan_memory(trace: Trace, *, borrowing: Sequence[int] = ()) -> MemoryPlan:
    """`borrowing` gives the sizes of another program's scratch buffers, which are used first."""
    dispatches = _used_dispatches(trace)
    _check_limits(trace, dispatches)
    lifetimes = _lifetimes(trace, dispatches)
    constants = {tensor.storage for tensor, _ in trace.constants}
    sizes = list(borrowing)
    busy = [0] * len(sizes)
    placement = {}
    # Largest first, each into the smallest buffer that is free for its whole life.
    for storage in sorted(lifetimes, key=lambda storage: -storage.size):
        life = lifetimes[storage]
        first = len(borrowing) if storage in constants else 0
        free = [
            index
            for index in range(first, len(sizes))
            if not busy[index] & life and sizes[index] >= storage.size
        ]
        if not free:
            free = [len(sizes)]
            sizes.append(storage.size)
            busy.append(0)
        placement[storage] = chosen = min(free, key=sizes.__getitem__)
        busy[chosen] |= life
    return MemoryPlan(trace, dispatches, sizes, len(borrowing), placement)


def _used_dispatches(trace: Trace) -> list[Dispatch]:
    needed = {tensor.storage for tensor in trace.outputs}
    used = []
    for dispatch in reversed(trace.dispatches):
        bound = zip(dispatch.tensors, dispatch.kernel.buffers.values(), strict=True)
        if any(writes and (x.storage.persistent or x.storage in needed) for x, writes in bound):
            used.append(dispatch)
            needed.update(tensor.storage for tensor in dispatch.tensors)
    return used[::-1]


def _lifetimes(trace: Trace, dispatches: list[Dispatch]) -> dict[Storage, int]:
    """For each storage a mask, with bit i set if it is alive during dispatch i."""
    end = len(dispatches)
    spans: dict[Storage, list[int]] = {}
    for index, dispatch in enumerate(dispatches):
        for tensor in dispatch.tensors:
            spans.setdefault(tensor.storage, [index, index])[1] = index
    for tensor in trace.inputs.values():
        if tensor.storage in spans:
            spans[tensor.storage][0] = 0
    for tensor in trace.outputs:
        spans[tensor.storage][1] = end
    spans |= {tensor.storage: [0, end] for tensor, _ in trace.constants}
    return {
        storage: (2 << last) - (1 << first)
        for storage, (first, last) in spans.items()
        if not storage.persistent
    }


def _check_limits(trace: Trace, dispatches: list[Dispatch]) -> None:
    limit = trace.adapter.limits.binding_bytes
    for dispatch in dispatches:
        largest = max(tensor.size for tensor in dispatch.tensors)
        if largest > limit:
            raise OutOfMemoryError(
                f"It needs {describe_bytes(largest)} in one piece, and {trace.adapter.name} "
                f"allows {describe_bytes(limit)}."
            )
        widest = max(n.capacity if isinstance(n, Count) else n for n in dispatch.grid)
        if widest > MAX_WORKGROUPS:
            raise OutOfMemoryError(
                f"It needs {widest} workgroups in one direction, and WebGPU allows "
                f"{MAX_WORKGROUPS}."
            )
