"""The device of CPython: wgpu-py on Vulkan, Metal or Direct3D."""

import asyncio
import logging
import os
import sys
import tempfile
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import wgpu
from numpy.typing import NDArray

from tunetab.errors import DeviceError, OutOfMemoryError
from tunetab.gpu.choice import DeviceChoice
from tunetab.gpu.device import (
    QUERY_RESOLVE,
    STAGING,
    AdapterInfo,
    Binding,
    BoundKernel,
    Commands,
    Device,
    Limits,
    layout_entries,
    start_reading,
)
from tunetab.gpu.shaders import Kernel
from tunetab.gpu.subgroups import with_checked_subgroups

_PCI_VENDORS = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel", 0x106B: "apple"}


def _vendor(info: Any) -> str:
    """As browsers name it. wgpu's own "vendor" is the driver's name, and Metal gives no id."""
    named = "apple" if info["device"].startswith("Apple") else str(info["vendor"]).lower()
    return _PCI_VENDORS.get(info["vendor_id"], named)


async def _choose_adapter(name: str) -> Any:
    choice = DeviceChoice.read(name)
    usual = await wgpu.gpu.request_adapter_async(power_preference="high-performance")
    if choice.kind == "auto":
        return usual
    # A card is listed once for each graphics API that reaches it.
    offered = [
        adapter
        for adapter in await wgpu.gpu.enumerate_adapters_async()
        if adapter.info["backend_type"] == usual.info["backend_type"]
        or (adapter.info["adapter_type"] == "CPU" and adapter.info["backend_type"] != "OpenGL")
    ]
    offered.sort(key=lambda adapter: adapter.info["adapter_type"] != "DiscreteGPU")
    fitting = [
        adapter
        for adapter in offered
        if choice.fits(software=adapter.info["adapter_type"] == "CPU", vendor=_vendor(adapter.info))
    ]
    if choice.number >= len(fitting):
        found = ", ".join(f"{x.info['device']} ({x.info['adapter_type']})" for x in offered)
        raise DeviceError(
            f"device is {name}, and this machine has no such adapter. It has: {found}. With "
            "device=auto the best of them is used."
        )
    return fitting[choice.number]


async def open_native_device(*, baseline: bool = False, name: str = "auto") -> Device:
    """`name` is as a job's `device`.

    With `baseline`, the device has WebGPU's default limits and no optional feature.
    """
    if sys.platform == "linux":
        # Without it, as on a server, Mesa's look for a display prints what reads as our error.
        os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())
    try:
        adapter = await _choose_adapter(name)
    except RuntimeError as error:
        raise DeviceError(
            "No GPU adapter was found. Install your GPU's driver; on Linux also the Vulkan loader, "
            "or mesa-vulkan-drivers to run without a GPU."
        ) from error
    offered = {key.replace("-", "_"): value for key, value in adapter.limits.items()}
    features = () if baseline else tuple(sorted({"subgroup", "timestamp-query"} & adapter.features))
    # wgpu-py has spelt this key both ways.
    smallest = adapter.info.get("subgroup_min_size", adapter.info.get("stackgroup_min_size", 4))
    info = AdapterInfo(
        name=adapter.info["device"],
        vendor=_vendor(adapter.info),
        software=adapter.info["adapter_type"] == "CPU",
        features=features,
        subgroup_size=smallest if "subgroup" in features else 0,
        limits=Limits() if baseline else msgspec.convert(offered, Limits),
    )
    limits = msgspec.structs.asdict(info.limits) | {"max_storage_buffers_per_shader_stage": 8}
    device = await adapter.request_device_async(
        required_features=list(info.features), required_limits=limits
    )
    return await with_checked_subgroups(NativeDevice(info, device))


class _Losses(logging.Filter):
    """Of each call to a lost device, wgpu-py only logs that it is lost."""

    count = 0

    def filter(self, record: logging.LogRecord) -> bool:
        lost = str(record.msg).startswith(("DEVICE LOST", "The WGPU device was lost"))
        self.count += lost
        return not lost


_losses = _Losses()
logging.getLogger("wgpu").addFilter(_losses)


@contextmanager
def _reported() -> Iterator[None]:
    earlier_losses = _losses.count
    try:
        yield
    except wgpu.GPUError as error:
        # wgpu reports some failed allocations as validation errors.
        if isinstance(error, wgpu.GPUOutOfMemoryError) or "Not enough memory" in str(error):
            raise OutOfMemoryError("The GPU ran out of memory.") from error
        raise DeviceError(f"The GPU rejected work: {error}") from error
    finally:
        if _losses.count > earlier_losses:
            raise DeviceError("The GPU was lost.")


