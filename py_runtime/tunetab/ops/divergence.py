"""The KL divergence between two models' next-token distributions, over the whole vocabulary."""

from collections.abc import Iterator

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.autograd import Gradients, differentiating, record
from tunetab.graph.tensor import Tensor, new_like, new_tensor, require_shape, round_up
from tunetab.graph.trace import current_adapter, launch
from tunetab.ops import tuning
from tunetab.ops.product import product
from tunetab.ops.quads import quad_grid, quads_in_row
from tunetab.ops.rows import Table
from tunetab.ops.vocabulary import CHUNK_COLUMNS, chunk_columns


def divergence(
    hidden: Tensor,
    table: Table,
    teacher_hidden: Tensor,
    teacher_table: Table,
    *,
    temperature: float = 1.0,
    chunk: int = CHUNK_COLUMNS,
) -> Tensor:
    """KL(teacher || student) of each row as [rows, 1], with both logits divided by `temperature`.

    As in `target_log_probs`, no logit is kept or computed twice: the gradient of a row is the
    mean row of `table` under the student's softmax less that under the teacher's, and both are
    summed on the way. The teacher gets no gradient. Models pad one vocabulary to different sizes,
    so the softmaxes cover the rows that both tables have.
    """
    rows, scale = hidden.rows, 1 / temperature
    require_shape("the teacher's states", teacher_hidden, rows, teacher_table.width)
    chunk = chunk_columns(rows, current_adapter(), chunk)
    lanes = tuning.row_lanes(chunk)
    vocabulary = min(table.rows, teacher_table.rows)
    running, gaps, y = new_tensor(rows, 4), new_tensor(rows, 1), new_tensor(rows, 1)
    sides = ("student_mean", "teacher_mean") if differentiating(hidden) else ()
    means = {side: new_like(hidden) for side in sides}
    for first, (weight, teacher_weight) in _side_by_side([table, teacher_table], vocabulary, chunk):
        student = product(hidden, weight, transposed=True, scale=scale)
        teacher = product(teacher_hidden, teacher_weight, transposed=True, scale=scale)
        launch(
            load_kernel("loss/divergence_chunk", GRADIENT=bool(means), **lanes.constants),
            lanes.grid(rows),
            work=0,
            student=student,
            teacher=teacher,
            running=running,
            gaps=gaps,
            y=y,
            rows=rows,
            width=quads_in_row(student),
            hidden=quads_in_row(hidden),
            first=first,
            count=min(student.width, vocabulary - first),
            **means,
        )
        for side, weights in zip(sides, (student, teacher), strict=False):
            means[side] = product(weights, weight, transposed=False, addend=means[side])

    def rule(dy: Tensor, gradients: Gradients) -> None:
        d_hidden = new_like(hidden)
        launch(
            load_kernel("loss/divergence_gradient"),
            quad_grid(hidden),
            work=0,
            dy=dy,
            running=running,
            d_hidden=d_hidden,
            rows=rows,
            width=quads_in_row(hidden),
            scale=scale,
            **means,
        )
        gradients.add(hidden, d_hidden)

    record(y, [hidden], rule)
    return y


def _side_by_side(tables: list[Table], rows: int, most: int) -> Iterator[tuple[int, list[Tensor]]]:
    """(first row, the same rows of each table). Tables of other widths are parted elsewhere."""
    first, end = 0, round_up(rows, 4)
    while first < end:
        parts = [[x for x in table.chunks() if x[0] <= first][-1] for table in tables]
        last = min(first + most, end, *(start + part.rows.capacity for start, part in parts))
        yield first, [x.view((first - start) * x.width, last - first) for start, x in parts]
        first = last
