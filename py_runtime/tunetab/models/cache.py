"""What the decoder remembers of earlier tokens, for one sequence or several."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from tunetab.errors import TunetabError
from tunetab.gpu.device import Binding
from tunetab.graph.allocation import Allocation
from tunetab.graph.tensor import Count, Tensor
from tunetab.models.architecture import Attention
from tunetab.models.layout import Ids, Rows
from tunetab.models.model import Model
from tunetab.ops.kv_cache import CachedHeads, CacheType, KeyValues, head_words
from tunetab.ops.rows import NO_ROW


class Piece(NamedTuple):
    """Tokens that follow the first `cached` positions of the sequence in a slot."""

    slot: int
    cached: int
    tokens: Ids


class Recurrent(NamedTuple):
    history: Tensor  # the convolution's last inputs
    states: Tensor


class Cache:
    """Nothing before position 0 is ever read, so starting a sequence again needs no clearing."""

    def __init__(
        self,
        model: Model,
        positions: int,
        *,
        sequences: int = 1,
        key_type: CacheType = "f32",
        value_type: CacheType = "f32",
    ) -> None:
        for given in {key_type, value_type} - set(get_args(CacheType)):
            known = ", ".join(get_args(CacheType))
            raise TunetabError(f"The cache type {given!r} is not one of {known}.")
        self.positions, self.sequences = positions, sequences
        self.memory = Allocation(model.device)
        self.attention: dict[int, KeyValues] = {}
        self.recurrent: dict[int, Recurrent] = {}
        self._taps = 1
        declare = self.memory.declare
        for layer, mixer in enumerate(model.config.mixers):
            if isinstance(mixer, Attention):
                keys, values = (
                    CachedHeads(declare(sequences * positions, width, "u32"), kind)
                    for kind in (key_type, value_type)
                    for width in [mixer.kv_heads * head_words(mixer.head_size, kind)]
                )
                self.attention[layer] = KeyValues(keys, values, Count(positions, "longest"))
            else:
                self._taps = mixer.conv_taps
                self.recurrent[layer] = Recurrent(
                    declare(sequences * mixer.conv_taps, mixer.channels),
                    declare(sequences, mixer.value_heads * mixer.key_size * mixer.value_size),
                )

    def rows(self, pieces: Sequence[Piece], *, causal: bool = True) -> Rows:
        """The layout of one run. Pieces come in increasing order of slot."""
        return cached_rows(pieces, positions=self.positions, taps=self._taps, causal=causal)

    def attention_extents(self, slot: int, length: int) -> list[Binding]:
        """Where the keys and values of a sequence's first positions lie."""
        tensors = [x.tensor for pair in self.attention.values() for x in (pair.keys, pair.values)]
        return [_extent(x, slot * self.positions, length) for x in tensors]

    def recurrent_extents(self, slot: int) -> list[Binding]:
        """Where the rest of a sequence's state lies. It stands for its last position alone."""
        return [
            extent
            for history, states in self.recurrent.values()
            for extent in (
                _extent(history, slot * self._taps, self._taps),
                _extent(states, slot, 1),
            )
        ]


def _extent(tensor: Tensor, first_row: int, rows: int) -> Binding:
    return tensor.view(first_row * tensor.width, rows).binding


def cached_rows(pieces: Sequence[Piece], *, positions: int, taps: int, causal: bool = True) -> Rows:
    # In plain Python, since decoding asks for a single row, where numpy's overhead would rule.
    tokens: list[int] = []
    places: list[int] = []
    spans: list[int] = []
    segments: list[int] = []
    history_rows: list[int] = []
    for slot, cached, ids in pieces:
        start, end = slot * positions, cached + len(ids)
        segments += (len(tokens), len(tokens) + len(ids), slot, cached)
        tokens.extend(ids)
        for position in range(cached, end):
            places += (start + position, slot, position - cached, position)
            spans += (start, start + (position + 1 if causal else end), 0, 0)
            history_rows.append(slot * taps + position % taps if position >= end - taps else NO_ROW)
    inputs: dict[str, NDArray[np.integer]] = {
        "tokens": np.array(tokens, np.uint32),
        "places": np.array(places, np.uint32).reshape(-1, 4),
        "spans": np.array(spans, np.uint32).reshape(-1, 4),
        "segments": np.array(segments, np.uint32).reshape(-1, 4),
        "history_rows": np.array(history_rows, np.uint32),
    }
    longest = max(piece.cached + len(piece.tokens) for piece in pieces)
    return Rows(inputs, {"rows": len(tokens), "segments": len(pieces), "longest": longest})
