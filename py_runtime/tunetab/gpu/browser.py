"""The device of a tab: `navigator.gpu` through Pyodide's foreign function interface."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from importlib.resources import files
from itertools import pairwise
from typing import Any

import js
import msgspec
import numpy as np
import pyodide_js
from numpy.typing import NDArray
from pyodide.code import run_js
from pyodide.ffi import JsException, JsProxy, to_js

from tunetab.errors import DeviceError, OutOfMemoryError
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

_MATRIX_FEATURES = ("shader-f16", "chromium-experimental-subgroup-matrix")
_ERROR_FILTERS = ("validation", "internal", "out-of-memory")
_COPIES_ABOVE_2_GIB = hasattr(pyodide_js, "copiesAbove2GiB")


def _object(**fields: Any) -> Any:
    return to_js(fields, dict_converter=js.Object.fromEntries)


def _settled(*promises: Any) -> Any:
    """A promise of the outcomes. Pyodide hangs on a rejection with a subclass of DOMException."""
    return js.Promise.allSettled(to_js(promises))


def _promises(owner: Any, method: str, arguments: Sequence[object]) -> Any:
    """An array of the promises that `owner.method(argument, index)` gives for each argument.

    A promise that reaches Python becomes a future, which costs turns of the event loop. Decoding
    may wait on a read for every token, so these stay in JavaScript.
    """
    return js.Array.from_(to_js(arguments), getattr(owner, method), owner)


def _require_right_copies() -> None:
    """Pyodide copies other bytes for those above 2 GiB, unless web/boot.js has started it."""
    if not _COPIES_ABOVE_2_GIB and pyodide_js._module.HEAP8.length > 2 << 30:
        raise DeviceError(
            "Python's memory in this page has passed 2 GiB, above which Pyodide sends wrong "
            "numbers to the GPU. Reload, and use less data or a lower rank, or Tunetab's own page."
        )


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def _fits_matrix_kernel(adapter: Any) -> bool:
    about = adapter.info
    shapes = {
        (shape.componentType, shape.resultComponentType, shape.M, shape.N, shape.K)
        for shape in about.subgroupMatrixConfigs
    }
    return (
        ("f16", "f32", 16, 16, 16) in shapes
        and about.subgroupMinSize == about.subgroupMaxSize == 32
        and adapter.limits.maxComputeWorkgroupStorageSize >= 48 << 10
    )


def _packaged_replay() -> Callable[..., None]:
    """The runtime's wheel carries web/replay.js."""
    source = files("tunetab.gpu").joinpath("replay.js").read_text(encoding="utf-8")
    try:
        replay: Callable[..., None] = run_js(f"({source.partition('export ')[2]})")
    except JsException as error:
        raise DeviceError(
            "This page's content security policy forbids eval. Import `replay` from a site's "
            "static/replay.js, and pass it to open_browser_device."
        ) from error
    return replay


async def open_browser_device(
    replay: Callable[..., None] | None = None, *, baseline: bool = False
) -> Device:
    """`replay` is the function of web/replay.js. A page that allows eval need not give it.

    With `baseline`, the device has WebGPU's default limits and no optional feature.
    """
    replay = replay or _packaged_replay()
    gpu = getattr(js.navigator, "gpu", None)
    if not gpu:
        raise DeviceError(
            "This browser has no WebGPU here. Use a current Chrome, Edge, Safari or Firefox, "
            "and open the page on localhost or over HTTPS."
        )
    adapter = await gpu.requestAdapter(_object(powerPreference="high-performance"))
    if not adapter:
        raise DeviceError(
            "The browser offers no GPU adapter. Turn on graphics acceleration in its settings "
            "and update the GPU's driver. If it worked until the GPU was lost, restart the browser."
        )
    names = {name: _camel_case(name) for name in Limits.__struct_fields__}
    offered = {name: int(getattr(adapter.limits, camel)) for name, camel in names.items()}
    about = adapter.info
    wanted = () if baseline else ("subgroups", "timestamp-query", *_MATRIX_FEATURES)
    features = tuple(feature for feature in wanted if adapter.features.has(feature))
    info = AdapterInfo(
        name=about.description or f"{about.vendor} {about.architecture}".strip() or "this GPU",
        vendor=about.vendor,
        software=bool(getattr(about, "isFallbackAdapter", False))
        or about.architecture == "swiftshader",
        features=features,
        subgroup_size=about.subgroupMinSize if "subgroups" in features else 0,
        half_matrices=set(_MATRIX_FEATURES) <= set(features) and _fits_matrix_kernel(adapter),
        limits=Limits() if baseline else Limits(**offered),
    )
    limits = {names[name]: value for name, value in msgspec.structs.asdict(info.limits).items()}
    try:
        device = await adapter.requestDevice(
            _object(requiredFeatures=list(info.features), requiredLimits=limits)
        )
    except JsException as error:
        raise DeviceError(f"The GPU could not be opened: {error}") from error
    return await with_checked_subgroups(BrowserDevice(info, device, replay))


