"""The matrix product behind every linear layer, forward and backward."""

from typing import NamedTuple

from tunetab.formats.manifest import BLOCKS
from tunetab.gpu.shaders import load_kernel
from tunetab.graph.tensor import Count, Formula, Tensor, ceil_div, new_tensor, require_shape
from tunetab.graph.trace import Scalar, current_trace, launch
from tunetab.ops import tuning
from tunetab.ops.reduce import sum_groups

# Too few to fill a GPU with tiles.
_NARROW_COLUMNS = 64
# The arguments that only a normed input uses.
NO_NORM: dict[str, Tensor | float] = {"eps": 0.0, "offset": 0.0}


class Columns(NamedTuple):
    """Some columns of a tensor. Both numbers are multiples of 4."""

    tensor: Tensor
    first: int
    width: int

    @classmethod
    def of(cls, tensor: Tensor) -> "Columns":
        return cls(tensor, 0, tensor.width)


class LowRankTerm(NamedTuple):
    """low_rank [rows, rank] times the `rank` rows of lift [_, columns] from `lift_first` on."""

    low_rank: Columns
    lift: Tensor
    lift_first: int = 0


def product(
    x: Tensor,
    weight: Tensor,
    *,
    transposed: bool,
    term: LowRankTerm | None = None,
    addend: Tensor | None = None,
    scale: Scalar = 1.0,
    into: Columns | None = None,
) -> Tensor:
    """scale * (x @ weight + term + addend), or with weight.T. It has no gradient rule.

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

    variant = _choose_variant(x.rows.capacity, depth, columns, weight, transposed=transposed)
    parts = 1 if into else variant.parts
    y = into or Columns.of(new_tensor(x.rows.scaled(parts), columns))
    if variant.kernel == "matrix":
        source = _as_halves(x)
    else:
        # The vocabulary's product, which has `into`, is bound by arithmetic even for one row.
        source = input_of(x, fusing=variant.kernel == "narrow" and not term and not into)
    kernel = load_kernel(
        f"product/{variant.kernel}",
        FORMAT=weight.dtype,
        TRANSPOSED=transposed,
        LOW_RANK=term is not None,
        ADDEND=addend is not None,
        **source.constants,
        **variant.constants,
    )
    launch(
        kernel,
        (ceil_div(columns, variant.columns), x.rows.scaled(per=variant.rows), parts),
        work=2 * x.rows.capacity * (depth + rank) * columns,
        weights=weight,
        low_rank=term.low_rank.tensor if term else None,
        lift=term.lift if term else None,
        addend=addend,
        y=y.tensor,
        rows=x.rows,
        depth=depth // 4,
        columns=columns // 4,
        rank=rank // 4,
        addend_step=0 if one_row else columns // 4,
        scale=scale,
        parts=parts,
        low_rank_first=term.low_rank.first // 4 if term else 0,
        low_rank_step=term.low_rank.tensor.width // 4 if term else 0,
        lift_first=term.lift_first // 4 if term else 0,
        y_first=y.first // 4,
        y_step=y.tensor.width // 4,
        **NO_NORM | dict(source.operands),
    )
    if parts == 1:
        return y.tensor
    return sum_groups(y.tensor, new_tensor(x.rows, columns), columns, parts)


def input_of(x: Tensor, *, fusing: bool) -> Formula:
    """One of wgsl/product/inputs. If all readers work x out, its own dispatch is dropped."""
    if fusing and x.storage.formula and tuning.works_out_inputs(x.rows.capacity):
        return x.storage.formula
    return Formula({"INPUT": "stored"}, {"x": x})


def _as_halves(x: Tensor) -> Formula:
    derived = current_trace().derived
    if x not in derived:
        halves, row_scales = derived[x] = new_tensor(x.rows, x.width, "f16"), new_tensor(x.rows, 1)
        lanes = tuning.row_lanes(x.width // 2)
        launch(
            load_kernel("product/to_halves", **lanes.constants),
            lanes.grid(x.rows),
            x=x,
            halves=halves,
            row_scales=row_scales,
            rows=x.rows,
            width=x.width // 8,
        )
    halves, row_scales = derived[x]
    return Formula({"INPUT": "halves"}, {"halves": halves, "row_scales": row_scales})


class Variant(NamedTuple):
    kernel: str
    constants: tuning.Constants
    # Of y, in one workgroup.
    rows: int
    columns: int
    parts: int = 1  # of the depth, each in workgroups of its own


def narrow_variant(rows: int, depth: int, columns: int, weight: Tensor) -> Variant:
    packed = weight.dtype != "u32" and BLOCKS[weight.dtype][0] > 1
    block = tuning.narrow_tile(rows, depth, columns, packed=packed)
    constants: tuning.Constants = {
        "SEVERAL": False,
        "ROWS": block.rows,
        "COLUMN_QUADS": block.column_quads,
        "DEPTH_RUN": block.depth_run,
        **block.lanes.constants,
    }
    return Variant("narrow", constants, block.rows, 4 * block.column_quads * block.lanes.rows)


def _choose_variant(
    rows: int, depth: int, columns: int, weight: Tensor, *, transposed: bool
) -> Variant:
    constants: tuning.Constants
    if transposed and (columns <= _NARROW_COLUMNS or rows <= tuning.FEW_ROWS):
        return narrow_variant(rows, depth, columns, weight)
    if current_trace().half_products and depth % 8 == columns % 8 == 0:
        unit = tuning.matrix_tile()
        constants = {name.upper(): value for name, value in vars(unit).items()}
        return Variant("matrix", constants, unit.rows, unit.columns)
    tile, parts = tuning.product_tile(rows, depth, columns)
    return tile_variant(tile, depth, transposed=transposed)._replace(parts=parts)


def tile_variant(tile: tuning.ProductTile, depth: int, *, transposed: bool) -> Variant:
    constants: tuning.Constants = {
        "GROUPED_BY": "",
        "THREADS_X": tile.threads_x,
        "THREADS_Y": tile.threads_y,
        "COLUMN_QUADS": tile.column_quads,
        "ROW_QUADS": tile.row_quads,
        "DEPTH_QUADS": tile.depth_quads,
        # Deeper slices can fill all the workgroup memory that WebGPU promises.
        "PADDED": tile.depth_quads < 8,
        "SPLIT_QUADS": transposed and tile.column_quads * tile.depth_quads < tile.threads_y,
        "RAGGED_DEPTH": bool(tile.depth_quads and depth % (4 * tile.depth_quads)),
    }
    return Variant("tiled" if tile.depth_quads else "direct", constants, tile.rows, tile.columns)
