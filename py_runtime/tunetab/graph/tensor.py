"""Traced tensors: a shape, a type and a place in GPU memory, but no data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from tunetab.errors import DisposedError
from tunetab.formats.manifest import WeightType, packed_size
from tunetab.gpu.device import Binding, Buffer

DType = WeightType | Literal["u32"]


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


@dataclass(frozen=True)
class Variable:
    """A scalar whose value each run of the program gives by name."""

    name: str


@dataclass(frozen=True)
class Count:
    """ceil(n * times / per), where n is at most `most`.

    With a name, each run gives n. Buffers are sized for the most, while kernels and their grids
    follow n: one program serves every batch, and unused rows cost nothing.
    """

    most: int
    name: str | None = None
    times: int = 1
    per: int = 1

    @property
    def capacity(self) -> int:
        return ceil_div(self.most * self.times, self.per)

    def value(self, variables: Mapping[str, float]) -> int:
        n = self.most if self.name is None else int(variables[self.name])
        if n > self.most:
            raise ValueError(f"{self.name} is {n}, and the program was traced for {self.most}")
        return ceil_div(n * self.times, self.per)

    def scaled(self, times: int = 1, *, per: int = 1) -> "Count":
        times, per = self.times * times, self.per * per
        if times % per == 0:
            times, per = times // per, 1
        return Count(self.most, self.name, times, per)


class Formula(NamedTuple):
    """How a tensor follows from others, for a kernel that would rather work it out than read it."""

    constants: Mapping[str, str]
    operands: Mapping[str, "Tensor | float"]


@dataclass(eq=False)
class Storage:
    """Bytes behind one or more tensors. The memory plan places those that are not persistent."""

    size: int
    persistent: bool = False
    buffer: Buffer | None = None
    owner: str = "trainer or context"
    # Whether it depends on a trainable parameter.
    needs_gradient: bool = False
    # Traces the same values again, where that is cheaper than keeping them for the backward pass.
    # It is given the function that fetches its own inputs, which may be remade in turn.
    remake: Callable[[Callable[["Tensor"], "Tensor"]], "Tensor"] | None = None
    formula: Formula | None = None

    def disposed(self) -> DisposedError:
        return DisposedError(f"The {self.owner} was disposed of. Load it again.")


@dataclass(frozen=True)
class Tensor:
    """[rows, width], row-major. Rows past the run's count hold anything, NaN included."""

    rows: Count
    width: int
    dtype: DType
    storage: Storage
    offset: int = 0

    @property
    def size(self) -> int:
        return tensor_size(self.rows.capacity * self.width, self.dtype)

    @property
    def shape(self) -> tuple[Count, int]:
        return self.rows, self.width

    @property
    def needs_gradient(self) -> bool:
        return self.storage.needs_gradient

    @property
    def binding(self) -> Binding:
        if self.storage.buffer is None:
            raise self.storage.disposed()
        return Binding(self.storage.buffer, self.offset, self.size)

    def with_width(self, width: int) -> "Tensor":
        """The same values as rows of another width: [rows, heads * d] <-> [rows * heads, d]."""
        if self.width % width and width % self.width:
            raise ValueError(f"rows of {self.width} cannot be regrouped as rows of {width}")
        return replace(self, rows=self.rows.scaled(self.width, per=width), width=width)

    def view(self, start: int, rows: int, width: int | None = None) -> "Tensor":
        """[rows, width], beginning `start` values into this tensor."""
        offset = self.offset + tensor_size(start, self.dtype)
        return replace(self, rows=Count(rows), width=width or self.width, offset=offset)


def tensor_size(values: int, dtype: DType) -> int:
    return 4 * values if dtype == "u32" else packed_size(dtype, values)


def new_tensor(
    rows: Count | int, width: int, dtype: DType = "f32", *, persistent: bool = False
) -> Tensor:
    count = Count(rows) if isinstance(rows, int) else rows
    size = round_up(tensor_size(count.capacity * width, dtype), 16)
    return Tensor(count, width, dtype, Storage(size, persistent))


def new_like(tensor: Tensor) -> Tensor:
    return new_tensor(tensor.rows, tensor.width)


def require_shape(what: str, tensor: Tensor, rows: Count, width: int) -> None:
    if tensor.shape != (rows, width):
        raise ValueError(
            f"{what} is [{tensor.rows.capacity}, {tensor.width}], not [{rows.capacity}, {width}]"
        )
