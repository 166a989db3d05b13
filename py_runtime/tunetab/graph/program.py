"""A planned trace, loaded onto a device and replayed with no Python work for each op."""

import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tunetab.gpu.device import (
    ALIGNMENT,
    TIMED_DISPATCHES,
    Binding,
    BoundKernel,
    Buffer,
    Commands,
    Device,
)
from tunetab.graph.allocation import write_tensor
from tunetab.graph.memory import MemoryPlan, plan_memory
from tunetab.graph.tensor import Count, Storage, Variable
from tunetab.graph.trace import Scalar, Trace

# An idle GPU waits while a whole submission is encoded, so long work opens with short ones.
_LONG_WORK = 1e11
_OPENING_CUTS = (16, 128)

Inputs = Mapping[str, NDArray[Any]]
Variables = Mapping[str, float]


def _resolve(scalar: Scalar, variables: Variables) -> float:
    if isinstance(scalar, Count):
        return scalar.value(variables)
    return variables[scalar.name] if isinstance(scalar, Variable) else scalar


class _Slot(NamedTuple):
    offset: int
    layout: str
    scalars: tuple[Scalar, ...]

    def pack(self, args: bytearray, variables: Variables) -> None:
        values = [_resolve(scalar, variables) for scalar in self.scalars]
        struct.pack_into(self.layout, args, self.offset, *values)


