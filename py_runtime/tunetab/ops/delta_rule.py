"""Gated DeltaNet's recurrence. wgsl/delta/heads.wgsl gives its equations."""

from dataclasses import dataclass

from tunetab.gpu.shaders import Kernel, load_kernel
from tunetab.graph.autograd import Gradients, record
from tunetab.graph.tensor import (
    Count,
    Tensor,
    ceil_div,
    new_like,
    new_tensor,
    require_shape,
    round_up,
)
from tunetab.graph.trace import launch
from tunetab.ops import tuning
from tunetab.ops.quads import quad_grid

# The values in a Gates and in a Terms of heads.wgsl.
_GATES, _TERMS = 8, 5


@dataclass(frozen=True, kw_only=True)
class DeltaHeads:
    key_heads: int
    value_heads: int
    key_size: int
    value_size: int

    @property
    def channels(self) -> int:
        """Queries, keys and values side by side."""
        return 2 * self.key_heads * self.key_size + self.value_heads * self.value_size


def _kernel(name: str, heads: DeltaHeads, constants: tuning.Constants | None = None) -> Kernel:
    return load_kernel(
        f"delta/{name}",
        KEY_HEADS=heads.key_heads,
        VALUE_HEADS=heads.value_heads,
        KEY=heads.key_size // 4,
        VALUE=heads.value_size // 4,
        **constants or {},
    )


def _for_each_head(name: str, heads: DeltaHeads, qkv: Tensor, **tensors: Tensor) -> None:
    lanes = tuning.row_lanes(heads.key_size)
    count = qkv.rows.scaled(heads.value_heads)
    kernel = _kernel(name, heads, lanes.constants)
    launch(kernel, lanes.grid(count), work=0, count=count, qkv=qkv, **tensors)


@dataclass(frozen=True)
class _Scans:
    heads: DeltaHeads
    qkv: Tensor
    gates: Tensor
    segments: Tensor

    def run(self, scan: str, *, owning_keys: bool, **tensors: Tensor | None) -> None:
        heads = self.heads
        own, width = heads.value_size, heads.key_size
        if owning_keys:
            own, width = width, own
        lanes, block = tuning.scan_tile(width)
        cached = tensors.get("states") is not None
        constants = dict(lanes.constants, SCAN=scan, BLOCK=block, CACHED=cached)
        launch(
            _kernel("scan", heads, constants),
            (ceil_div(own, 4 * lanes.rows), heads.value_heads, self.segments.rows),
            work=8 * self.qkv.rows.capacity * heads.value_heads * own * width,
            qkv=self.qkv,
            gates=self.gates,
            segments=self.segments,
            **tensors,
        )


def delta_rule(
    qkv: Tensor,
    a: Tensor,
    b: Tensor,
    *,
    a_log: Tensor,
    dt_bias: Tensor,
    segments: Tensor,
    heads: DeltaHeads,
    states: Tensor | None = None,
) -> Tensor:
    """[rows, value_heads * value_size]. Segments run in parallel, each from a state of zero.

    a and b have a column for each value head, padded to a multiple of 4. `segments` is u32
    [segments, 4]: first row, end of rows, slot, first position. With `states`, a segment whose
    first position is not 0 goes on from its slot's state, and each leaves its last state there.
    """
    if heads.key_size % 4 or heads.value_size % 4 or heads.value_heads % heads.key_heads:
        raise ValueError(f"unsupported heads: {heads}")
    rows = qkv.rows
    require_shape("qkv", qkv, rows, heads.channels)
    for gate in (a, b):
        require_shape("a gate", gate, rows, round_up(heads.value_heads, 4))
    gates = new_tensor(rows, heads.value_heads * _GATES)
    _for_each_head("gates", heads, qkv, a=a, b=b, a_log=a_log, dt_bias=dt_bias, gates=gates)
    y, residuals = (new_tensor(rows, heads.value_heads * heads.value_size) for _ in range(2))
    _Scans(heads, qkv, gates, segments).run(
        "outputs", owning_keys=False, y=y, residuals=residuals, states=states
    )

    def rule(dy: Tensor, gradients: Gradients) -> None:
        scans = _Scans(heads, gradients.saved(qkv), gates, segments)
        for x, gradient in zip((qkv, a, b), _backward(scans, residuals, dy), strict=True):
            gradients.add(x, gradient)

    record(y, [qkv, a, b], rule)
    return y


def delta_step(
    qkv: Tensor,
    a: Tensor,
    b: Tensor,
    *,
    a_log: Tensor,
    dt_bias: Tensor,
    places: Tensor,
    heads: DeltaHeads,
    states: Tensor,
) -> Tensor:
    """`delta_rule` for one row of each sequence, in one dispatch. `places` is a Layout's."""
    y = new_tensor(qkv.rows, heads.value_heads * heads.value_size)
    lanes = tuning.row_lanes(heads.key_size, Count(1))
    launch(
        _kernel("step", heads, lanes.constants),
        (ceil_div(heads.value_size, 4 * lanes.rows), heads.value_heads, qkv.rows),
        qkv=qkv,
        a=a,
        b=b,
        a_log=a_log,
        dt_bias=dt_bias,
        places=places,
        states=states,
        y=y,
    )
    return y


def _backward(scans: _Scans, residuals: Tensor, dy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    heads, qkv, gates = scans.heads, scans.qkv, scans.gates
    rows = qkv.rows
    du = new_like(dy)
    scans.run("value_gradients", owning_keys=False, dy=dy, du=du)
    of_values = {"dy": dy, "du": du, "residuals": residuals}
    past, future = (
        {name: new_tensor(rows, heads.value_heads * heads.key_size) for name in names}
        for names in (("past_dq", "past_dk"), ("future_dk",))
    )
    scans.run("past_gradients", owning_keys=True, **of_values, **past)
    scans.run("future_gradients", owning_keys=True, **of_values, **future)
    terms = new_tensor(rows, heads.value_heads * _TERMS)
    _for_each_head("head_terms", heads, qkv, terms=terms, **of_values, **past, **future)

    d_qkv = new_like(qkv)
    shared = {"gates": gates, "terms": terms}
    launch(
        _kernel("input_gradients", heads),
        quad_grid(qkv),
        work=0,
        rows=rows,
        **{"qkv": qkv, "du": du, "d_qkv": d_qkv, **shared, **past, **future},
    )
    da, db = (new_tensor(rows, round_up(heads.value_heads, 4)) for _ in range(2))
    launch(
        _kernel("gate_gradients", heads),
        (da.width, scans.segments.rows),
        work=0,
        **{"segments": scans.segments, "da": da, "db": db, **shared},
    )
    return d_qkv, da, db