class NativeDevice(Device):
    def __init__(self, adapter: AdapterInfo, device: Any) -> None:
        super().__init__(adapter)
        self._device = device
        self._pipelines: dict[Kernel, tuple[Any, Any]] = {}

    def _require_device(self) -> None:
        """Before a call for which wgpu aborts the process if the device is lost."""
        with _reported():
            self._device.create_command_encoder()

    def _create_buffer(self, size: int, usage: int) -> Any:
        with _reported():
            return self._device.create_buffer(size=size, usage=usage)

    def write(self, target: Binding, data: Any, start: int = 0) -> None:
        with _reported():
            self._device.queue.write_buffer(
                target.buffer.handle, target.offset, data, start, target.size
            )

    def copy(self, sources: Sequence[Binding], targets: Sequence[Binding]) -> None:
        with _reported():
            encoder = self._device.create_command_encoder()
            for (source, start, size), (target, offset, _) in zip(sources, targets, strict=True):
                encoder.copy_buffer_to_buffer(source.handle, start, target.handle, offset, size)
            self._device.queue.submit([encoder.finish()])

    def _read(self, handle: Any, offset: int, size: int) -> asyncio.Future[bytes]:
        return self._read_after(self._device.create_command_encoder(), handle, offset, size)

    def _read_after(
        self, encoder: Any, handle: Any, offset: int, size: int
    ) -> asyncio.Future[bytes]:
        staging = self._create_buffer(size, STAGING)
        with _reported():
            encoder.copy_buffer_to_buffer(handle, offset, staging, 0, size)
            self._device.queue.submit([encoder.finish()])
            mapped = staging.map_async(wgpu.MapMode.READ)

        async def collect() -> bytes:
            try:
                await mapped
                self._require_device()
                return bytes(staging.read_mapped(copy=False))
            except RuntimeError as error:
                raise DeviceError(f"The GPU was lost: {error}") from error
            finally:
                staging.destroy()

        return start_reading(collect())

    async def check(self) -> None:
        """wgpu-py raises at the call that fails. Waiting here frees the staging of writes."""
        with _reported():
            self._device.queue.submit([self._device.create_command_encoder().finish()])
            await self._device.queue.on_submitted_work_done_async()

    async def prepare(self, dispatches: Sequence[BoundKernel]) -> Commands:
        commands = Commands([], [])
        with _reported():
            for kernel, bindings in dispatches:
                if kernel not in self._pipelines:
                    self._pipelines[kernel] = self._compile(kernel)
                pipeline, layout = self._pipelines[kernel]
                entries = [
                    {"binding": i, "resource": {"buffer": b.handle, "offset": offset, "size": size}}
                    for i, (b, offset, size) in enumerate(bindings)
                ]
                commands.pipelines.append(pipeline)
                commands.bind_groups.append(
                    self._device.create_bind_group(layout=layout, entries=entries)
                )
        return commands

    def _compile(self, kernel: Kernel) -> tuple[Any, Any]:
        layout = self._device.create_bind_group_layout(entries=layout_entries(kernel))
        module = self._device.create_shader_module(label=kernel.name, code=kernel.source)
        pipeline = self._device.create_compute_pipeline(
            label=kernel.name,
            layout=self._device.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={"module": module, "entry_point": "main"},
        )
        return pipeline, layout

    def submit(self, commands: Commands, grids: NDArray[np.uint32], cuts: Sequence[int]) -> None:
        with _reported():
            for start, end in pairwise(cuts):
                encoder = self._device.create_command_encoder()
                _replay(encoder.begin_compute_pass(), commands, grids, start, end)
                self._device.queue.submit([encoder.finish()])

    def submit_timed(
        self, commands: Commands, grids: NDArray[np.uint32], start: int, end: int
    ) -> Awaitable[bytes]:
        count = 2 * (end - start)
        queries = self._device.create_query_set(type="timestamp", count=count)
        encoder = self._device.create_command_encoder()
        for index in range(start, end):
            writes = {
                "query_set": queries,
                "beginning_of_pass_write_index": 2 * (index - start),
                "end_of_pass_write_index": 2 * (index - start) + 1,
            }
            timed = encoder.begin_compute_pass(timestamp_writes=writes)
            _replay(timed, commands, grids, index, index + 1)
        resolved = self._create_buffer(8 * count, QUERY_RESOLVE | wgpu.BufferUsage.COPY_SRC)
        encoder.resolve_query_set(queries, 0, count, resolved, 0)
        return self._read_after(encoder, resolved, 0, 8 * count)

    def close(self) -> None:
        # A readback that outlives the event loop makes wgpu print a traceback.
        with suppress(DeviceError, RuntimeError, wgpu.GPUError):
            self._require_device()
            self._device.queue.on_submitted_work_done_sync()
        self._pipelines.clear()
        self._device.destroy()


def _replay(
    compute: Any, commands: Commands, grids: NDArray[np.uint32], start: int, end: int
) -> None:
    for index, grid in enumerate(grids[start:end].tolist(), start):
        if all(grid):
            compute.set_pipeline(commands.pipelines[index])
            compute.set_bind_group(0, commands.bind_groups[index])
            compute.dispatch_workgroups(*grid)
    compute.end()
