"""A model's tokens as bytes, arranged for a grammar to judge them all at once."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tunetab.text.tokenizer import Tokenizer

Indices = NDArray[np.intp]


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

    @cached_property
    def trie(self) -> "Trie":
        """Built for the first mask."""
        return Trie([self.text(token_id) for token_id in range(self.size)])


class Trie:
    """Nodes are numbered level by level from the root, 0, so a node's children are adjacent.

    By node: `byte` leads to it, and `token` ends at it (`len(texts)` if none does). Where tokens
    have the same bytes, as with byte fallback, `twins` are those left out for their `originals`.
    """

    def __init__(self, texts: list[bytes]) -> None:
        order = sorted((i for i, text in enumerate(texts) if text), key=texts.__getitem__)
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
