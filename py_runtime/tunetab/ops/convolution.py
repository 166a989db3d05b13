"""The short causal convolution of each channel, with its SiLU, that precedes the delta rule."""

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.autograd import Gradients, record
from tunetab.graph.tensor import Count, Tensor, ceil_div, new_like, require_shape
from tunetab.graph.trace import launch
from tunetab.ops.quads import quads_in_row

_ROWS_A_THREAD = 8


def causal_convolution(
    x: Tensor,
    kernel: Tensor,
    places: Tensor,
    *,
    history: Tensor | None = None,
    remember: bool = False,
) -> Tensor:
    """`kernel` is one row, holding each channel's taps in turn; the last tap weighs the row itself.

    `places` is a Layout's. `history` [slots * taps, channels] holds each sequence's rows before x,
    that of position p at p % taps. If each has one row in x, `remember` stores that there too.
    """
    taps = kernel.width // x.width
    require_shape("the convolution's kernel", kernel, Count(1), taps * x.width)
    rows = min(_ROWS_A_THREAD, x.rows.capacity)

    def run(dy: Tensor | None = None) -> Tensor:
        y = new_like(x)
        flags = {"HISTORY": history is not None, "REMEMBER": remember, "BACKWARD": dy is not None}
        launch(
            load_kernel("delta/convolution", TAPS=taps, ROWS=rows, **flags),
            (ceil_div(quads_in_row(x), 64), x.rows.scaled(per=rows)),
            x=x,
            kernel=kernel,
            places=places,
            history=history,
            dy=dy,
            y=y,
            rows=x.rows,
            width=quads_in_row(x),
        )
        return y

    def rule(dy: Tensor, gradients: Gradients) -> None:
        gradients.add(x, run(dy))

    y = run()
    y.storage.remake = lambda _: run()
    record(y, [x], rule)
    return y
