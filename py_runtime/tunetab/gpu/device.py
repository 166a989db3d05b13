"""What the engine needs of a WebGPU device, and the part that both hosts share."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from tunetab.errors import OutOfMemoryError
from tunetab.gpu.pace import Pace
from tunetab.gpu.shaders import Kernel

# Every binding starts at a multiple of this: WebGPU's default offset alignment.
ALIGNMENT = 256
MAX_WORKGROUPS = 65535
# WebGPU allows 4,096 timestamps in a query set, and a dispatch takes two.
TIMED_DISPATCHES = 2048

# GPUBufferUsage: COPY_SRC | COPY_DST | UNIFORM | STORAGE, then MAP_READ | COPY_DST.
_WORKING = 0x4 | 0x8 | 0x40 | 0x80
STAGING = 0x1 | 0x8
QUERY_RESOLVE = 0x200
_COMPUTE_STAGE = 0x4

_Result = TypeVar("_Result")


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """The limits that shape our work, at the values that every WebGPU device has."""

    max_storage_buffer_binding_size: int = 128 << 20
    max_buffer_size: int = 256 << 20
    max_compute_workgroup_storage_size: int = 16 << 10

    @property
    def binding_bytes(self) -> int:
        # Kernels index with u32, and some drivers misbehave on bindings of 2 GiB.
        return min(self.max_storage_buffer_binding_size, self.max_buffer_size, 1 << 30)


class AdapterInfo(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    vendor: str
    software: bool
    features: tuple[str, ...] = ()
    limits: Limits = Limits()
    # Every subgroup has at least this many threads; 0 without the feature.
    subgroup_size: int = 0
    # Whether it can run wgsl/product/matrix.wgsl.
    half_matrices: bool = False


@dataclass(eq=False)
class Buffer:
    handle: Any
    size: int


class Binding(NamedTuple):
    buffer: Buffer
    offset: int
    size: int


class BoundKernel(NamedTuple):
    kernel: Kernel
    bindings: Sequence[Binding]  # `args`, then `kernel.buffers` in order


class Commands(NamedTuple):
    """A pipeline and a bind group for each dispatch, in the form that the host replays."""

    pipelines: Any
    bind_groups: Any


def layout_entries(kernel: Kernel) -> list[dict[str, Any]]:
    types = ["uniform"]
    types += [
        "storage" if writable else "read-only-storage" for writable in kernel.buffers.values()
    ]
    return [
        {"binding": index, "visibility": _COMPUTE_STAGE, "buffer": {"type": kind}}
        for index, kind in enumerate(types)
    ]


def describe_bytes(size: float) -> str:
    return f"{size / 2**30:.2f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"


def start_reading(reading: Awaitable[_Result]) -> asyncio.Future[_Result]:
    """It may be dropped. A lost device fails every read in flight, and one of them tells enough."""
    pending = asyncio.ensure_future(reading)
    pending.add_done_callback(lambda _: pending.cancelled() or pending.exception())
    return pending


class Device(ABC):
    """Writes, submissions and reads take effect in the order of the calls.

    WebGPU drops invalid work without raising, so `read` and `check` raise for any error since
    the last of them: a result that arrives was really computed.
    """

    def __init__(self, adapter: AdapterInfo) -> None:
        self.adapter = adapter
        self.allocated_bytes = 0
        self.destroyed_buffers = 0
        self.pace = Pace()

    def create_buffer(self, size: int) -> Buffer:
        """Filled with zeros. A failure may only show at the next `check`."""
        limit = self.adapter.limits.max_buffer_size
        if size > limit:
            raise OutOfMemoryError(
                f"This needs a GPU buffer of {describe_bytes(size)}, and {self.adapter.name} "
                f"allows {describe_bytes(limit)}."
            )
        buffer = Buffer(self._create_buffer(size, _WORKING), size)
        self.allocated_bytes += size
        return buffer

    def destroy_buffer(self, buffer: Buffer) -> None:
        """Work already submitted still completes."""
        if buffer.handle is not None:
            buffer.handle.destroy()
            buffer.handle = None
            self.destroyed_buffers += 1
            self.allocated_bytes -= buffer.size

    @abstractmethod
    def _create_buffer(self, size: int, usage: int) -> Any: ...

    @abstractmethod
    def write(self, target: Binding, data: Any, start: int = 0) -> None:
        """Fills `target` from byte `start` of `data`.

        `data` is bytes or a contiguous array, or in a tab a JavaScript ArrayBuffer.
        """

    @abstractmethod
    def copy(self, sources: Sequence[Binding], targets: Sequence[Binding]) -> None:
        """Each source to its target, which must lie in another buffer."""

    def read(self, source: Binding) -> Awaitable[bytes]:
        """The bytes as they stand after the work submitted so far, whenever they are awaited."""
        pending = self._read(source.buffer.handle, source.offset, source.size)
        pending.add_done_callback(self.pace.reading())
        return pending

    @abstractmethod
    def _read(self, handle: Any, offset: int, size: int) -> asyncio.Future[bytes]: ...

    @abstractmethod
    async def check(self) -> None: ...

    @abstractmethod
    async def prepare(self, dispatches: Sequence[BoundKernel]) -> Commands:
        """Compiles the kernels not seen before and makes the bind groups."""

    @abstractmethod
    def submit(self, commands: Commands, grids: NDArray[np.uint32], cuts: Sequence[int]) -> None:
        """Runs dispatches `cuts[0]` to `cuts[-1]`, with one submission between each two cuts.

        `grids` is [dispatches, 3] workgroup counts; a dispatch with a zero is skipped.
        """

    @abstractmethod
    def submit_timed(
        self, commands: Commands, grids: NDArray[np.uint32], start: int, end: int
    ) -> Awaitable[bytes]:
        """Runs up to TIMED_DISPATCHES; gives each one's start and end in u64 nanoseconds."""

    @abstractmethod
    def close(self) -> None: ...
