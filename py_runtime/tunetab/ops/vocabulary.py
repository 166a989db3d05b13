"""The projection onto the vocabulary: log-probabilities for training, logits for decoding."""

from tunetab.gpu.device import MAX_WORKGROUPS, AdapterInfo
from tunetab.gpu.shaders import load_kernel
from tunetab.graph.autograd import Gradients, differentiating, record
from tunetab.graph.tensor import Count, Tensor, new_like, new_tensor, require_shape, round_up
from tunetab.graph.trace import current_adapter, launch
from tunetab.ops import tuning
from tunetab.ops.product import Columns, product
from tunetab.ops.quads import quad_grid, quads_in_row
from tunetab.ops.rows import TABLE_STEP, Table, look_up

# A chunk of logits is at most this wide, and this large.
CHUNK_COLUMNS = 8192
_CHUNK_BYTES = 64 << 20


def chunk_columns(rows: Count, adapter: AdapterInfo, most: int = CHUNK_COLUMNS) -> int:
    most_bytes = min(_CHUNK_BYTES, adapter.limits.binding_bytes)
    fitting = most_bytes // (4 * rows.capacity) // TABLE_STEP * TABLE_STEP
    return max(TABLE_STEP, min(most, fitting))


def target_log_probs(
    hidden: Tensor, table: Table, targets: Tensor, *, chunk: int = CHUNK_COLUMNS
) -> Tensor:
    """log softmax(hidden @ table.T)[target] for each row, as [rows, 1].

    The vocabulary passes by in chunks, through a running softmax. The gradient of a row is its
    target's table row less the softmax's mean table row, and that mean is summed on the way: no
    logit is kept or computed twice, whatever the loss then does with the result.
    """
    rows = hidden.rows
    require_shape("the targets", targets, rows, 1)
    chunk = chunk_columns(rows, current_adapter(), chunk)
    lanes = tuning.row_lanes(chunk)
    running = new_tensor(rows, 4)
    expected = new_like(hidden) if differentiating(hidden) else None
    for first, weight in table.chunks(chunk):
        logits = product(hidden, weight, transposed=True)
        launch(
            load_kernel("loss/softmax_chunk", GRADIENT=expected is not None, **lanes.constants),
            lanes.grid(rows),
            targets=targets,
            logits=logits,
            running=running,
            expected=expected,
            rows=rows,
            width=quads_in_row(logits),
            hidden=quads_in_row(hidden),
            first=first,
            count=min(logits.width, table.rows - first),
        )
        if expected is not None:
            expected = product(logits, weight, transposed=False, addend=expected)
    y = new_tensor(rows, 1)
    launch(load_kernel("loss/log_prob"), (rows.scaled(per=256),), running=running, y=y, rows=rows)

    def rule(dy: Tensor, gradients: Gradients) -> None:
        d_hidden = new_like(hidden)
        launch(
            load_kernel("loss/log_prob_gradient"),
            quad_grid(hidden),
            dy=dy,
            running=running,
            expected=expected,
            target_rows=look_up(table, targets),
            d_hidden=d_hidden,
            rows=rows,
            width=quads_in_row(hidden),
        )
        gradients.add(hidden, d_hidden)

    record(y, [hidden], rule)
    return y


def logits_of(hidden: Tensor, table: Table) -> Tensor:
    """hidden @ table.T, padded to a multiple of 4. For a few rows only: no logit is dropped."""
    logits = new_tensor(hidden.rows, round_up(table.rows, 4))
    # A dispatch has at most 65,535 workgroups in a row, and each makes at least four logits.
    for first, weight in table.chunks(4 * MAX_WORKGROUPS // TABLE_STEP * TABLE_STEP):
        product(hidden, weight, transposed=True, into=Columns(logits, first, weight.rows.capacity))
    return logits
