"""Op cases for what objectives are made of."""

import numpy as np

from portable.case_parts import (
    Case,
    Operand,
    differentiated,
    index_operand,
    log_softmax,
    sigmoid,
    weight_operand,
)
from tunetab.ops.divergence import divergence
from tunetab.ops.reduce import span_sums
from tunetab.ops.rows import Table
from tunetab.training.objectives import Values


def _expression(traced, reference, **operands):
    def op(**tensors):
        return traced(**{key: Values(x, "token", None) for key, x in tensors.items()}).tensor

    return Case(op, reference, operands)


def _arithmetic():
    """Every operator and function, with numbers on either side."""

    def shared(x, z):
        return (
            (2 - x) * z / (1 + z * z) + 3 / (2 + x**2) - x**3 / 9 + 1.5**z + (1 + x * x) ** (z / 4)
        )

    def traced(x, z):
        functions = x.sigmoid() * z.exp() / 4 + (abs(x) + 0.5).log() + z.log_sigmoid()
        choices = x.clamp(min=-0.5, max=z) + (x > z) * x - (x <= 0.3) + (z >= x) + (z < 1)
        return shared(x, z) + functions + choices + (-abs(z) - 0.1).log1m_exp() - x**0

    def reference(x, z):
        size_x, size_z = x * np.sign(x.real), z * np.sign(z.real)
        functions = sigmoid(x) * np.exp(z) / 4 + np.log(size_x + 0.5) + np.log(sigmoid(z))
        floored = np.where(x.real > -0.5, x, -0.5)
        a, b = x.real, z.real
        choices = np.where(floored.real < b, floored, z) + (a > b) * x - (a <= 0.3) + (b >= a)
        return shared(x, z) + functions + choices + (b < 1) + np.log(1 - np.exp(-size_z - 0.1)) - 1

    return _expression(traced, reference, x=differentiated(131, 1), z=differentiated(131, 1))


def _tails():
    """Logarithms of probabilities near 0 and 1, each divided by its size."""
    x = np.linspace(-40, 40, 161, dtype=np.float32)[:, None]
    z = -np.geomspace(1e-7, 40, 161, dtype=np.float32)[:, None]

    def log1p(u):
        """numpy's loses the real part of a complex argument."""
        return np.log1p(u.real) + 1j * u.imag / (1 + u.real) if np.iscomplexobj(u) else np.log1p(u)

    def functions(x, z):
        return -log1p(np.exp(-x)), log1p(-np.exp(z))

    sizes = [Operand(np.float32(y)) for y in functions(np.float64(x), np.float64(z))]
    return _expression(
        lambda x, z, a, b: x.log_sigmoid() / a + z.log1m_exp() / b,
        lambda x, z, a, b: functions(x, z)[0] / a + functions(x, z)[1] / b,
        x=Operand(x, role="input"),
        z=Operand(z, role="input"),
        a=sizes[0],
        b=sizes[1],
    )


def _span_sums():
    counts = np.array([3, 0, 1, 70, 0, *[2] * 65])
    ends, owners = np.cumsum(counts), np.repeat(np.arange(len(counts)), counts)
    return Case(
        span_sums,
        lambda x, spans, readers: np.array([x[start:end].sum(0) for start, end in spans]),
        {
            "x": differentiated(ends[-1], 1),
            "spans": index_operand(np.stack([ends - counts, ends], 1)),
            "readers": index_operand(np.stack([owners, owners + 1], 1)),
        },
    )


def _divergence(scale, temperature):
    """The teacher is wider, has more padding, and its table is parted elsewhere."""

    def op(x, w0, w1, t, v0, v1):
        tables = Table([w0, w1], 769), Table([v0, v1], 800)
        return divergence(x, tables[0], t, tables[1], temperature=temperature, chunk=512)

    def reference(x, w0, w1, t, v0, v1):
        log_q = log_softmax(x @ np.concatenate([w0, w1])[:769].T / temperature)
        log_p = log_softmax(t @ np.concatenate([v0, v1])[:769].T / temperature)
        return (np.exp(log_p) * (log_p - log_q)).sum(1, keepdims=True)

    operands = {
        "x": differentiated(37, 44, scale),
        "w0": weight_operand(512, 44, "bf16"),
        "w1": weight_operand(260, 44, "bf16"),
        "t": Operand(differentiated(37, 52, scale).values),
        "v0": weight_operand(256, 52, "bf16"),
        "v1": weight_operand(544, 52, "bf16"),
    }
    return Case(op, reference, operands)


LOSS_CASES = {
    "loss-arithmetic": _arithmetic,
    "loss-tails": _tails,
    "span-sums": _span_sums,
    "divergence": lambda: _divergence(2, 1.5),
    "divergence-large-logits": lambda: _divergence(30, 1),
}
