"""The table of op cases: how to trace each, and its float64 numpy reference."""

import numpy as np

from portable.case_parts import (
    RANDOM,
    Case,
    Operand,
    differentiated,
    gelu,
    index_operand,
    log_softmax,
    normal,
    scramble,
    sigmoid,
    weight_operand,
    whole,
)
from portable.diffusion_cases import DIFFUSION_CASES
from portable.loss_cases import LOSS_CASES
from portable.sequence_cases import SEQUENCE_CASES
from tunetab.graph.autograd import recomputed
from tunetab.ops.blocks import pick_blocks
from tunetab.ops.dropout import Dropout
from tunetab.ops.gated import gated
from tunetab.ops.linear import Layer, Lora, linear
from tunetab.ops.norm import rms_norm
from tunetab.ops.reduce import weighted_sum
from tunetab.ops.rope import rope, rope_angles
from tunetab.ops.rows import NO_ROW, Table, look_up, select_rows, store_rows
from tunetab.ops.vocabulary import logits_of, target_log_probs


def _few_rows(case):
    """The case as decoding meets it: no spare rows, and no backward pass."""
    for operand in case.operands.values():
        operand.extent, operand.role = "whole", "constant"
    return case


def _linear(rows, inputs, outputs, dtype, *, rank=0, residual=False):
    operands = {"x": differentiated(rows, inputs), "w": weight_operand(outputs, inputs, dtype)}
    if rank:
        operands["a"] = whole(normal(rank, inputs, scale=inputs**-0.5), "parameter")
        operands["bt"] = whole(normal(rank, outputs, scale=0.3), "parameter")
    if residual:
        operands["r"] = differentiated(rows, outputs)
    return Case(
        lambda x, w, a=None, bt=None, r=None: linear(
            x, [Layer(w, bt, r)], Lora(a, 1.5) if rank else None
        )[0],
        lambda x, w, a=None, bt=None, r=0: x @ w.T + r + (1.5 * x @ a.T @ bt if rank else 0),
        operands,
    )


def _stacked(rows, *, x_of=None):
    """Three layers on one input, the middle one not adapted, and that input perhaps an op's."""
    operands = {"x": differentiated(rows, 40), "gain": whole(1 + normal(1, 40, scale=0.3))}
    operands["w"] = weight_operand(240, 40, "bf16")
    operands["bt"] = whole(normal(8, 80, scale=0.3), "parameter")
    operands["a"] = whole(normal(8, 40, scale=0.2), "parameter")

    def op(x, gain, w, bt, a):
        w0, w1, w2 = (w.view(i * 80 * 40, 80) for i in range(3))
        bt0, bt2 = bt.view(0, 4), bt.view(4 * 80, 4)
        if x_of:
            x = rms_norm(x, gain, eps=1e-5) if x_of == "norm" else gated(x, x, "silu")
        y0, y1, y2 = linear(x, [Layer(w0, bt0), Layer(w1), Layer(w2, bt2)], Lora(a, 1.5))
        return gated(y0, gated(y1, y2, "silu"), "silu")

    def reference(x, gain, w, bt, a):
        (w0, w1, w2), (bt0, bt2) = np.split(w, 3), np.split(bt, 2)
        if x_of:
            x = _normed(x, gain) if x_of == "norm" else x * sigmoid(x) * x
        y0, y1, y2 = x @ (w0.T + 1.5 * a[:4].T @ bt0), x @ w1.T, x @ (w2.T + 1.5 * a[4:].T @ bt2)
        return y0 * sigmoid(y0) * y1 * sigmoid(y1) * y2

    return Case(op, reference, operands)


def _plain_after(op_name):
    """With no adapter, the products work out their input: two side by side, and one alone."""
    operands = {"x": differentiated(1, 296, 30), "gain": whole(normal(1, 296, scale=0.3))}
    operands |= {"w": weight_operand(128, 296, "bf16"), "v": weight_operand(64, 296, "f16")}

    def op(x, gain, w, v):
        x = rms_norm(x, gain, eps=9, offset=1) if op_name == "norm" else gated(gain, x, "silu")
        first, second = linear(x, [Layer(w.view(0, 64)), Layer(w.view(64 * 296, 64))])
        return linear(x, [Layer(v, addend=gated(first, second, "sigmoid"))])[0]

    def reference(x, gain, w, v):
        x = _normed(x, 1 + gain, 9) if op_name == "norm" else gain * sigmoid(gain) * x
        return x @ v.T + sigmoid(x @ w[:64].T) * (x @ w[64:].T)

    return _few_rows(Case(op, reference, operands))


def dropout_mask(keys, width, rate, salt):
    columns = np.arange(width, dtype=np.uint32) + np.uint32(salt)
    bits = scramble(scramble(np.uint32(keys).reshape(-1, 1)) ^ scramble(columns))
    return (bits >= rate * 2**32) / (1 - rate)


