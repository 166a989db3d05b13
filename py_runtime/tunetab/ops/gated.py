"""An activation of one tensor gating another, as in SwiGLU."""

from typing import Literal

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.autograd import Gradients, record
from tunetab.graph.tensor import Formula, Tensor, new_like, require_shape
from tunetab.graph.trace import launch
from tunetab.ops.quads import quad_count, quad_grid

Activation = Literal["silu", "gelu", "sigmoid"]


def gated(gate: Tensor, up: Tensor, activation: Activation) -> Tensor:
    """activation(gate) * up."""
    require_shape("the gated tensor", up, *gate.shape)

    def run(**tensors: Tensor) -> None:
        kernel = load_kernel("gated", ACTIVATION=activation, BACKWARD="dy" in tensors)
        launch(kernel, quad_grid(gate), work=0, quads=quad_count(gate), gate=gate, **tensors)

    def forward(up: Tensor) -> Tensor:
        y = new_like(gate)
        run(up=up, y=y)
        return y

    def rule(dy: Tensor, gradients: Gradients) -> None:
        d_gate, d_up = new_like(gate), new_like(up)
        run(up=gradients.saved(up), dy=dy, d_gate=d_gate, d_up=d_up)
        gradients.add(gate, d_gate)
        gradients.add(up, d_up)

    y = forward(up)
    y.storage.remake = lambda saved: forward(saved(up))
    y.storage.formula = Formula(
        {"INPUT": "gated", "ACTIVATION": activation}, {"gate": gate, "up": up}
    )
    record(y, [gate, up], rule)
    return y
