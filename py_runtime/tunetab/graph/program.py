"""A planned trace, loaded onto a device and replayed with no Python work for each op."""

import struct
from collections.abc import Mapping
from typing import Any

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
from tunetab.graph.tensor import Count, Variable
from tunetab.graph.trace import Scalar, Trace

# Windows resets a GPU after 2 s in one submission, and the desktop waits on it far sooner.
_SUBMISSION_SECONDS = 0.05

Inputs = Mapping[str, NDArray[Any]]
Variables = Mapping[str, float]


class Program:
    def __init__(self, device: Device, plan: MemoryPlan) -> None:
        self.device = device
        self.plan = plan
        self._buffers: list[Buffer] = []
        self._owned: list[Buffer] = []
        self._commands = Commands([], [])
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
        self._slots = list(slots)
        self._extents = list(extents)
        self._grid_extents = np.array(grids, np.intp)
        self._work_before = np.cumsum([0.0, *(dispatch.work for dispatch in plan.dispatches)])[:-1]

    @classmethod
    async def load(
        cls, device: Device, source: Trace | MemoryPlan, *, sharing: "Program | None" = None
    ) -> "Program":
        """With `sharing`, a trace borrows that program's scratch buffers and must not outlive it."""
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
        for size in [ALIGNMENT * len(self._slots), *self.plan.buffer_sizes[len(borrowed) :]]:
            self._owned.append(self.device.create_buffer(size))
        await self.device.check()
        args, *fresh = self._owned
        self._buffers = borrowed + fresh
        for storage, index in self.plan.placement.items():
            storage.buffer = self._buffers[index]
        for tensor, values in self.plan.trace.constants:
            write_tensor(self.device, tensor, values)
        self._commands = await self.device.prepare(
            [
                BoundKernel(
                    dispatch.kernel,
                    [
                        Binding(args, slot * ALIGNMENT, ALIGNMENT),
                        *(tensor.binding for tensor in dispatch.tensors),
                    ],
                )
                for dispatch, slot in zip(self.plan.dispatches, self._slot_of, strict=True)
            ]
        )

    @property
    def work(self) -> float:
        """Floating-point operations of a run at full capacity."""
        return sum(dispatch.work for dispatch in self.plan.dispatches)

    def run(self, inputs: Inputs, variables: Variables) -> None:
        """Queues one run and returns. Read outputs with `read_tensor` before the next."""
        grids = self._stage(inputs, variables)
        slices = self._work_before // (self.device.pace * _SUBMISSION_SECONDS)
        cuts = [0, *(np.flatnonzero(np.diff(slices)) + 1).tolist(), len(grids)]
        self.device.submit(self._commands, grids, cuts)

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
        if not self._owned:
            raise ValueError("the program was disposed")

        def resolve(scalar: Scalar) -> float:
            if isinstance(scalar, Count):
                return scalar.value(variables)
            return variables[scalar.name] if isinstance(scalar, Variable) else scalar

        for name, tensor in self.plan.trace.inputs.items():
            if tensor.storage in self.plan.placement:
                write_tensor(self.device, tensor, inputs[name])
        args = self._owned[0]
        packed = bytearray(args.size)
        for slot, (layout, scalars) in enumerate(self._slots):
            struct.pack_into(layout, packed, slot * ALIGNMENT, *map(resolve, scalars))
        self.device.write(Binding(args, 0, args.size), packed)
        return np.array([resolve(n) for n in self._extents], np.uint32)[self._grid_extents]

    def dispose(self) -> None:
        for buffer in self._owned:
            self.device.destroy_buffer(buffer)
        self._owned = []
        self._commands = Commands([], [])
