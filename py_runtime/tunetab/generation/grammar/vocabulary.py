"""A model's tokens as bytes, arranged for a grammar to judge them all at once."""

import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tunetab.generation.grammar.ranges import SURROGATES, singles
from tunetab.text.tokenizer import Tokenizer

Indices = NDArray[np.intp]

# A plain token is a few whole characters that any string or line may hold. Nearly all tokens are
# plain, so inside a string they can be allowed together, without a walk.
NOT_PLAIN = ((0, 0x1F), *singles('"\\\x7f'), SURROGATES)
LONGEST_PLAIN = 24
_PLAIN = re.compile("[^" + "".join(f"\\u{a:04x}-\\u{b:04x}" for a, b in NOT_PLAIN) + "]+")


class Vocabulary:
    """Build one for each model. `vocab_size` is the length of its logits."""

    def __init__(self, tokenizer: Tokenizer, stop_ids: Iterable[int], vocab_size: int) -> None:
        self.size = vocab_size
        self.stop_ids = frozenset(token for token in stop_ids if token < vocab_size)
        self._tokenizer = tokenizer
        self._not_text = self.stop_ids | {t.id for t in tokenizer.added_tokens if t.special}

    def text(self, token_id: int) -> bytes:
        """Empty for what no grammar can match: special tokens, stop tokens and padding."""
        if token_id in self._not_text or not 0 <= token_id < self.size:
            return b""
        return self._tokenizer.token_bytes(token_id)

    @property
    def indexed(self) -> bool:
        return "index" in vars(self)

    @cached_property
    def index(self) -> "TokenIndex":
        """Built for the first mask."""
        return TokenIndex([self.text(token_id) for token_id in range(self.size)])


class TokenIndex:
    def __init__(self, texts: list[bytes]) -> None:
        # By token: its characters if it is plain, or else more than any plain token has.
        self.plain_length = np.fromiter(map(_plain_length, texts), np.uint8, len(texts))
        plain = self.plain_length <= LONGEST_PLAIN
        self.plain, self.others = (Trie(texts, np.flatnonzero(which)) for which in (plain, ~plain))


def _plain_length(data: bytes) -> int:
    text = data.decode("utf-8", "surrogateescape")
    return len(text) if len(text) <= LONGEST_PLAIN and _PLAIN.fullmatch(text) else LONGEST_PLAIN + 1


class Trie:
    """Nodes are numbered level by level from the root, 0, so a node's children are adjacent.

    By node: `byte` leads to it, and `token` ends at it (`len(texts)` if none does). Where tokens
    have the same bytes, as with byte fallback, `twins` are those left out for their `originals`.
    """

    def __init__(self, texts: list[bytes], token_ids: Indices) -> None:
        order = sorted(filter(texts.__getitem__, token_ids.tolist()), key=texts.__getitem__)
        ordered = [texts[token_id] for token_id in order]
        data = np.frombuffer(b"".join(ordered), np.uint8)
        lengths = np.fromiter(map(len, ordered), np.intp, len(ordered))
        starts = np.cumsum(lengths) - lengths

        reached = np.zeros(len(ordered), np.intp)  # Each token's node, at the depth so far.
        active = np.arange(len(ordered))
        levels, count = [np.zeros(1, np.intp)], 1  # A node is its parent << 8 | its byte.
        while active.size:
            keys = reached[active].astype(np.int64) << 8 | data[starts[active] + len(levels) - 1]
            new = np.diff(keys, prepend=-1) != 0
            reached[active] = count - 1 + np.cumsum(new)
            levels.append(keys[new])
            count += len(levels[-1])
            active = active[lengths[active] >= len(levels)]

        nodes = np.concatenate(levels)
        self.byte = (nodes & 0xFF).astype(np.uint8)
        self.child_count: Indices = np.bincount((nodes[1:] >> 8).astype(np.intp), minlength=count)
        self.first_child: Indices = np.cumsum(self.child_count) - self.child_count + 1
        ids = np.array(order, np.intp)
        self.token: Indices = np.full(count, len(texts), np.intp)
        self.token[reached] = ids
        left_out = self.token[reached] != ids
        self.twins, self.originals = ids[left_out], self.token[reached[left_out]]

    def children(self, nodes: Indices) -> tuple[Indices, Indices]:
        """All children of these nodes, in order, and how many each node has."""
        counts = self.child_count.take(nodes)
        ends = np.cumsum(counts)
        children = np.repeat(self.first_child.take(nodes) - ends + counts, counts)
        children += np.arange(len(children))
        return children, counts
