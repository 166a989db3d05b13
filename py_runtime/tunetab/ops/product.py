"""The matrix product behind every linear layer, forward and backward."""

from typing import NamedTuple

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.tensor import Count, Tensor, ceil_div, new_tensor, require_shape
from tunetab.graph.trace import Scalar, launch
from tunetab.ops import tuning

# Too few to fill a GPU with tiles.
_NARROW_COLUMNS = 64


class LowRankTerm(NamedTuple):
    low_rank: Tensor  # [rows, rank]
    lift: Tensor  # [rank, columns]


def product(
    x: Tensor,
    weight: Tensor,
    *,
    transposed: bool,
    term: LowRankTerm | None = None,
    addend: Tensor | None = None,
    scale: Scalar = 1.0,
    into: Tensor | None = None,
) -> Tensor:
    """scale * (x @ weight + term) + addend, or with weight.T. It has no gradient rule.

    An addend of one row is added to every row.
    """
    depth, columns = weight.rows.capacity, weight.width
    if transposed:
        depth, columns = columns, depth
    rank = term.low_rank.width if term else 0
    if depth % 4 or columns % 4 or rank % 4:
        raise ValueError(f"sizes must be multiples of 4, not {depth}, {columns} and {rank}")
    require_shape("the input of a product", x, x.rows, depth)
    one_row = addend is not None and addend.rows == Count(1)
    if addend is not None:
        require_shape("the addend of a product", addend, Count(1) if one_row else x.rows, columns)
    y = into or new_tensor(x.rows, columns)

    constants: tuning.Constants = {
        "FORMAT": weight.dtype,
        "TRANSPOSED": transposed,
        "LOW_RANK": term is not None,
        "ADDEND": addend is not None,
    }
    if transposed and (columns <= _NARROW_COLUMNS or x.rows.capacity == 1):
        name = "narrow"
        block = tuning.narrow_tile(x.rows.capacity)
        constants |= block.lanes.constants | {
            "ROWS": block.rows,
            "COLUMN_QUADS": block.column_quads,
        }
        tile_rows, tile_columns = block.rows, 4 * block.column_quads * block.lanes.rows
    else:
        tile = tuning.product_tile(x.rows.capacity, columns)
        name = "tiled" if tile.depth_quads else "direct"
        constants |= _tile_constants(tile, depth)
        tile_rows, tile_columns = tile.rows, tile.columns
    launch(
        load_kernel(f"product/{name}", **constants),
        (ceil_div(columns, tile_columns), x.rows.scaled(per=tile_rows)),
        work=2 * x.rows.capacity * (depth + rank) * columns,
        weights=weight,
        x=x,
        low_rank=term.low_rank if term else None,
        lift=term.lift if term else None,
        addend=addend,
        y=y,
        rows=x.rows,
        depth=depth // 4,
        columns=columns // 4,
        rank=rank // 4,
        addend_step=0 if one_row else columns // 4,
        scale=scale,
    )
    return y


def _tile_constants(tile: tuning.ProductTile, depth: int) -> tuning.Constants:
    return {
        "THREADS_X": tile.threads_x,
        "THREADS_Y": tile.threads_y,
        "COLUMN_QUADS": tile.column_quads,
        "ROW_QUADS": tile.row_quads,
        "DEPTH_QUADS": tile.depth_quads,
        "STAGES": tile.stages,
        "RAGGED_DEPTH": bool(tile.depth_quads and depth % (4 * tile.depth_quads)),
    }
