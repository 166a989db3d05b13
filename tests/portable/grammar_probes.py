"""Runs the grammar engine on a host."""

import random
import time
from statistics import median
from types import SimpleNamespace

import numpy as np

from tunetab.generation.grammar import Grammar, Vocabulary
from tunetab.text.tokenizer import Tokenizer


async def masks_along(device, tokenizer_json, stop_id, schema, text):
    """The packed mask before each token of the text, and after the last."""
    tokenizer = Tokenizer(tokenizer_json)
    vocabulary = Vocabulary(tokenizer, [stop_id], tokenizer.vocab_size)
    matcher, masks = Grammar.from_json_schema(schema).matcher(vocabulary), []
    for token in [*tokenizer.encode(text), stop_id]:
        masks.append(np.packbits(matcher.mask()).tobytes())
        matcher.accept(token)
    return masks


def widened(tokenizer, size):
    """Real tokens, then made-up ones: two real ones joined, or, one time in three, Chinese."""
    rng = random.Random(0)
    real = [tokenizer.token_bytes(token) for token in range(tokenizer.vocab_size)]
    texts = dict(enumerate(real))
    for token in range(len(real), size):
        if token % 3:
            texts[token] = rng.choice(real[300:5000]) + rng.choice(real[300:5000]).lstrip()
        else:
            codes = rng.choices(range(0x4E00, 0x5E00), k=rng.randint(1, 3))
            texts[token] = "".join(map(chr, codes)).encode()
    return SimpleNamespace(added_tokens=tokenizer.added_tokens, token_bytes=texts.__getitem__)


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return result, 1000 * (time.perf_counter() - start)


async def time_grammars(device, tokenizer_json, size, cases):
    tokenizer = Tokenizer(tokenizer_json)
    vocabulary = Vocabulary(widened(tokenizer, size), [2], size)
    _, elapsed = timed(lambda: vocabulary.index)
    lines = [f"index of {size:,} tokens: {elapsed:.0f} ms"]
    for name, (source, text) in cases.items():
        make = Grammar.from_gbnf if isinstance(source, str) else Grammar.from_json_schema
        grammar, elapsed = timed(make, source)
        tokens = tokenizer.encode(text)
        lines.append(f"{name}: {len(tokens)} tokens, compiled in {elapsed:.1f} ms")

        def step(grammar=grammar, tokens=tokens):
            matcher = grammar.matcher(vocabulary)
            for token in tokens:
                matcher.allows(token)
                matcher.accept(token)

        first, again = (1000 * timed(step)[1] / len(tokens) for _ in range(2))
        lines.append(f"  allows + accept: {first:.0f} us a token at first, then {again:.1f} us")
        for label in ("first time", "again"):
            matcher, times = grammar.matcher(vocabulary), []
            for token in tokens:
                times.append(timed(matcher.mask)[1])
                matcher.accept(token)
            lines.append(
                f"  mask, {label}: median {median(times):.2f} ms, "
                f"mean {sum(times) / len(times):.2f} ms, worst {max(times):.1f} ms"
            )
    return "\n".join(lines)
