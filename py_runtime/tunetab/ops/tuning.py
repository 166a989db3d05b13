"""Which kernel variant and tile sizes suit an adapter. No choice here changes what is computed."""

from dataclasses import dataclass

from tunetab.gpu.shaders import Constant
from tunetab.graph.tensor import Count, ceil_div, round_up
from tunetab.graph.trace import current_adapter

Constants = dict[str, Constant]

# Up to this many rows, a product is bound by reading its weight, and is one of the narrow kind.
FEW_ROWS = 16


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def uses_barriers() -> bool:
    """On a software adapter a barrier is a switch of coroutines, so threads there work alone."""
    return not current_adapter().software


def can_shuffle(lanes: int) -> bool:
    return lanes <= current_adapter().subgroup_size


@dataclass(frozen=True)
class Lanes:
    """A workgroup of `threads`, of which `lanes` share each row (wgsl/lib/lanes.wgsl)."""

    threads: int
    lanes: int

    @property
    def constants(self) -> Constants:
        shuffled = min(self.lanes, current_adapter().subgroup_size) or 1
        return {
            "THREADS": self.threads,
            "LANES": self.lanes,
            "SHUFFLES": shuffled.bit_length() - 1,
            "RUN": shuffled if shuffled > 1 else min(self.lanes, 8),
            "BARRIERS": shuffled < self.lanes,
        }

    @property
    def rows(self) -> int:
        return self.threads // self.lanes

    def grid(self, rows: Count) -> tuple[Count]:
        return (rows.scaled(per=self.rows),)


# For sums over a whole tensor, which one workgroup finishes.
WHOLE_WORKGROUP = Lanes(64, 64)
ALONE = Lanes(16, 1)


def row_lanes(width: int, rows: Count | None = None) -> Lanes:
    """With only a few rows, the wait counts for more than the work."""
    if not uses_barriers():
        return ALONE
    if rows is not None and rows.most <= FEW_ROWS:
        lanes = min(256, _power_of_two(ceil_div(width, 4)))
        return Lanes(max(lanes, 64), lanes)
    return Lanes(256, 8 if width <= 128 else 32 if width <= 1024 else 64 if width <= 2048 else 256)


@dataclass(frozen=True)
class ProductTile:
    """Threads, and the quads that each one holds (wgsl/product/register_tile.wgsl)."""

    threads_x: int
    threads_y: int
    column_quads: int
    row_quads: int
    # Of the slices staged in workgroup memory; 0 selects the kernel that stages nothing.
    depth_quads: int = 0

    @property
    def rows(self) -> int:
        return 4 * self.row_quads * self.threads_y

    @property
    def columns(self) -> int:
        return 4 * self.column_quads * self.threads_x

    def count(self, rows: int, columns: int) -> int:
        """The tiles that cover a result of this size."""
        return ceil_div(rows, self.rows) * ceil_div(columns, self.columns)


_LARGE_TILE = ProductTile(8, 16, 2, 2, 4)
_MEDIUM_TILE = ProductTile(8, 16, 2, 1, 8)
# The tiles that a vendor's bigger GPUs work on at once. The vendors not listed make integrated and
# mobile GPUs, which are soon full, and whose threads have too few registers for the large tile.
_TILES_AT_ONCE = {"nvidia": 390, "amd": 160, "apple": 60}
# Below this, writing and adding a part's result costs about as much as computing it.
_LEAST_PART_DEPTH = 128


