"""RMSNorm with a frozen gain."""

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.autograd import Gradients, record
from tunetab.graph.tensor import Tensor, new_like
from tunetab.graph.trace import launch
from tunetab.ops import tuning
from tunetab.ops.quads import quads_in_row


def rms_norm(x: Tensor, gain: Tensor, *, eps: float) -> Tensor:
    """Normalises each run of `gain.width` values: a whole row, or each head in it."""

    def run(x: Tensor, dy: Tensor | None = None, addend: Tensor | None = None) -> Tensor:
        y = new_like(x)
        runs = x.with_width(gain.width)
        lanes = tuning.row_lanes(gain.width)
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
        )
        return y

    def rule(dy: Tensor, gradients: Gradients) -> None:
        gradients.accumulate(x, lambda earlier: run(x, dy, earlier))

    y = run(x)
    y.storage.remake = lambda: run(x)
    record(y, [x], rule)
    return y
