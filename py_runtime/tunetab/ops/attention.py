"""Grouped-query attention over spans of keys, in memory linear in the rows."""

from dataclasses import dataclass

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.autograd import Gradients, differentiating, record
from tunetab.graph.tensor import Tensor, new_like, new_tensor, require_shape
from tunetab.graph.trace import launch
from tunetab.ops import tuning
from tunetab.ops.quads import quad_count, quad_grid

MAX_HEAD_SIZE = 256
_TILE = 64
_NO_WINDOW = 1 << 31
# Only for sizing submissions: the keys that a typical query meets.
_TYPICAL_KEYS = 512


@dataclass(frozen=True)
class _Heads:
    size: int
    queries: int
    keys: int
    scale: float
    window: int

    def launch(self, kernel: str, q: Tensor, products: int, **operands: Tensor | None) -> None:
        launch(
            load_kernel(f"attention/{kernel}", HEAD=self.size // 4, KEYS="dv" in operands),
            (self.queries, q.rows.scaled(per=_TILE)),
            work=2
            * products
            * q.rows.capacity
            * q.width
            * max(_TYPICAL_KEYS, q.rows.capacity // 2),
            q=q,
            rows=q.rows,
            heads=self.queries,
            kv_heads=self.keys,
            window=self.window,
            scale=self.scale,
            **operands,
        )


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    spans: Tensor,
    *,
    head_size: int,
    scale: float,
    window: int | None = None,
) -> Tensor:
    """softmax(scale * q k^T) v for each head, where q is [rows, heads * head_size].

    `spans` is u32 [rows, 4]: the first key of each query and the end of its keys, then the first
    query of each key and the end of its queries. None of them may decrease with the row. k and v
    may be a cache with other rows than q; then there is no gradient, and the last two are unused.
    With a `window`, a query sees only that many of its last keys.
    """
    if head_size % 4 or head_size > MAX_HEAD_SIZE or k.width % head_size or q.width % k.width:
        raise ValueError(f"{q.width} queries and {k.width} keys are not heads of {head_size}")
    require_shape("the values", v, *k.shape)
    require_shape("the spans", spans, q.rows, 4)
    heads = _Heads(
        head_size, q.width // head_size, k.width // head_size, scale, window or _NO_WINDOW
    )
    if q.rows.capacity == 1 and not differentiating(q, k, v):
        return _single_query(q, k, v, spans, heads)

    y, log_sums = new_like(q), new_tensor(q.rows, heads.queries)
    heads.launch("forward", q, 2, k=k, v=v, spans=spans, y=y, log_sums=log_sums)

    def rule(dy: Tensor, gradients: Gradients) -> None:
        require_shape("the keys of differentiated attention", k, q.rows, k.width)
        queries = gradients.saved(q)
        shared = {"k": gradients.saved(k), "v": v, "dy": dy, "spans": spans}
        shared["terms"] = _row_terms(y, dy, log_sums, head_size)
        dq, dk, dv = new_like(q), new_like(q), new_like(q)
        heads.launch("backward", queries, 3, d_own=dq, **shared)
        heads.launch("backward", queries, 4, d_own=dk, dv=dv, **shared)
        gradients.add(q, dq)
        gradients.add(k, _sum_head_groups(dk, k, head_size))
        gradients.add(v, _sum_head_groups(dv, v, head_size))

    record(y, [q, k, v], rule)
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
    y = new_like(like)
    launch(
        load_kernel("sum_groups"),
        quad_grid(y),
        x=x,
        y=y,
        quads=quad_count(y),
        width=head_size // 4,
        group=x.width // like.width,
    )
    return y


def _single_query(q: Tensor, k: Tensor, v: Tensor, spans: Tensor, heads: _Heads) -> Tensor:
    blocks = k.rows.scaled(per=_TILE)
    partial = new_tensor(blocks, heads.queries * (heads.size + 4))
    y = new_like(q)
    launch(
        load_kernel("attention/single_query", HEAD=heads.size // 4),
        (heads.queries, blocks),
        q=q,
        k=k,
        v=v,
        spans=spans,
        partial=partial,
        heads=heads.queries,
        kv_heads=heads.keys,
        window=heads.window,
        scale=heads.scale,
    )
    launch(
        load_kernel("attention/join_blocks", HEAD=heads.size // 4),
        (heads.queries,),
        partial=partial,
        spans=spans,
        y=y,
        heads=heads.queries,
        window=heads.window,
    )
    return y
