"""Which kernel variant and tile sizes suit an adapter. No choice here changes what is computed."""

from dataclasses import dataclass

from tunetab.gpu.shaders import Constant
from tunetab.graph.tensor import Count, ceil_div
from tunetab.graph.trace import current_adapter

Constants = dict[str, Constant]


@dataclass(frozen=True)
class Lanes:
    """A workgroup of `threads`, of which `lanes` share each row (wgsl/lib/lanes.wgsl)."""

    threads: int
    lanes: int

    @property
    def constants(self) -> Constants:
        return {"THREADS": self.threads, "LANES": self.lanes, "SHARED_ROWS": self.lanes > 1}

    @property
    def rows(self) -> int:
        return self.threads // self.lanes

    def grid(self, rows: Count) -> tuple[Count]:
        return (rows.scaled(per=self.rows),)


# For sums over a whole tensor, which one workgroup finishes.
WHOLE_WORKGROUP = Lanes(64, 64)
# Barriers are coroutine switches on a software adapter, so there a thread keeps a row to itself.
_ALONE = Lanes(16, 1)


def row_lanes(width: int) -> Lanes:
    if current_adapter().software:
        return _ALONE
    return Lanes(256, 8 if width <= 256 else 64 if width <= 2048 else 256)


@dataclass(frozen=True)
class ProductTile:
    """Threads, and the quads that each one holds (wgsl/product/register_tile.wgsl)."""

    threads_x: int
    threads_y: int
    column_quads: int
    row_quads: int
    # Of the slices staged in workgroup memory; 0 selects the kernel that stages nothing.
    depth_quads: int = 0
    stages: int = 1

    @property
    def rows(self) -> int:
        return 4 * self.row_quads * self.threads_y

    @property
    def columns(self) -> int:
        return 4 * self.column_quads * self.threads_x


def product_tile(rows: int, columns: int) -> ProductTile:
    if current_adapter().software:
        return ProductTile(8, 1, 4, 4)
    for tile in (ProductTile(16, 16, 2, 2, 4), ProductTile(8, 16, 2, 2, 4)):
        if ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns) >= 256:
            return tile
    return ProductTile(8, 8, 2, 2, 4)


@dataclass(frozen=True)
class NarrowTile:
    """The block of y that a group of lanes computes (wgsl/product/narrow.wgsl)."""

    lanes: Lanes
    rows: int
    column_quads: int


def narrow_tile(rows: int) -> NarrowTile:
    if current_adapter().software:
        return NarrowTile(_ALONE, 1, 1) if rows == 1 else NarrowTile(Lanes(4, 1), 4, 1)
    return NarrowTile(Lanes(64, 64), 1, 1) if rows == 1 else NarrowTile(Lanes(64, 64), 4, 2)


def low_rank_gradient_tile() -> tuple[Lanes, int]:
    """The lanes that split the rows, and the rank quads of a thread."""
    return (_ALONE, 4) if current_adapter().software else (Lanes(256, 32), 1)


def scan_tile(width: int) -> tuple[int, int]:
    """The own quads of a workgroup, and the lanes that split the width (wgsl/delta/scan.wgsl)."""
    return 8, min(16, ceil_div(width, 8))
