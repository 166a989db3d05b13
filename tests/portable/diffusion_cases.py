"""Op cases of block diffusion: the experts, the two rescalings and a canvas's prediction."""

import numpy as np

from portable.case_parts import (
    RANDOM,
    Case,
    Operand,
    gelu,
    index_operand,
    log_softmax,
    normal,
    scramble,
    weight_operand,
    whole,
)
from tunetab.graph.tensor import new_tensor
from tunetab.ops.canvas import LAST_DRAWN, Prediction, fill_canvas, predict
from tunetab.ops.experts import Experts, ExpertWeights, mixture_of_experts
from tunetab.ops.product import product
from tunetab.ops.rows import Table, look_up
from tunetab.ops.scaling import scaled, soft_capped


def gumbel_noise(keys, vocab_size):
    bits = scramble(scramble(np.uint32(keys).reshape(-1, 1)) ^ scramble(np.arange(vocab_size)))
    return -np.log(-np.log1p(-(bits + 0.5) / 2**32))


def _experts():
    """Seven in parts of 4 and 3. One gets every row, so several tiles; one gets none; two tie."""
    experts, rows, hidden, inner = Experts(count=7, active=3, inner_size=36), 75, 44, 36
    scores = normal(rows, 8, scale=2)
    scores[:, 5], scores[:, 2], scores[:, 7] = 9, -30, 50  # the last column is padding
    scores[:, 6] = scores[:, 1]

    def op(x, scores, gains, up0, up1, down0, down1):
        tables = Table([up0, up1], 7 * 2 * inner), Table([down0, down1], 7 * hidden)
        return mixture_of_experts(x, scores, ExpertWeights(*tables, gains), experts, "gelu")

    def reference(x, scores, gains, up0, up1, down0, down1):
        gate_up = np.concatenate([up0, up1]).reshape(7, 2, inner, hidden)
        gate, up = np.einsum("rh,esih->srei", x, gate_up)
        down = np.concatenate([down0, down1]).reshape(7, hidden, inner)
        ranks = np.argsort(np.argsort(-scores[:, :7], kind="stable"))
        shares = np.exp(log_softmax(np.where(ranks < 3, scores[:, :7], -1e9)))
        return np.einsum("re,rei,ehi->rh", shares * gains, gelu(gate) * up, down)

    operands = {"x": Operand(normal(rows, hidden)), "scores": Operand(scores)}
    operands["gains"] = whole(1 + normal(1, 7, scale=0.3))
    for part, count in enumerate([4, 3]):
        operands[f"up{part}"] = weight_operand(count * 2 * inner, hidden, "bf16")
        operands[f"down{part}"] = weight_operand(count * hidden, inner, "bf16")
    return Case(op, reference, operands)


def _prediction(result):
    """Over 769 tokens in two parts. Tokens 3, 300 and 600 are alike, and lead the first row."""
    rows, temperature = 37, 0.7
    w0, w1 = weight_operand(512, 44, "bf16"), weight_operand(260, 44, "bf16")
    w0.values[300] = w1.values[600 - 512] = w0.values[3]
    for part in (w0, w1):
        part.packed = (part.values.view(np.uint32) >> 16).astype(np.uint16).tobytes()
    x = normal(rows, 44, scale=np.geomspace(0.3, 8, rows)[:, None])
    x[0] = 9 * w0.values[3]

    def op(x, w0, w1, keys, ids):
        table = Table([w0, w1], 769)
        into = Prediction(*(new_tensor(x.rows, *kind) for kind in [(2,), (1, "u32"), (44,)]))
        predict(
            lambda _, part: product(x, part, transposed=True),
            table,
            keys,
            temperature=temperature,
            embedding_scale=3.0,
            into=into,
        )
        if result == "draws":
            return look_up(table, fill_canvas(ids, into.drawn))
        return into.summary if result == "summary" else into.mean_embedding

    def reference(x, w0, w1, keys, ids):
        table = np.concatenate([w0, w1])[:769]
        # Rounded, so that equal rows of the table tie however the product is blocked.
        log_p = log_softmax((x @ table.T).round(10) / temperature)
        if result == "draws":
            drawn = (log_p + gumbel_noise(keys, 769)).argmax(1)
            return table[np.where(ids[:, 0] == LAST_DRAWN, drawn, ids[:, 0])]
        if result == "summary":
            return np.stack([log_p.argmax(1), -(np.exp(log_p) * log_p).sum(1)], 1)
        return 3 * np.exp(log_p) @ table

    ids = np.where(np.arange(rows) % 5 == 4, RANDOM.integers(0, 769, rows), LAST_DRAWN)
    keys = RANDOM.integers(0, 2**32, rows)
    operands = {"x": Operand(x), "w0": w0, "w1": w1}
    return Case(op, reference, operands | {"keys": index_operand(keys), "ids": index_operand(ids)})


DIFFUSION_CASES = {
    "experts": _experts,
    "canvas-summary": lambda: _prediction("summary"),
    "canvas-draws": lambda: _prediction("draws"),
    "canvas-mean-embedding": lambda: _prediction("mean embedding"),
    "soft-cap-and-scale": lambda: Case(
        lambda x, factor: scaled(soft_capped(x, 30.0), factor),
        lambda x, factor: 30 * np.tanh(x / 30) * factor,
        {"x": Operand(normal(9, 100, scale=np.geomspace(0.1, 1e6, 100))), "factor": whole([[0.7]])},
    ),
}