def _lora_with_dropout():
    case = _linear(37, 44, 52, "bf16", rank=12)
    return Case(
        lambda x, w, a, bt, keys: linear(x, [Layer(w, bt)], Lora(a, 1.5, Dropout(0.3, keys, 9)))[0],
        lambda x, w, a, bt, keys: x @ w.T + 1.5 * (x * dropout_mask(keys, 44, 0.3, 9)) @ a.T @ bt,
        case.operands | {"keys": index_operand(RANDOM.integers(0, 2**32, 37))},
    )


def _normed(x, gain, eps=1e-5):
    runs = x.reshape(len(x), -1, gain.size)
    return (runs / np.sqrt((runs * runs).mean(-1, keepdims=True) + eps) * gain).reshape(x.shape)


def _norm(x, run):
    return Case(
        lambda x, gain: rms_norm(x, gain, eps=1e-5),
        _normed,
        {"x": x, "gain": whole(1 + normal(1, run, scale=0.3))},
    )


def _gated(name, activation):
    return Case(
        lambda gate, up: gated(gate, up, name),
        lambda gate, up: activation(gate) * up,
        {
            "gate": differentiated(19, 100, scale=np.geomspace(0.1, 100, 100)),
            "up": differentiated(19, 100),
        },
    )


def _rope(heads, head_size, turned):
    frequencies = (1e4 ** -np.linspace(0, 1, turned // 2)).astype(np.float32)

    def reference(x, positions, angles):
        angle = (positions[:, 3:].astype(np.float32) * frequencies).astype(np.float64)[:, None]
        first, second, rest = np.split(x.reshape(len(x), heads, -1), [turned // 2, turned], -1)
        cos, sin = np.cos(angle), np.sin(angle)
        parts = [first * cos - second * sin, second * cos + first * sin, rest]
        return np.concatenate(parts, -1).reshape(x.shape)

    return Case(
        lambda x, positions, angles: rope(x, positions, angles, head_size=head_size),
        reference,
        {
            "x": differentiated(23, heads * head_size),
            "positions": index_operand(RANDOM.integers(0, 3000, (23, 4))),
            "angles": whole(rope_angles(frequencies, 3000)),
        },
    )


def _split_table(dtype):
    """A table of 769 rows in two parts, with three rows of padding."""
    return {"w0": weight_operand(512, 44, dtype), "w1": weight_operand(260, 44, dtype)}


def _joined(w0, w1):
    return np.concatenate([w0, w1])[:769]


def _log_probs(dtype, scale):
    targets = [0, 255, 256, 511, 512, 767, 768, *RANDOM.integers(0, 769, 30)]
    return Case(
        lambda x, w0, w1, ids: target_log_probs(x, Table([w0, w1], 769), ids, chunk=256),
        lambda x, w0, w1, ids: np.take_along_axis(log_softmax(x @ _joined(w0, w1).T), ids, 1),
        {"x": differentiated(37, 44, scale), **_split_table(dtype), "ids": index_operand(targets)},
    )


def _selection():
    chosen = np.sort(RANDOM.choice(41, 17, replace=False))
    inverse = np.full(41, NO_ROW)
    inverse[chosen] = np.arange(17)
    return Case(
        select_rows,
        lambda x, indices, inverse: x[indices[:, 0]],
        {
            "x": differentiated(41, 36),
            "indices": index_operand(chosen),
            "inverse": index_operand(inverse),
        },
    )


def _storing():
    def op(table, indices, x):
        store_rows(table, indices, x)
        return table

    def reference(table, indices, x):
        table = table.copy()
        table[indices[:, 0]] = x
        return table

    operands = {"table": whole(normal(30, 36)), "indices": index_operand([29, 0, 7])}
    return Case(op, reference, operands | {"x": Operand(normal(3, 36))})


def _block(*, recompute, residual_scale=1.0):
    """Shares x among three ops, so gradients add up, and remakes the norm in the backward pass."""
    operands = _linear(21, 36, 36, "bf16", rank=4).operands
    operands |= {
        "x": differentiated(21, 36, residual_scale),
        "gain": whole(1 + normal(1, 36, scale=0.3)),
    }

    def op(x, w, a, bt, gain):
        def block(x):
            (inner,) = linear(rms_norm(x, gain, eps=1e-5), [Layer(w, bt)], Lora(a, 1.5))
            return linear(gated(inner, x, "silu"), [Layer(w, addend=x)])[0]

        return recomputed(block, x) if recompute else block(x)

    def reference(x, w, a, bt, gain):
        inner = _normed(x, gain) @ (w.T + 1.5 * a.T @ bt)
        return (inner * sigmoid(inner) * x) @ w.T + x

    return Case(op, reference, operands)


CASES = (
    SEQUENCE_CASES
    | LOSS_CASES
    | DIFFUSION_CASES
    | {
        "linear-f32": lambda: _linear(37, 44, 52, "f32"),
        "linear-f16-residual": lambda: _linear(5, 36, 140, "f16", residual=True),
        "linear-bf16-lora": lambda: _linear(139, 276, 244, "bf16", rank=12, residual=True),
        "linear-large-tiles": lambda: _linear(1250, 200, 212, "bf16"),
        "linear-deep": lambda: _linear(21, 520, 404, "bf16", rank=12, residual=True),
        "linear-bf16-whole-steps": lambda: _linear(70, 64, 32, "bf16", rank=20, residual=True),
        "linear-one-row": lambda: _few_rows(_linear(1, 276, 148, "bf16", rank=12, residual=True)),
        "linear-one-row-f16": lambda: _few_rows(_linear(1, 36, 12, "f16")),
        "linear-lora-dropout": _lora_with_dropout,
        "linear-stacked": lambda: _stacked(19),
        "linear-few-rows-after-norm": lambda: _few_rows(_stacked(5, x_of="norm")),
        "linear-one-row-after-gate": lambda: _few_rows(_stacked(1, x_of="gate")),
        "linear-plain-one-row-after-norm": lambda: _plain_after("norm"),
        "linear-plain-one-row-after-gate": lambda: _plain_after("gate"),
        "norm-rows": lambda: _norm(differentiated(37, 300), 300),
        "norm-heads": lambda: _norm(differentiated(37, 72), 24),
        "norm-wide": lambda: _norm(differentiated(3, 2060), 2060),
        "norm-beyond-half-precision": lambda: _norm(Operand(np.float32([[300, 0, 0, 0]])), 4),
        "silu": lambda: _gated("silu", lambda x: x * sigmoid(x)),
        "gelu": lambda: _gated("gelu", gelu),
        "sigmoid": lambda: _gated("sigmoid", sigmoid),
        "norm-offset-residual": lambda: Case(
            lambda x, gain, r: rms_norm(x, gain, eps=1e-5, offset=1, residual=r),
            lambda x, gain, r: _normed(x, 1 + gain) + r,
            {
                "x": differentiated(37, 44),
                "gain": whole(normal(1, 44)),
                "r": differentiated(37, 44),
            },
        ),
        "linear-bias": lambda: Case(
            lambda x, w, bias: linear(x, [Layer(w, addend=bias)])[0],
            lambda x, w, bias: x @ w.T + bias,
            {
                "x": differentiated(9, 36),
                "w": weight_operand(140, 36, "f16"),
                "bias": whole(normal(1, 140)),
            },
        ),
        "pick-blocks": lambda: Case(
            lambda x: gated(
                pick_blocks(x, [4, 0], size=12), pick_blocks(x, [1, 4], size=12), "sigmoid"
            ),
            lambda x: sigmoid(x[:, np.r_[48:60, 0:12]]) * x[:, np.r_[12:24, 48:60]],
            {"x": differentiated(7, 60)},
        ),
        "rope-odd-pairs": lambda: _rope(2, 24, 6),
        "rope": lambda: _rope(3, 24, 24),
        "rope-partial": lambda: _rope(2, 40, 16),
        "log-probs": lambda: _log_probs("bf16", 2),
        "log-probs-large-logits": lambda: _log_probs("bf16", 40),
        "logits": lambda: Case(
            lambda x, w0, w1: logits_of(x, Table([w0, w1], 769)),
            lambda x, w0, w1: x @ np.concatenate([w0, w1]).T,
            {"x": whole(normal(3, 44)), **_split_table("f16")},
        ),
        "embedding": lambda: Case(
            lambda w0, w1, ids: look_up(Table([w0, w1], 769), ids),
            lambda w0, w1, ids: _joined(w0, w1)[ids[:, 0]],
            {**_split_table("bf16"), "ids": index_operand([768, 0, 511, 512, 3, 3])},
        ),
        "select-rows": _selection,
        "store-rows": _storing,
        "weighted-sum": lambda: Case(
            lambda x, factors: weighted_sum(x, factors, scale=-0.7),
            lambda x, factors: -0.7 * (x * factors).sum(keepdims=True),
            {"x": differentiated(131, 1), "factors": Operand(normal(131, 1))},
        ),
        "block": lambda: _block(recompute=False),
        "block-recomputed": lambda: _block(recompute=True),
        "block-large-residual": lambda: _block(recompute=False, residual_scale=1e5),
    }
)


def _scaled_rows(case):
    """Rows far above and far below the range of f16, whose results are brought level again."""
    x = case.operands["x"].values
    factors = np.geomspace(1e-9, 1e6, len(x), dtype=np.float32)[:, None]
    x *= factors
    gain = whole(np.ones((1, len(case.operands["w"].values))))
    return Case(
        lambda gain, **tensors: rms_norm(case.op(**tensors), gain, eps=0),
        lambda gain, **arrays: _normed(case.reference(**arrays), gain, 0),
        case.operands | {"gain": gain},
    )


# For the adapters that have f16 products, which take sizes that are multiples of 8.
HALF_CASES = {
    "half-lora": lambda: _linear(139, 280, 200, "bf16", rank=44, residual=True),
    "half-plain": lambda: _linear(300, 72, 136, "f16"),
    "half-any-magnitude": lambda: _scaled_rows(_linear(37, 280, 200, "bf16", rank=4)),
}


def make_case(name):
    RANDOM.bit_generator.state = np.random.default_rng(list(name.encode())).bit_generator.state
    return (CASES | HALF_CASES)[name]()
