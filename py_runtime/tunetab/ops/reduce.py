"""Sums: of neighbouring runs of values, and from a value for each row to the scalars of a loss."""

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.autograd import Gradients, record
from tunetab.graph.tensor import Count, Tensor, new_like, new_tensor, require_shape
from tunetab.graph.trace import launch
from tunetab.ops.quads import quad_count, quad_grid
from tunetab.ops.tuning import WHOLE_WORKGROUP


def sum_groups(x: Tensor, y: Tensor, width: int, group: int) -> Tensor:
    """Adds each `group` neighbouring runs of `width` values into one of y. It has no gradient."""
    kernel = load_kernel("sum_groups")
    launch(kernel, quad_grid(y), x=x, y=y, quads=quad_count(y), width=width // 4, group=group)
    return y


def weighted_sum(x: Tensor, factors: Tensor, *, scale: float = 1.0) -> Tensor:
    """scale * sum(x * factors) as [1, 1], for constant factors."""
    require_shape("the factors", factors, *x.shape)
    count = x.rows.scaled(x.width)

    def run(source: Tensor, y: Tensor, groups: Count | int, *, backward: bool) -> Tensor:
        kernel = load_kernel("loss/weighted_sum", BACKWARD=backward, **WHOLE_WORKGROUP.constants)
        launch(kernel, (groups,), x=source, factors=factors, y=y, count=count, scale=scale)
        return y

    def rule(dy: Tensor, gradients: Gradients) -> None:
        groups = count.scaled(per=WHOLE_WORKGROUP.threads)
        gradients.add(x, run(dy, new_like(x), groups, backward=True))

    y = run(x, new_tensor(1, 1), 1, backward=False)
    record(y, [x], rule)
    return y


def span_sums(x: Tensor, spans: Tensor, readers: Tensor) -> Tensor:
    """sum(x[start:end]) for each (start, end) of `spans`. Spans of one value select or repeat.

    `readers` has, for each value of x, the span of the results that it enters.
    """
    require_shape("the values to sum", x, readers.rows, 1)

    def run(source: Tensor, spans: Tensor) -> Tensor:
        y = new_tensor(spans.rows, 1)
        grid = (y.rows.scaled(per=64),)
        launch(load_kernel("loss/span_sums"), grid, x=source, spans=spans, y=y, count=y.rows)
        return y

    y = run(x, spans)
    record(y, [x], lambda dy, gradients: gradients.add(x, run(dy, readers)))
    return y


def tally(totals: Tensor, slot: int, x: Tensor) -> None:
    """totals[slot] += x, in place."""
    require_shape("a tallied value", x, Count(1), 1)
    launch(load_kernel("loss/tally"), (1,), x=x, totals=totals, slot=slot)