def product_tile(rows: int, depth: int, columns: int) -> tuple[ProductTile, int]:
    """The tile, and into how many parts the depth is cut, for tiles too few to fill the GPU."""
    if not uses_barriers():
        # A large tile runs twice as fast there, but takes seconds to compile.
        quads = 4 if depth * columns > 1 << 16 else 1
        return ProductTile(8, 1, quads, quads), 1
    at_once = _TILES_AT_ONCE.get(current_adapter().vendor)
    if at_once is None:
        return _MEDIUM_TILE, 1

    def parts(tile: ProductTile) -> int:
        return max(1, min(at_once // tile.count(rows, columns), depth // _LEAST_PART_DEPTH))

    large_fills_a_quarter = 4 * _LARGE_TILE.count(rows, columns) * parts(_LARGE_TILE) >= at_once
    tile = _LARGE_TILE if large_fills_a_quarter else _MEDIUM_TILE
    return tile, parts(tile)


def works_out_inputs(rows: int) -> bool:
    """Whether a narrow product should repeat the norm or activation before it in every workgroup.

    That saves a dispatch for more arithmetic, which the smaller GPUs cannot spare.
    """
    return rows == 1 and uses_barriers() and current_adapter().vendor in _TILES_AT_ONCE


def expert_tile() -> ProductTile:
    """The lowest that the kernels take: a canvas of 256 gives each of 128 experts about 16 rows."""
    return ProductTile(8, 8, 1, 1, 8) if uses_barriers() else ProductTile(8, 1, 1, 1)


@dataclass(frozen=True)
class MatrixTile:
    """Subgroups, and the fragments that each one holds (wgsl/product/matrix.wgsl)."""

    subgroups_x: int
    subgroups_y: int
    fragments_x: int
    fragments_y: int
    # Of the slices staged in workgroup memory.
    depth_octets: int

    @property
    def rows(self) -> int:
        return 16 * self.fragments_y * self.subgroups_y

    @property
    def columns(self) -> int:
        return 16 * self.fragments_x * self.subgroups_x


def matrix_tile() -> MatrixTile:
    return MatrixTile(2, 4, 2, 4, 8)


@dataclass(frozen=True)
class NarrowTile:
    """The block of y that a group of lanes computes (wgsl/product/narrow.wgsl)."""

    lanes: Lanes
    rows: int
    column_quads: int
    depth_run: int = 1


def narrow_tile(rows: int, depth: int, columns: int, *, packed: bool) -> NarrowTile:
    if not uses_barriers():
        return NarrowTile(ALONE, 1, 1) if rows == 1 else NarrowTile(Lanes(4, 1), 4, 1)
    if rows > FEW_ROWS:
        few_results = rows * columns <= 16384
        return NarrowTile(Lanes(128, 128), 2, 1) if few_results else NarrowTile(Lanes(64, 64), 4, 1)
    run = 4 if packed else 2 if depth % 8 == 0 else 1
    # 32 lanes need no barrier to add up, and are enough where the columns are many.
    return NarrowTile(Lanes(128, 32 if columns >= depth else 128), min(rows, 4), 1, run)


@dataclass(frozen=True)
class GradientTile:
    """Of wgsl/product/low_rank_gradient.wgsl."""

    threads: int
    lanes: int
    rank_quads: int
    batch: int


def low_rank_gradient_tile(rows: int, rank: int, columns: int) -> GradientTile:
    if not uses_barriers():
        return GradientTile(16, 1, 4, 1)
    if rows <= 512:
        return GradientTile(128, 16, 1, 8)
    return GradientTile(256, 32, 2, 8) if rank * columns > 32768 else GradientTile(256, 32, 1, 4)


def scan_tile(width: int) -> tuple[Lanes, int]:
    """The lanes that split the width, and the tokens in a block (wgsl/delta/scan.wgsl)."""
    lanes = _power_of_two(ceil_div(width, 16))
    if not uses_barriers():
        return Lanes(32, lanes), min(2, lanes)
    threads = min(128, 16 * lanes)
    # A token takes three vectors and two quads an owner; unshuffled lanes take four quads each.
    spare = current_adapter().limits.max_compute_workgroup_storage_size
    spare -= 0 if can_shuffle(lanes) else 64 * threads
    fitting = spare // (16 * (3 * round_up(width // 4, lanes) + 2 * threads // lanes + 2))
    return Lanes(threads, lanes), min(8, lanes, fitting)
