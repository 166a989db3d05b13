"""The table of op cases: how to trace each, and its float64 numpy reference.

References are written to accept complex input too, which gives their exact derivatives.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tunetab.graph.autograd import recomputed
from tunetab.models.layout import continued_rows, packed_rows
from tunetab.ops.attention import attention
from tunetab.ops.blocks import pick_blocks
from tunetab.ops.convolution import causal_convolution
from tunetab.ops.delta_rule import DeltaHeads, delta_rule
from tunetab.ops.gated import gated
from tunetab.ops.linear import Lora, linear
from tunetab.ops.norm import rms_norm
from tunetab.ops.reduce import weighted_sum
from tunetab.ops.rope import rope, rope_angles
from tunetab.ops.rows import NO_ROW, Table, look_up, select_rows, store_rows
from tunetab.ops.vocabulary import row_logits, target_log_probs


@dataclass
class Operand:
    values: np.ndarray
    # "rows": fewer rows than its capacity, the rest NaN. "whole": exactly these rows.
    extent: str = "rows"
    # "input" and "parameter" get a gradient.
    role: str = "constant"
    dtype: str = "f32"
    packed: bytes | None = None


@dataclass
class Case:
    op: Callable
    reference: Callable
    operands: dict[str, Operand] = field(default_factory=dict)


def _normal(*shape, scale=1.0):
    return (_random.standard_normal(shape) * scale).astype(np.float32)


def _input(rows, width, scale=1.0):
    return Operand(_normal(rows, width, scale=scale), role="input")


def _whole(values, role="constant"):
    return Operand(np.asarray(values, np.float32), "whole", role)


def _indices(values, extent="rows"):
    values = np.asarray(values, np.uint32)
    return Operand(values.reshape(len(values), -1), extent, dtype="u32")


def _weight(rows, width, dtype):
    values = _normal(rows, width, scale=width**-0.5)
    if dtype == "bf16":
        packed = (values.view(np.uint32) >> 16).astype(np.uint16)
        values = (packed.astype(np.uint32) << 16).view(np.float32)
    else:
        packed = values.astype({"f16": np.float16, "f32": np.float32}[dtype])
        values = packed.astype(np.float32)
    return Operand(values, "whole", dtype=dtype, packed=packed.tobytes())


def _single_row(case):
    """The case as decoding meets it: a capacity of one row, and no backward pass."""
    for operand in case.operands.values():
        operand.extent, operand.role = "whole", "constant"
    return case


def _linear(rows, inputs, outputs, dtype, *, rank=0, residual=False):
    operands = {"x": _input(rows, inputs), "w": _weight(outputs, inputs, dtype)}
    if rank:
        operands["a"] = _whole(_normal(rank, inputs, scale=inputs**-0.5), "parameter")
        operands["bt"] = _whole(_normal(rank, outputs, scale=0.3), "parameter")
    if residual:
        operands["r"] = _input(rows, outputs)
    return Case(
        lambda x, w, a=None, bt=None, r=None: linear(
            x, w, lora=Lora(a, bt, 1.5) if rank else None, addend=r
        ),
        lambda x, w, a=None, bt=None, r=0: x @ w.T + r + (1.5 * x @ a.T @ bt if rank else 0),
        operands,
    )


def _normed(x, gain, eps=1e-5):
    runs = x.reshape(len(x), -1, gain.size)
    return (runs / np.sqrt((runs * runs).mean(-1, keepdims=True) + eps) * gain).reshape(x.shape)


def _norm(x, run):
    return Case(
        lambda x, gain: rms_norm(x, gain, eps=1e-5),
        _normed,
        {"x": x, "gain": _whole(1 + _normal(1, run, scale=0.3))},
    )


def _sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def _gated(name, activation):
    return Case(
        lambda gate, up: gated(gate, up, name),
        lambda gate, up: activation(gate) * up,
        {"gate": _input(19, 100, scale=np.geomspace(0.1, 100, 100)), "up": _input(19, 100)},
    )


def _rope(heads, head_size, turned):
    frequencies = (1e4 ** -np.linspace(0, 1, turned // 2)).astype(np.float32)

    def reference(x, positions, angles):
        angle = (positions.astype(np.float32) * frequencies).astype(np.float64)[:, None]
        first, second, rest = np.split(x.reshape(len(x), heads, -1), [turned // 2, turned], -1)
        cos, sin = np.cos(angle), np.sin(angle)
        parts = [first * cos - second * sin, second * cos + first * sin, rest]
        return np.concatenate(parts, -1).reshape(x.shape)

    return Case(
        lambda x, positions, angles: rope(x, positions, angles, head_size=head_size),
        reference,
        {
            "x": _input(23, heads * head_size),
            "positions": _indices(_random.integers(0, 3000, 23)),
            "angles": _whole(rope_angles(frequencies, 3000)),
        },
    )


def _log_softmax(scores):
    shifted = scores - scores.real.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _attention(layout, heads, kv_heads, size, *, cache=0, sharpness=1.0, window=None):
    spans = layout["spans"]

    def reference(q, k, v, spans):
        keys = np.arange(len(k))
        hidden = (keys < spans[:, :1]) | (keys >= spans[:, 1:2])
        hidden |= keys < spans[:, 1:2] - (window or len(k))
        q, k, v = (x.reshape(len(x), -1, size).swapaxes(0, 1) for x in (q, k, v))
        k, v = (np.repeat(x, heads // kv_heads, 0) for x in (k, v))
        weights = np.exp(_log_softmax(np.where(hidden, -1e9, q @ k.swapaxes(1, 2) * size**-0.5)))
        return (weights @ v).swapaxes(0, 1).reshape(len(spans), -1)

    q = _input(len(spans), heads * size, sharpness)
    k, v = (_input(cache or len(spans), kv_heads * size) for _ in "kv")
    if cache:
        q, k, v = Operand(q.values), _whole(k.values), _whole(v.values)
    return Case(
        lambda q, k, v, spans: attention(
            q, k, v, spans, head_size=size, scale=size**-0.5, window=window
        ),
        reference,
        {"q": q, "k": k, "v": v, "spans": _indices(spans)},
    )


def _segments(*lengths):
    return packed_rows([[0] * length for length in lengths]).inputs


def _after(cached, rows):
    return continued_rows([0] * rows, cached, conv_taps=4).inputs


def _convolution(layout, taps, *, history=False):
    positions = layout["positions"]

    def reference(x, kernel, positions, history=None):
        before = np.zeros((taps, 24)) if history is None else np.roll(history, -positions[0], 0)
        padded, weights = np.concatenate([before, x]), kernel.reshape(24, taps)
        total = sum(
            padded[taps - j : len(padded) - j] * weights[:, -1 - j] * (positions >= j)
            for j in range(taps)
        )
        return total * _sigmoid(total)

    operands = {"x": _input(len(positions), 24), "kernel": _whole(_normal(1, 24 * taps))}
    operands["positions"] = _indices(positions)
    if history:
        operands["x"].role, operands["history"] = "constant", _whole(_normal(taps, 24))
    return Case(causal_convolution, reference, operands)


def _delta_rule(layout, heads, *, rates=(0.01, 1.0), cached=False):
    count, keys, values = heads.value_heads, heads.key_size, heads.value_size

    def unit(x):
        x = x.reshape(len(x), heads.key_heads, keys).repeat(count // heads.key_heads, 1)
        return x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6)

    def reference(qkv, a, b, a_log, dt_bias, segments, states=None):
        q, k, v = np.split(qkv, np.array([1, 2]) * heads.key_heads * keys, 1)
        q, k, v = unit(q) / np.sqrt(keys), unit(k), v.reshape(len(v), count, values)
        decay = np.exp(-np.exp(a_log) * np.log(1 + np.exp(a[:, :count] + dt_bias)))
        outputs = []
        for first, end, _, _ in segments:
            state = (np.zeros(count * keys * values) if states is None else states).reshape(
                count, keys, -1
            )
            for t in range(first, end):
                state = state * decay[t, :, None, None]
                update = (v[t] - np.einsum("hkv,hk->hv", state, k[t])) * _sigmoid(
                    b[t, :count, None]
                )
                state = state + k[t, :, :, None] * update[:, None]
                outputs.append(np.einsum("hkv,hk->hv", state, q[t]).ravel())
        return np.array(outputs)

    rows, padded = len(layout["tokens"]), -(-count // 4) * 4
    operands = {
        "qkv": _input(rows, heads.channels),
        "a": _input(rows, padded),
        "b": _input(rows, padded),
        "a_log": _whole([np.log(np.geomspace(*rates, count))]),
        "dt_bias": _whole(_normal(1, count, scale=0.3) + 1),
        "segments": _indices(layout["segments"].reshape(-1, 4)),
    }
    if cached:
        operands["states"] = _whole(_normal(count * keys, values))
        for name in ("qkv", "a", "b"):
            operands[name].role = "constant"
    return Case(
        lambda qkv, a, b, **rest: delta_rule(qkv, a, b, heads=heads, **rest), reference, operands
    )


_UNEVEN_HEADS = DeltaHeads(key_heads=3, value_heads=6, key_size=20, value_size=36)


def _split_table(dtype):
    """A table of 769 rows in two parts, with three rows of padding."""
    return {"w0": _weight(512, 44, dtype), "w1": _weight(260, 44, dtype)}


def _joined(w0, w1):
    return np.concatenate([w0, w1])[:769]


def _log_probs(dtype, scale):
    targets = [0, 255, 256, 511, 512, 767, 768, *_random.integers(0, 769, 30)]
    return Case(
        lambda x, w0, w1, ids: target_log_probs(x, Table([w0, w1], 769), ids, chunk=256),
        lambda x, w0, w1, ids: np.take_along_axis(_log_softmax(x @ _joined(w0, w1).T), ids, 1),
        {"x": _input(37, 44, scale), **_split_table(dtype), "ids": _indices(targets)},
    )


def _selection():
    chosen = np.sort(_random.choice(41, 17, replace=False))
    inverse = np.full(41, NO_ROW)
    inverse[chosen] = np.arange(17)
    return Case(
        select_rows,
        lambda x, indices, inverse: x[indices[:, 0]],
        {"x": _input(41, 36), "indices": _indices(chosen), "inverse": _indices(inverse)},
    )


def _storing():
    def op(table, indices, x):
        store_rows(table, indices, x)
        return table

    def reference(table, indices, x):
        table = table.copy()
        table[indices[:, 0]] = x
        return table

    operands = {"table": _whole(_normal(30, 36)), "indices": _indices([29, 0, 7])}
    return Case(op, reference, operands | {"x": Operand(_normal(3, 36))})


def _block(*, recompute, residual_scale=1.0):
    """Shares x among three ops, so gradients add up, and remakes the norm in the backward pass."""
    operands = _linear(21, 36, 36, "bf16", rank=4).operands
    operands |= {"x": _input(21, 36, residual_scale), "gain": _whole(1 + _normal(1, 36, scale=0.3))}

    def op(x, w, a, bt, gain):
        def block(x):
            inner = linear(rms_norm(x, gain, eps=1e-5), w, lora=Lora(a, bt, 1.5))
            return linear(gated(inner, x, "silu"), w, addend=x)

        return recomputed(block, x) if recompute else block(x)

    def reference(x, w, a, bt, gain):
        inner = _normed(x, gain) @ (w.T + 1.5 * a.T @ bt)
        return (inner * _sigmoid(inner) * x) @ w.T + x

    return Case(op, reference, operands)


CASES = {
    "linear-f32": lambda: _linear(37, 44, 52, "f32"),
    "linear-f16-residual": lambda: _linear(5, 36, 140, "f16", residual=True),
    "linear-bf16-lora": lambda: _linear(139, 276, 148, "bf16", rank=12, residual=True),
    "linear-bf16-whole-steps": lambda: _linear(70, 64, 32, "bf16", rank=20, residual=True),
    "linear-one-row": lambda: _single_row(_linear(1, 276, 148, "bf16", rank=12, residual=True)),
    "linear-one-row-f16": lambda: _single_row(_linear(1, 36, 12, "f16")),
    "norm-rows": lambda: _norm(_input(37, 300), 300),
    "norm-heads": lambda: _norm(_input(37, 72), 24),
    "norm-wide": lambda: _norm(_input(3, 2060), 2060),
    "norm-beyond-half-precision": lambda: _norm(Operand(np.float32([[300, 0, 0, 0]])), 4),
    "silu": lambda: _gated("silu", lambda x: x * _sigmoid(x)),
    "gelu": lambda: _gated(
        "gelu", lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))
    ),
    "sigmoid": lambda: _gated("sigmoid", _sigmoid),
    "norm-offset-residual": lambda: Case(
        lambda x, gain, r: rms_norm(x, gain, eps=1e-5, offset=1, residual=r),
        lambda x, gain, r: _normed(x, 1 + gain) + r,
        {"x": _input(37, 44), "gain": _whole(_normal(1, 44)), "r": _input(37, 44)},
    ),
    "linear-bias": lambda: Case(
        lambda x, w, bias: linear(x, w, addend=bias),
        lambda x, w, bias: x @ w.T + bias,
        {"x": _input(9, 36), "w": _weight(140, 36, "f16"), "bias": _whole(_normal(1, 140))},
    ),
    "pick-blocks": lambda: Case(
        lambda x: gated(
            pick_blocks(x, [4, 0], size=12), pick_blocks(x, [1, 4], size=12), "sigmoid"
        ),
        lambda x: _sigmoid(x[:, np.r_[48:60, 0:12]]) * x[:, np.r_[12:24, 48:60]],
        {"x": _input(7, 60)},
    ),
    "convolution": lambda: _convolution(_segments(1, 2, 3, 13, 4), 4),
    "convolution-three-taps": lambda: _convolution(_segments(9, 2), 3),
    "convolution-cached": lambda: _convolution(_after(6, 11), 4, history=True),
    "convolution-early-row": lambda: _single_row(_convolution(_after(2, 1), 4, history=True)),
    "delta-rule": lambda: _delta_rule(_segments(1, 2, 131, 7), _UNEVEN_HEADS),
    "delta-rule-forgetful": lambda: _delta_rule(_segments(70), _UNEVEN_HEADS, rates=(8, 16)),
    "delta-rule-cached": lambda: _delta_rule(_after(5, 9), _UNEVEN_HEADS, cached=True),
    "delta-rule-wide": lambda: _delta_rule(
        _segments(9, 3), DeltaHeads(key_heads=1, value_heads=1, key_size=128, value_size=128)
    ),
    "attention-window": lambda: _attention(_segments(150, 9), 4, 2, 24, window=67),
    "attention-window-one-row": lambda: _single_row(
        _attention(_after(130, 1), 4, 2, 24, cache=200, window=70)
    ),
    "rope-odd-pairs": lambda: _rope(2, 24, 6),
    "rope": lambda: _rope(3, 24, 24),
    "rope-partial": lambda: _rope(2, 40, 16),
    "attention-packed": lambda: _attention(_segments(1, 63, 2, 131, 5), 4, 2, 24),
    "attention-sharp": lambda: _attention(_segments(70), 1, 1, 24, sharpness=8),
    "attention-wide-heads": lambda: _attention(_segments(3, 66), 2, 1, 136),
    "attention-prefill": lambda: _attention(_after(75, 67), 4, 2, 24, cache=150),
    "attention-one-row": lambda: _single_row(_attention(_after(130, 1), 4, 2, 24, cache=200)),
    "attention-first-token": lambda: _single_row(_attention(_after(0, 1), 2, 1, 256, cache=9)),
    "log-probs": lambda: _log_probs("bf16", 2),
    "log-probs-large-logits": lambda: _log_probs("bf16", 40),
    "logits": lambda: Case(
        lambda x, w0, w1: row_logits(x, Table([w0, w1], 769)),
        lambda x, w0, w1: x @ np.concatenate([w0, w1]).T,
        {"x": _whole(_normal(1, 44)), **_split_table("f16")},
    ),
    "embedding": lambda: Case(
        lambda w0, w1, ids: look_up(Table([w0, w1], 769), ids),
        lambda w0, w1, ids: _joined(w0, w1)[ids[:, 0]],
        {**_split_table("bf16"), "ids": _indices([768, 0, 511, 512, 3, 3])},
    ),
    "select-rows": _selection,
    "store-rows": _storing,
    "weighted-sum": lambda: Case(
        weighted_sum,
        lambda x, factors: (x * factors).sum(keepdims=True),
        {"x": _input(131, 1), "factors": Operand(_normal(131, 1))},
    ),
    "block": lambda: _block(recompute=False),
    "block-recomputed": lambda: _block(recompute=True),
    "block-large-residual": lambda: _block(recompute=False, residual_scale=1e5),
}

_random = np.random.default_rng()


def make_case(name):
    _random.bit_generator.state = np.random.default_rng(list(name.encode())).bit_generator.state
    return CASES[name]()
