"""Op cases in which rows depend on earlier rows: attention, the convolution, the delta rule."""

import numpy as np

from portable.case_parts import (
    RANDOM,
    Case,
    Operand,
    differentiated,
    index_operand,
    log_softmax,
    normal,
    sigmoid,
    whole,
)
from tunetab.graph.tensor import Count, new_tensor
from tunetab.models.cache import Piece, cached_rows
from tunetab.models.layout import packed_rows
from tunetab.ops.attention import AttentionHeads, attention, cached_attention
from tunetab.ops.convolution import causal_convolution
from tunetab.ops.delta_rule import DeltaHeads, delta_rule, delta_step
from tunetab.ops.kv_cache import CachedHeads, KeyValues, head_words, store_key_values

SLOTS, POSITIONS = 3, 150


def _packed(*lengths):
    return packed_rows([[0] * length for length in lengths]).inputs


def _cached(*pieces):
    """Each piece is (slot, positions cached, rows)."""
    pieces = [Piece(slot, cached, [0] * rows) for slot, cached, rows in pieces]
    return cached_rows(pieces, positions=POSITIONS, taps=4).inputs


def _attended(q, k, v, spans, heads):
    keys = np.arange(len(k))
    hidden = (keys < spans[:, :1]) | (keys >= spans[:, 1:2])
    hidden |= keys < spans[:, 1:2] - (heads.window or len(k))
    q, k, v = (x.reshape(len(x), -1, heads.head_size).swapaxes(0, 1) for x in (q, k, v))
    k, v = (np.repeat(x, heads.heads // heads.kv_heads, 0) for x in (k, v))
    weights = np.exp(log_softmax(np.where(hidden, -1e9, q @ k.swapaxes(1, 2) * heads.scale)))
    return (weights @ v).swapaxes(0, 1).reshape(len(spans), -1)


def _heads(heads=4, kv_heads=2, size=24, window=None):
    return AttentionHeads(
        heads=heads, kv_heads=kv_heads, head_size=size, scale=size**-0.5, window=window
    )


def _attention(layout, heads, *, sharpness=1.0):
    rows, size = len(layout["spans"]), heads.head_size
    operands = {name: differentiated(rows, heads.kv_heads * size) for name in "kv"}
    operands["q"] = differentiated(rows, heads.heads * size, sharpness)
    return Case(
        lambda **tensors: attention(**tensors, heads=heads),
        lambda **arrays: _attended(**arrays, heads=heads),
        operands | {"spans": index_operand(layout["spans"])},
    )


def _representable(heads, cache_type):
    """Values that a cache of this type keeps exactly."""
    shape = (SLOTS * POSITIONS, heads.kv_heads, heads.head_size)
    values = normal(*shape)
    if cache_type == "q8_0":
        levels = RANDOM.integers(-127, 128, shape)
        levels[..., 5::32] = -127
        values = levels / 127 * np.repeat(1 + np.abs(values[..., ::32]), 32, -1)[..., : shape[-1]]
    return whole(
        values.astype(np.float16 if cache_type == "f16" else np.float32).reshape(shape[0], -1)
    )


def _cached_attention(layout, heads, types=("f32", "f32"), *, decoding=False):
    """Fills a whole cache in a shuffled order, then attends to some of it."""
    places = np.repeat(RANDOM.permutation(SLOTS * POSITIONS)[:, None], 4, 1)

    def op(q, k, v, places, spans):
        widths = [heads.kv_heads * head_words(heads.head_size, kind) for kind in types]
        tensors = [new_tensor(SLOTS * POSITIONS, width, "u32") for width in widths]
        cache = KeyValues(*map(CachedHeads, tensors, types), Count(POSITIONS))
        store_key_values(cache, places, k, v, head_size=heads.head_size)
        return cached_attention(q, cache, spans, heads, decoding=decoding)

    def reference(q, k, v, places, spans):
        order = np.argsort(places[:, 0])
        return _attended(q, k[order], v[order], spans, heads)

    operands = {name: _representable(heads, kind) for name, kind in zip("kv", types, strict=True)}
    operands["q"] = Operand(normal(len(layout["spans"]), heads.heads * heads.head_size))
    operands |= {"places": index_operand(places, "whole"), "spans": index_operand(layout["spans"])}
    return Case(op, reference, operands)


def widest_heads(name):
    """Over a canvas. It compiles too slowly to run in every variant, so it is in no table."""
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state
    layout = cached_rows([Piece(1, 70, [0] * 9)], positions=POSITIONS, taps=1, causal=False).inputs
    return _cached_attention(layout, _heads(2, 1, 512, window=75))


def _convolution(layout, taps, *, cached=False):
    def reference(x, kernel, places, history=None):
        weights, totals = kernel.reshape(24, taps), []
        for row, (_, slot, before, position) in enumerate(places):
            inputs = [
                x[row - j] if j <= before else history[slot * taps + (position - j) % taps]
                for j in range(min(taps, position + 1))
            ]
            totals.append(sum(values * weights[:, -1 - j] for j, values in enumerate(inputs)))
        return np.array(totals) * sigmoid(np.array(totals))

    operands = {"x": differentiated(len(layout["places"]), 24)}
    operands |= {"kernel": whole(normal(1, 24 * taps)), "places": index_operand(layout["places"])}
    if cached:
        operands["x"].role, operands["history"] = "constant", whole(normal(SLOTS * taps, 24))
    return Case(causal_convolution, reference, operands)


def _delta_rule(layout, heads, *, rates=(0.01, 1.0), cached=False, decoding=False):
    count, keys, values = heads.value_heads, heads.key_size, heads.value_size

    def unit(x):
        x = x.reshape(len(x), heads.key_heads, keys).repeat(count // heads.key_heads, 1)
        return x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6)

    def op(qkv, a, b, segments, places, **rest):
        if decoding:
            return delta_step(qkv, a, b, places=places, heads=heads, **rest)
        return delta_rule(qkv, a, b, segments=segments, heads=heads, **rest)

    def reference(qkv, a, b, a_log, dt_bias, segments, places, states=None):
        q, k, v = np.split(qkv, np.array([1, 2]) * heads.key_heads * keys, 1)
        q, k, v = unit(q) / np.sqrt(keys), unit(k), v.reshape(len(v), count, values)
        decay = np.exp(-np.exp(a_log) * np.log(1 + np.exp(a[:, :count] + dt_bias)))
        beta = sigmoid(b[:, :count, None])
        outputs = []
        for first, end, slot, position in segments:
            state = np.zeros((count, keys, values))
            if position:
                blocks = states[slot].reshape(count, values // 4, keys, 4)
                state = blocks.swapaxes(1, 2).reshape(state.shape)
            for t in range(first, end):
                state = state * decay[t, :, None, None]
                update = (v[t] - np.einsum("hkv,hk->hv", state, k[t])) * beta[t]
                state = state + k[t, :, :, None] * update[:, None]
                outputs.append(np.einsum("hkv,hk->hv", state, q[t]).ravel())
        return np.array(outputs)

    rows, padded = len(layout["tokens"]), -(-count // 4) * 4
    operands = {
        "qkv": differentiated(rows, heads.channels),
        "a": differentiated(rows, padded),
        "b": differentiated(rows, padded),
        "a_log": whole([np.log(np.geomspace(*rates, count))]),
        "dt_bias": whole(normal(1, count, scale=0.3) + 1),
        "segments": index_operand(layout["segments"]),
        "places": index_operand(layout["places"]),
    }
    if cached or decoding:
        operands["states"] = whole(normal(SLOTS, count * keys * values))
        for name in ("qkv", "a", "b"):
            operands[name].role = "constant"
    return Case(op, reference, operands)


_UNEVEN = DeltaHeads(key_heads=3, value_heads=6, key_size=20, value_size=36)
_PUBLISHED = DeltaHeads(key_heads=1, value_heads=1, key_size=128, value_size=128)
_PREFILL = ((0, 75, 67), (1, 0, 2), (2, 2, 9))
_DECODE = ((0, 130, 1), (1, 0, 1), (2, 2, 1))

SEQUENCE_CASES = {
    "attention-packed": lambda: _attention(_packed(1, 63, 2, 131, 5), _heads()),
    "attention-sharp": lambda: _attention(_packed(70), _heads(1, 1), sharpness=8),
    "attention-window": lambda: _attention(_packed(150, 9), _heads(window=67)),
    "attention-wide-heads": lambda: _attention(_packed(3, 66), _heads(2, 1, 72)),
    "attention-prefill": lambda: _cached_attention(_cached(*_PREFILL), _heads()),
    "attention-prefill-packed-cache": lambda: _cached_attention(
        _cached(*_PREFILL), _heads(size=40), ("q8_0", "f16")
    ),
    "attention-decode": lambda: _cached_attention(
        _cached(*_DECODE), _heads(window=70), decoding=True
    ),
    "attention-decode-packed-cache": lambda: _cached_attention(
        _cached(*_DECODE), _heads(2, 1, 256), ("f16", "q8_0"), decoding=True
    ),
    "convolution": lambda: _convolution(_packed(1, 2, 3, 13, 4), 4),
    "convolution-three-taps": lambda: _convolution(_packed(9, 2), 3),
    "convolution-cached": lambda: _convolution(_cached(*_PREFILL), 4, cached=True),
    "delta-rule": lambda: _delta_rule(_packed(1, 2, 131, 7), _UNEVEN),
    "delta-rule-forgetful": lambda: _delta_rule(_packed(70), _UNEVEN, rates=(8, 16)),
    "delta-rule-published-heads": lambda: _delta_rule(_packed(9, 3), _PUBLISHED),
    "delta-rule-cached": lambda: _delta_rule(_cached(*_PREFILL), _UNEVEN, cached=True),
    "delta-rule-decode": lambda: _delta_rule(_cached(*_DECODE), _UNEVEN, decoding=True),
}
