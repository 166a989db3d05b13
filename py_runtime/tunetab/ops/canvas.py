"""From the logits of a whole canvas to what block diffusion needs of them (wgsl/canvas/)."""

from collections.abc import Callable
from typing import NamedTuple

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.tensor import Tensor, new_tensor
from tunetab.graph.trace import Scalar, current_adapter, launch
from tunetab.ops import tuning
from tunetab.ops.product import product
from tunetab.ops.quads import quad_grid, quads_in_row
from tunetab.ops.rows import Table
from tunetab.ops.vocabulary import chunk_columns

# In place of a token id: the one that the last step drew for that position.
LAST_DRAWN = 0xFFFFFFFF
# Token ids pass through f32.
LARGEST_VOCABULARY = 1 << 24


class Prediction(NamedTuple):
    """Of softmax(logits / temperature), for each position."""

    summary: Tensor  # [rows, 2]: the likeliest token (-1 if a logit is not finite), and the entropy
    drawn: Tensor  # u32 [rows, 1]
    mean_embedding: Tensor  # [rows, hidden]


def predict(
    logits_by: Callable[[int, Tensor], Tensor],
    table: Table,
    keys: Tensor,
    *,
    temperature: Scalar,
    embedding_scale: float,
    into: Prediction,
) -> None:
    """The vocabulary passes by in chunks, so the logits of a whole canvas never exist.

    `logits_by(first id, rows of the table)` traces a chunk's logits, which are then overwritten.
    `keys` is u32 [rows, 1], and fixes each position's draw.
    """
    rows = keys.rows
    chunk = chunk_columns(rows, current_adapter())
    lanes = tuning.row_lanes(chunk)
    running, expected = new_tensor(rows, 8), new_tensor(rows, table.width)
    for first, embeddings in table.chunks(chunk):
        logits = logits_by(first, embeddings)
        launch(
            load_kernel("canvas/fold", **lanes.constants),
            lanes.grid(rows),
            keys=keys,
            logits=logits,
            running=running,
            expected=expected,
            rows=rows,
            width=quads_in_row(logits),
            hidden=quads_in_row(expected),
            first=first,
            count=min(logits.width, table.rows - first),
            temperature=temperature,
        )
        expected = product(logits, embeddings, transposed=False, addend=expected)
    launch(
        load_kernel("canvas/conclude"),
        quad_grid(expected),
        running=running,
        expected=expected,
        rows=rows,
        hidden=quads_in_row(expected),
        scale=embedding_scale,
        **into._asdict(),
    )


def fill_canvas(given: Tensor, drawn: Tensor) -> Tensor:
    """The given token ids, with each LAST_DRAWN replaced."""
    tokens, rows = new_tensor(given.rows, 1, "u32"), given.rows
    grid = (rows.scaled(per=64),)
    launch(load_kernel("canvas/fill"), grid, given=given, drawn=drawn, tokens=tokens, rows=rows)
    return tokens
