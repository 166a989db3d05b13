"""Moving rows by index: embeddings, supervised rows and cache writes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.autograd import Gradients, record
from tunetab.graph.tensor import Tensor, new_tensor, require_shape
from tunetab.graph.trace import launch
from tunetab.ops.quads import quad_grid, quads_in_row

# An index that selects a row of zeros.
NO_ROW = 0xFFFFFFFF
# This many rows of any weight type end on a binding's alignment.
TABLE_STEP = 256


@dataclass(frozen=True)
class Table:
    """[rows, width] in parts that each fit a binding.

    All but the last have a multiple of TABLE_STEP rows, or whole experts; zeros pad the last to a
    multiple of 4.
    """

    parts: Sequence[Tensor]
    rows: int

    @property
    def width(self) -> int:
        return self.parts[0].width

    def chunks(self, most: int | None = None) -> Iterator[tuple[int, Tensor]]:
        """(first row, rows), with at most `most` rows each: a multiple of TABLE_STEP."""
        first = 0
        for part in self.parts:
            rows = part.rows.capacity
            for start in range(0, rows, most or rows):
                yield first + start, part.view(start * part.width, min(most or rows, rows - start))
            first += rows


def look_up(table: Table, indices: Tensor, *, scale: float = 1.0) -> Tensor:
    """Rows of a frozen table, unpacked to f32."""
    y = new_tensor(indices.rows, table.width)
    for first, part in table.chunks():
        launch(
            load_kernel("gather", FORMAT=part.dtype),
            quad_grid(y),
            weights=part,
            indices=indices,
            y=y,
            rows=y.rows,
            width=quads_in_row(y),
            first=first,
            count=part.rows.capacity,
            scale=scale,
        )
    return y


def select_rows(x: Tensor, indices: Tensor, inverse: Tensor | None = None) -> Tensor:
    """x[indices], for distinct indices.

    The gradient needs `inverse`: for each row of x, its place in `indices` or NO_ROW.
    """
    y = look_up(Table([x], x.rows.capacity), indices)

    def rule(dy: Tensor, gradients: Gradients) -> None:
        if inverse is None:
            raise ValueError("the gradient of select_rows needs the inverse indices")
        gradients.add(x, select_rows(dy, inverse))

    record(y, [x], rule)
    return y


def store_rows(table: Tensor, indices: Tensor, x: Tensor) -> None:
    """table[indices] = x, in place. A row whose index is NO_ROW is left out."""
    require_shape("the rows to store", x, indices.rows, table.width)
    launch(
        load_kernel("scatter"),
        quad_grid(x),
        x=x,
        indices=indices,
        table=table,
        rows=x.rows,
        width=quads_in_row(x),
        count=table.rows.capacity,
    )
