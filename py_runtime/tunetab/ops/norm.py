"""RMSNorm with a frozen gain."""

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.autograd import Gradients, record
from tunetab.graph.tensor import Formula, Tensor, new_like
from tunetab.graph.trace import launch
from tunetab.ops import tuning
from tunetab.ops.quads import quads_in_row


def rms_norm(
    x: Tensor, gain: Tensor, *, eps: float, offset: float = 0.0, residual: Tensor | None = None
) -> Tensor:
    """Normalises each run of `gain.width` values, a whole row or a head, and scales it.

    The scale is gain + offset, and `residual` is added to the result.
    """

    def run(dy: Tensor | None = None, addend: Tensor | None = None) -> Tensor:
        y = new_like(x)
        runs = x.with_width(gain.width)
        lanes = tuning.row_lanes(gain.width, runs.rows)
        launch(
            load_kernel(
                "rms_norm", BACKWARD=dy is not None, ADDEND=addend is not None, **lanes.constants
            ),
            lanes.grid(runs.rows),
            x=x,
            gain=gain,
            dy=dy,
            addend=addend,
            y=y,
            rows=runs.rows,
            width=quads_in_row(runs),
            eps=eps,
            offset=offset,
        )
        return y

    def rule(dy: Tensor, gradients: Gradients) -> None:
        gradients.add(residual, dy)
        gradients.accumulate(x, lambda earlier: run(dy, earlier))

    y = run(addend=residual)
    if residual is None:
        y.storage.remake = lambda _: run()
        if gain.width == x.width:
            operands: dict[str, Tensor | float] = {
                "x": x,
                "gain": gain,
                "eps": eps,
                "offset": offset,
            }
            y.storage.formula = Formula({"INPUT": "normed"}, operands)
    record(y, [x, residual], rule)
    return y