class Program:
    def __init__(self, device: Device, plan: MemoryPlan) -> None:
        self.device = device
        self.plan = plan
        self._buffers: list[Buffer] = []
        self._owned: list[Buffer] = []
        self._commands = Commands([], [])
        self._bound: dict[Buffer, Storage] = {}
        self._checked_at = -1
        # Dispatches with equal scalars share one slot of the args buffer.
        slots: dict[tuple[str, tuple[Scalar, ...]], int] = {}
        extents: dict[Count | int, int] = {}
        self._slot_of = []
        grids = []
        for dispatch in plan.dispatches:
            layout = "<" + "".join(
                {"u32": "I", "f32": "f"}[t] for t in dispatch.kernel.args.values()
            )
            self._slot_of.append(slots.setdefault((layout, dispatch.args), len(slots)))
            grids.append([extents.setdefault(n, len(extents)) for n in dispatch.grid])
        self._args = bytearray(ALIGNMENT * len(slots))
        # For each variable, the slots to pack again when it changes.
        self._slots_of: dict[str, list[_Slot]] = {}
        for (layout, scalars), index in slots.items():
            slot = _Slot(index * ALIGNMENT, layout, scalars)
            names = {x.name for x in scalars if isinstance(x, Count | Variable) and x.name}
            for name in names:
                self._slots_of.setdefault(name, []).append(slot)
            if not names:
                slot.pack(self._args, {})
        self._staged: dict[str, float] | None = None
        self._counts: list[float] = []
        self._grids = np.empty((0, 3), np.uint32)
        self._extents = list(extents)
        self._grid_extents = np.array(grids, np.intp)
        most = [n.capacity if isinstance(n, Count) else n for n in self._extents]
        workgroups = np.array(most, np.float64)[self._grid_extents].prod(axis=-1)
        self._workgroup_work = [dispatch.work for dispatch in plan.dispatches] / workgroups
        # Of the staged run, up to and including each dispatch.
        self._work_through = np.empty(0)

    @classmethod
    async def load(
        cls, device: Device, source: Trace | MemoryPlan, *, sharing: "Program | None" = None
    ) -> "Program":
        """With `sharing`, it borrows that program's scratch buffers and must not outlive it."""
        borrowed = [sharing._buffers[index] for index in sharing.plan.scratch] if sharing else []
        if isinstance(source, Trace):
            source = plan_memory(source, borrowing=[buffer.size for buffer in borrowed])
        program = cls(device, source)
        try:
            await program._load(borrowed)
        except BaseException:
            program.dispose()
            raise
        return program

    async def _load(self, borrowed: list[Buffer]) -> None:
        for size in [len(self._args), *self.plan.buffer_sizes[len(borrowed) :]]:
            self._owned.append(self.device.create_buffer(size))
        await self.device.check()
        args, *fresh = self._owned
        self._buffers = borrowed + fresh
        for storage, index in self.plan.placement.items():
            storage.buffer = self._buffers[index]
        for tensor, values in self.plan.trace.constants:
            write_tensor(self.device, tensor, values)
        dispatches = [
            BoundKernel(
                dispatch.kernel,
                [
                    Binding(args, slot * ALIGNMENT, ALIGNMENT),
                    *(x.binding for x in dispatch.tensors),
                ],
            )
            for dispatch, slot in zip(self.plan.dispatches, self._slot_of, strict=True)
        ]
        tensors = [x for dispatch in self.plan.dispatches for x in dispatch.tensors]
        self._bound = {x.storage.buffer: x.storage for x in tensors if x.storage.buffer}
        self._bound[args] = Storage(args.size)
        self._commands = await self.device.prepare(dispatches)

    def run(self, inputs: Inputs, variables: Variables) -> None:
        """Queues one run and returns. Read outputs with `read_tensor` before the next."""
        grids = self._stage(inputs, variables)
        work, most = float(self._work_through[-1]), self.device.pace.submission_work
        cuts = {0, len(grids)}
        if work > most:
            slices = self._work_through // most
            cuts.update((np.flatnonzero(np.diff(slices, prepend=0)) + 1).tolist())
        if work > _LONG_WORK:
            cuts.update(cut for cut in _OPENING_CUTS if cut < len(grids))
        self.device.pace.submitted(work)
        self.device.submit(self._commands, grids, sorted(cuts))

    async def profile(self, inputs: Inputs, variables: Variables) -> NDArray[np.float64]:
        """Runs once, and gives the seconds that each of `plan.dispatches` took."""
        grids = self._stage(inputs, variables)
        stamps = b""
        for start in range(0, len(grids), TIMED_DISPATCHES):
            end = min(start + TIMED_DISPATCHES, len(grids))
            stamps += await self.device.submit_timed(self._commands, grids, start, end)
        begun, ended = np.frombuffer(stamps, np.int64).reshape(-1, 2).T
        seconds: NDArray[np.float64] = (ended - begun) * 1e-9
        return seconds

    def _stage(self, inputs: Inputs, variables: Variables) -> NDArray[np.uint32]:
        """Writes a run's inputs and scalars, and gives its workgroup counts."""
        self._require_buffers()
        for name, tensor in self.plan.trace.inputs.items():
            if tensor.storage in self.plan.placement:
                write_tensor(self.device, tensor, inputs[name])
        # From one decoded token to the next almost nothing changes, and little time can be spared.
        current = {name: variables[name] for name in self._slots_of}
        if current != self._staged:
            before, self._staged = self._staged or {}, None
            for name, slots in self._slots_of.items():
                for slot in slots if current[name] != before.get(name) else ():
                    slot.pack(self._args, variables)
            self.device.write(Binding(self._owned[0], 0, len(self._args)), self._args)
            self._staged = current
        counts = [_resolve(extent, variables) for extent in self._extents]
        if counts != self._counts:
            self._counts, self._grids = counts, np.array(counts, np.uint32)[self._grid_extents]
            x, y, z = self._grids.T
            self._work_through = np.cumsum(self._workgroup_work * x * y * z)
        return self._grids

    def _require_buffers(self) -> None:
        """Others own the weights and caches, and wgpu aborts the process on a freed buffer."""
        if self._checked_at != self.device.destroyed_buffers:
            for buffer, storage in self._bound.items():
                if buffer.handle is None:
                    raise storage.disposed()
            self._checked_at = self.device.destroyed_buffers

    def dispose(self) -> None:
        for buffer in self._owned:
            self.device.destroy_buffer(buffer)
        self._owned = []
        self._commands = Commands([], [])