class BrowserDevice(Device):
    def __init__(self, adapter: AdapterInfo, device: Any, replay: Callable[..., None]) -> None:
        super().__init__(adapter)
        self._device = device
        self._queue = device.queue
        self._replay = replay
        self._pipelines: dict[Kernel, tuple[Any, Any]] = {}
        self._lost = asyncio.ensure_future(device.lost)
        self._open_error_scopes()

    def _open_error_scopes(self) -> None:
        for kind in _ERROR_FILTERS:
            self._device.pushErrorScope(kind)

    def _take_errors(self) -> Any:
        """Promises of the errors so far. Out-of-memory is first, as it causes the others."""
        scopes = _promises(self._device, "popErrorScope", _ERROR_FILTERS)
        self._open_error_scopes()
        return scopes

    def _raise_for(self, scopes: Sequence[Any]) -> None:
        out_of_memory, *others = (getattr(scope, "value", None) for scope in scopes)
        _require_right_copies()
        if self._lost.done():
            raise DeviceError(f"The GPU was lost: {self._lost.result().message}")
        if out_of_memory:
            raise OutOfMemoryError("The GPU ran out of memory.")
        for error in others:
            if error:
                raise DeviceError(f"The GPU rejected work: {error.message}")

    def _create_buffer(self, size: int, usage: int) -> Any:
        return self._device.createBuffer(_object(size=size, usage=usage))

    def write(self, target: Binding, data: Any, start: int = 0) -> None:
        if not isinstance(data, JsProxy):
            data = to_js(memoryview(data).cast("B")[start : start + target.size])
            start = 0
        self._queue.writeBuffer(target.buffer.handle, target.offset, data, start, target.size)

    def copy(self, sources: Sequence[Binding], targets: Sequence[Binding]) -> None:
        encoder = self._device.createCommandEncoder()
        for (source, start, size), (target, offset, _) in zip(sources, targets, strict=True):
            encoder.copyBufferToBuffer(source.handle, start, target.handle, offset, size)
        self._queue.submit(to_js([encoder.finish()]))

    def _read(self, handle: Any, offset: int, size: int) -> asyncio.Future[bytes]:
        staging = self._create_buffer(size, STAGING)
        encoder = self._device.createCommandEncoder()
        encoder.copyBufferToBuffer(handle, offset, staging, 0, size)
        self._queue.submit(to_js([encoder.finish()]))
        mapped = _promises(staging, "mapAsync", [js.GPUMapMode.READ])
        outcomes = js.Promise.allSettled(mapped.concat(self._take_errors()))

        async def collect() -> bytes:
            try:
                outcome, *scopes = await outcomes
                self._raise_for(scopes)
                if outcome.status == "rejected":
                    raise DeviceError(f"The GPU was lost: {outcome.reason.message}")
                data: bytes = staging.getMappedRange().to_bytes()
                return data
            finally:
                staging.destroy()

        return start_reading(collect())

    async def check(self) -> None:
        errors = js.Promise.allSettled(self._take_errors())
        # Waiting also frees the staging memory of earlier writes.
        await _settled(self._queue.onSubmittedWorkDone())
        self._raise_for(await errors)

    async def prepare(self, dispatches: Sequence[BoundKernel]) -> Commands:
        new = {kernel for kernel, _ in dispatches} - self._pipelines.keys()
        await asyncio.gather(*map(self._compile, new))
        pipelines, bind_groups = [], []
        for kernel, bindings in dispatches:
            pipeline, layout = self._pipelines[kernel]
            entries = [
                {"binding": i, "resource": {"buffer": b.handle, "offset": offset, "size": size}}
                for i, (b, offset, size) in enumerate(bindings)
            ]
            pipelines.append(pipeline)
            bind_groups.append(
                self._device.createBindGroup(_object(layout=layout, entries=entries))
            )
        await self.check()
        return Commands(to_js(pipelines), to_js(bind_groups))

    async def _compile(self, kernel: Kernel) -> None:
        layout = self._device.createBindGroupLayout(_object(entries=layout_entries(kernel)))
        code = ("enable subgroups;\n" if kernel.uses_subgroups else "") + kernel.source
        module = self._device.createShaderModule(_object(label=kernel.name, code=code))
        descriptor = _object(
            label=kernel.name,
            layout=self._device.createPipelineLayout(_object(bindGroupLayouts=[layout])),
            compute={"module": module, "entryPoint": "main"},
        )
        (outcome,) = await _settled(self._device.createComputePipelineAsync(descriptor))
        if outcome.status == "rejected":
            await self.check()  # the shader module's own error says more
            raise DeviceError(f"The GPU could not compile {kernel.name}: {outcome.reason.message}")
        self._pipelines[kernel] = outcome.value, layout

    def submit(self, commands: Commands, grids: NDArray[np.uint32], cuts: Sequence[int]) -> None:
        counts = to_js(grids.ravel())
        for start, end in pairwise(cuts):
            encoder = self._device.createCommandEncoder()
            self._replay(encoder.beginComputePass(), *commands, counts, start, end)
            self._queue.submit(to_js([encoder.finish()]))

    def submit_timed(
        self, commands: Commands, grids: NDArray[np.uint32], start: int, end: int
    ) -> Awaitable[bytes]:
        count = 2 * (end - start)
        counts = to_js(grids.ravel())
        queries = self._device.createQuerySet(_object(type="timestamp", count=count))
        encoder = self._device.createCommandEncoder()
        for index in range(start, end):
            writes = {
                "querySet": queries,
                "beginningOfPassWriteIndex": 2 * (index - start),
                "endOfPassWriteIndex": 2 * (index - start) + 1,
            }
            timed = encoder.beginComputePass(_object(timestampWrites=writes))
            self._replay(timed, *commands, counts, index, index + 1)
        resolved = self._create_buffer(8 * count, QUERY_RESOLVE | js.GPUBufferUsage.COPY_SRC)
        encoder.resolveQuerySet(queries, 0, count, resolved, 0)
        self._queue.submit(to_js([encoder.finish()]))
        stamps = self._read(resolved, 0, 8 * count)
        queries.destroy()
        resolved.destroy()
        return stamps

    def close(self) -> None:
        self._pipelines.clear()
        self._device.destroy()
