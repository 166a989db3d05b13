"""Records the kernels that ops launch, in order, as a flat list of dispatches."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from tunetab.gpu.device import ALIGNMENT, AdapterInfo
from tunetab.gpu.shaders import Kernel
from tunetab.graph.tensor import Count, DType, Tensor, Variable, new_tensor

Scalar = int | float | Count | Variable


@dataclass(frozen=True)
class Dispatch:
    kernel: Kernel
    grid: tuple[Count | int, ...]
    tensors: tuple[Tensor, ...]  # in the order of `kernel.buffers`
    args: tuple[Scalar, ...]  # in the order of `kernel.args`
    work: float  # floating-point operations at full capacity, where they are many


@dataclass
class Trace:
    adapter: AdapterInfo
    # Whether large products round their operands to f16, for the adapter's matrix units.
    half_products: bool = False
    dispatches: list[Dispatch] = field(default_factory=list)
    # Written before each run, written once, and read after a run.
    inputs: dict[str, Tensor] = field(default_factory=dict)
    constants: list[tuple[Tensor, NDArray[Any]]] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    # What ops made of a tensor that its other readers can use too.
    derived: dict[Tensor, tuple[Tensor, ...]] = field(default_factory=dict)


_current: ContextVar[Trace] = ContextVar("trace")


@contextmanager
def tracing(adapter: AdapterInfo, *, half_products: bool = False) -> Iterator[Trace]:
    trace = Trace(adapter, half_products)
    token = _current.set(trace)
    try:
        yield trace
    finally:
        _current.reset(token)


def current_trace() -> Trace:
    return _current.get()


def current_adapter() -> AdapterInfo:
    return _current.get().adapter


def declare_input(name: str, rows: Count | int, width: int, dtype: DType = "f32") -> Tensor:
    tensor = new_tensor(rows, width, dtype)
    _current.get().inputs[name] = tensor
    return tensor


def declare_constant(values: NDArray[Any], dtype: DType = "f32") -> Tensor:
    rows, width = values.shape
    tensor = new_tensor(rows, width, dtype)
    _current.get().constants.append((tensor, values))
    return tensor


def declare_output(tensor: Tensor) -> Tensor:
    _current.get().outputs.append(tensor)
    return tensor


def launch(
    kernel: Kernel,
    grid: tuple[Count | int, ...],
    /,
    *,
    work: float = 0,
    **operands: Tensor | Scalar | None,
) -> None:
    """Binds operands to the kernel's buffers and `Args` fields by name. None means absent."""
    given = {name: operand for name, operand in operands.items() if operand is not None}
    buffers = {name: value for name, value in given.items() if isinstance(value, Tensor)}
    args = {name: value for name, value in given.items() if not isinstance(value, Tensor)}
    if buffers.keys() != kernel.buffers.keys() or args.keys() != kernel.args.keys():
        raise ValueError(f"{kernel.name} takes {[*kernel.buffers, *kernel.args]}, not {[*given]}")
    for name, tensor in buffers.items():
        if tensor.offset % ALIGNMENT:
            raise ValueError(f"{name} of {kernel.name} starts at the unaligned {tensor.offset}")
    _current.get().dispatches.append(
        Dispatch(
            kernel,
            (*grid, 1, 1)[:3],
            tuple(buffers[name] for name in kernel.buffers),
            tuple(args[name] for name in kernel.args),
            work,
        )
    )
