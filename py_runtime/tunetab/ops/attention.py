"""Grouped-query attention over spans of keys, in memory linear in the rows."""

from dataclasses import dataclass

from tunetab.gpu.shaders import Kernel, load_kernel
from tunetab.graph.autograd import Gradients, record
from tunetab.graph.tensor import Count, Tensor, ceil_div, new_like, new_tensor, require_shape
from tunetab.graph.trace import launch
from tunetab.ops import tuning
from tunetab.ops.kv_cache import CachedHeads, KeyValues
from tunetab.ops.reduce import sum_groups

MAX_HEAD_SIZE = 256
# With no backward pass, a thread has the registers for more.
MAX_CACHED_HEAD_SIZE = 512
_TILE = 64
_NO_WINDOW = 1 << 31
# Only for sizing submissions: the fewest keys that we expect a query to meet.
_TYPICAL_KEYS = 256


@dataclass(frozen=True, kw_only=True)
class AttentionHeads:
    heads: int
    kv_heads: int
    head_size: int
    scale: float
    window: int | None = None  # a query sees this many keys, its own included


@dataclass(frozen=True)
class _Operands:
    """What wgsl/attention/operands.wgsl binds."""

    heads: AttentionHeads
    q: Tensor
    k: CachedHeads
    v: CachedHeads
    spans: Tensor

    def __post_init__(self) -> None:
        heads = self.heads
        too_wide = heads.head_size > MAX_CACHED_HEAD_SIZE
        if heads.head_size % 4 or too_wide or heads.heads % heads.kv_heads:
            raise ValueError(f"unsupported heads: {heads}")
        require_shape("the queries", self.q, self.spans.rows, heads.heads * heads.head_size)

    def kernel(self, name: str, constants: tuning.Constants) -> Kernel:
        return load_kernel(
            f"attention/{name}",
            HEAD=self.heads.head_size // 4,
            KEY_TYPE=self.k.type,
            VALUE_TYPE=self.v.type,
            WRITE_CACHE=False,
            **constants,
        )

    def launch(
        self,
        kernel: Kernel,
        grid: tuple[Count | int, ...],
        products: int,
        tensors: dict[str, Tensor],
    ) -> None:
        rows = self.q.rows
        launch(
            kernel,
            grid,
            work=2 * products * rows.capacity * self.q.width * _TYPICAL_KEYS,
            rows=rows,
            heads=self.heads.heads,
            kv_heads=self.heads.kv_heads,
            window=self.heads.window or _NO_WINDOW,
            scale=self.heads.scale,
            **{"q": self.q, "k": self.k.tensor, "v": self.v.tensor, "spans": self.spans, **tensors},
        )

    def over_rows(self, name: str, products: int, **tensors: Tensor) -> None:
        rows, keys = self.q.rows, "dv" in tensors
        if tuning.uses_barriers():
            kernel = self.kernel(name, {"KEYS": keys, "SHUFFLED": tuning.can_shuffle(16)})
            self.launch(kernel, (self.heads.heads, rows.scaled(per=_TILE)), products, tensors)
        else:
            kernel = self.kernel(f"direct_{name}", {"KEYS": keys, "THREADS": tuning.ALONE.threads})
            self.launch(kernel, tuning.ALONE.grid(rows.scaled(self.heads.heads)), products, tensors)

    def forward(self) -> tuple[Tensor, Tensor]:
        y, log_sums = new_like(self.q), new_tensor(self.q.rows, self.heads.heads)
        self.over_rows("forward", 2, y=y, log_sums=log_sums)
        return y, log_sums


def attention(q: Tensor, k: Tensor, v: Tensor, spans: Tensor, heads: AttentionHeads) -> Tensor:
    """softmax(scale * q k^T) v for each head, where q is [rows, heads * head_size].

    `spans` is u32 [rows, 4]: the first key of each query and the end of its keys, then the first
    query of each key and the end of its queries. None of them may decrease with the row.
    """
    for x in (k, v):
        require_shape("keys or values", x, q.rows, heads.kv_heads * heads.head_size)

    def operands(q: Tensor, k: Tensor) -> _Operands:
        return _Operands(heads, q, CachedHeads(k, "f32"), CachedHeads(v, "f32"), spans)

    y, log_sums = operands(q, k).forward()

    def rule(dy: Tensor, gradients: Gradients) -> None:
        saved = operands(gradients.saved(q), gradients.saved(k))
        terms = _row_terms(y, dy, log_sums, heads.head_size)
        dq, dk, dv = new_like(q), new_like(q), new_like(q)
        saved.over_rows("backward", 3, dy=dy, terms=terms, d_own=dq)
        saved.over_rows("backward", 4, dy=dy, terms=terms, d_own=dk, dv=dv)
        gradients.add(q, dq)
        gradients.add(k, _sum_head_groups(dk, k, heads.head_size))
        gradients.add(v, _sum_head_groups(dv, v, heads.head_size))

    record(y, [q, k, v], rule)
    return y


def cached_attention(
    q: Tensor, cache: KeyValues, spans: Tensor, heads: AttentionHeads, *, decoding: bool
) -> Tensor:
    """As `attention`, with no gradient. `decoding` says that no two queries share their keys."""
    operands = _Operands(heads, q, cache.keys, cache.values, spans)
    if not (decoding and tuning.uses_barriers()):
        return operands.forward()[0]

    scoring, joining = tuning.Lanes(256, 8), tuning.Lanes(128, 16)
    blocks = cache.longest.scaled(per=scoring.rows)
    partial = new_tensor(q.rows, blocks.capacity * heads.heads * (heads.head_size + 4))
    kernel = operands.kernel("single_query", scoring.constants)
    operands.launch(kernel, (heads.heads, blocks, q.rows), 2, {"partial": partial})
    y, quads = new_like(q), heads.head_size // 4
    launch(
        load_kernel("attention/join_blocks", HEAD=quads, BLOCK=scoring.rows, **joining.constants),
        (ceil_div(quads, joining.rows), heads.heads, q.rows),
        partial=partial,
        spans=spans,
        y=y,
        heads=heads.heads,
        blocks=blocks,
        window=heads.window or _NO_WINDOW,
    )
    return y


def _row_terms(y: Tensor, dy: Tensor, log_sums: Tensor, head_size: int) -> Tensor:
    rows = y.with_width(head_size).rows
    terms = new_tensor(rows, 2)
    lanes = tuning.row_lanes(head_size)
    launch(
        load_kernel("attention/row_terms", **lanes.constants),
        lanes.grid(rows),
        y=y,
        dy=dy,
        log_sums=log_sums,
        terms=terms,
        rows=rows,
        width=head_size // 4,
    )
    return terms


def _sum_head_groups(x: Tensor, like: Tensor, head_size: int) -> Tensor:
    """Adds up the neighbouring heads of x that share a head of `like`."""
    if x.width == like.width:
        return x
    return sum_groups(x, new_like(like), head_size, x.width // like.width)
