"""The tokens that a state allows, found by walking the vocabulary's trie a level at a time."""

from collections import Counter
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from tunetab.generation.grammar.analysis import Analysis
from tunetab.generation.grammar.automaton import DEAD, END, Automaton, TooAmbiguousError
from tunetab.generation.grammar.expressions import Expressions
from tunetab.generation.grammar.ranges import complement
from tunetab.generation.grammar.vocabulary import (
    LONGEST_PLAIN,
    NOT_PLAIN,
    Indices,
    Trie,
    Vocabulary,
)

_CACHED_MASKS = 256  # One bit for each token.
_CACHED_ROWS = 8192  # 256 integers each.
_MAX_ROWS = 4 * _CACHED_ROWS
_WIDEST_PLAIN_SEARCH = 64  # States; beyond that a walk is quicker.
_UNKNOWN = -1
# A state met this often is likely to come again, and then its mask repays working it out.
_RECURRING = 3
# Where no more bytes than this can come next, as between JSON's values, the walk is short.
_NARROW_BYTES = 24


class Masks:
    """Keeps the automaton's transitions as a table, with a row for each state that a walk met."""

    def __init__(self, automaton: Automaton, vocabulary: Vocabulary) -> None:
        self.automaton, self.vocabulary = automaton, vocabulary
        self._packed: dict[int, NDArray[np.uint8]] = {}  # Least recently used first.
        self._met: Counter[int] = Counter()
        self._after_plain: dict[int, set[int]] = {}
        self._forget_rows()

    def _forget_rows(self) -> None:
        # table[offset of a state's row + byte] is the offset of the next state's row; DEAD's is 0.
        self._table: Indices = np.zeros(256, np.intp)
        self._states = [DEAD]
        self._offsets = {DEAD: 0}

    def of(self, state: int) -> NDArray[np.bool_]:
        return np.unpackbits(self._packed_of(state), count=self.vocabulary.size).view(np.bool_)

    def packed_if_cheap(self, state: int) -> bytes | None:
        if state not in self._packed:
            self._met[state] += 1
            if not self.vocabulary.indexed:
                return None
            if self._met[state] < _RECURRING and not self._is_narrow(state):
                return None
            del self._met[state]
        return self._packed_of(state).tobytes()

    def _is_narrow(self, state: int) -> bool:
        self.automaton.renew_budget()
        edges = self.automaton.edges(state)
        return sum(bits.bit_count() for bits, target in edges if target != DEAD) <= _NARROW_BYTES

    def _packed_of(self, state: int) -> NDArray[np.uint8]:
        packed = self._packed.pop(state, None)
        if packed is None:
            packed = np.packbits(self._compute(state))
            if len(self._packed) == _CACHED_MASKS:
                del self._packed[next(iter(self._packed))]
        self._packed[state] = packed
        return packed

    def _compute(self, state: int) -> NDArray[np.bool_]:
        if len(self._states) > _CACHED_ROWS:
            self._forget_rows()
        index = self.vocabulary.index
        self.automaton.renew_budget()
        allowed = np.zeros(self.vocabulary.size + 1, np.bool_)  # The last stands for "no token".
        room = self._plain_room(state)
        if room is None:
            self._walk(index.plain, state, allowed)
        else:
            np.less_equal(index.plain_length, room, out=allowed[:-1])
        self._walk(index.others, state, allowed)
        allowed[list(self.vocabulary.stop_ids)] = self.automaton.complete[state]
        return allowed[:-1]

    def _plain_room(self, state: int) -> int | None:
        """How many plain characters fit, or None if that depends on which they are."""
        states = {state}
        for room in range(LONGEST_PLAIN):
            states = set().union(*map(self._after_plain_character, states))
            if DEAD in states or len(states) > _WIDEST_PLAIN_SEARCH:
                return room if len(states) == 1 else None
        return LONGEST_PLAIN

    def _after_plain_character(self, start: int) -> set[int]:
        if start not in self._after_plain:
            plain, targets = _plain_character(), set()
            pairs = [(plain.start, start)]  # Both automata, after the same bytes.
            for inside, state in pairs:
                for wanted, further in plain.edges(inside):
                    for byte_set, target in self.automaton.edges(state):
                        if further == DEAD or not wanted & byte_set:
                            continue
                        if further == END or target == DEAD:
                            targets.add(target)
                        elif (further, target) not in pairs:
                            pairs.append((further, target))
            self._after_plain[start] = targets
        return self._after_plain[start]

    def _walk(self, trie: Trie, state: int, allowed: NDArray[np.bool_]) -> None:
        nodes, offsets = np.zeros(1, np.intp), np.full(1, self._offset(state), np.intp)
        while nodes.size:
            children, counts = trie.children(nodes)
            targets = self._look_up(np.repeat(offsets, counts) + trie.byte.take(children))
            alive = np.flatnonzero(targets != 0)
            nodes, offsets = children.take(alive), targets.take(alive)
            allowed[trie.token.take(nodes)] = True
        allowed[trie.twins] = allowed[trie.originals]

    def _look_up(self, cells: Indices) -> Indices:
        targets = self._table.take(cells)
        if targets.size and targets.min() == _UNKNOWN:
            for row in np.flatnonzero(np.bincount(cells[targets == _UNKNOWN] >> 8)).tolist():
                self._fill(row)
            targets = self._table.take(cells)
        return targets

    def _fill(self, row: int) -> None:
        edges = self.automaton.edges(self._states[row])
        cells = np.zeros(256, np.intp)
        for byte_set, target in edges:
            if target != DEAD:
                cells[_members(byte_set)] = self._offset(target)
        self._table[row << 8 : row + 1 << 8] = cells

    def _offset(self, state: int) -> int:
        offset = self._offsets.get(state)
        if offset is None:
            if len(self._states) == _MAX_ROWS:
                raise TooAmbiguousError
            offset = self._offsets[state] = len(self._states) << 8
            self._states.append(state)
            if offset == len(self._table):
                self._table = np.concatenate([self._table, np.full_like(self._table, _UNKNOWN)])
        return offset


@cache
def _plain_character() -> Automaton:
    build = Expressions()
    return Automaton(Analysis(build, build.character(complement(NOT_PLAIN))))


@lru_cache(1024)
def _members(byte_set: int) -> Indices:
    packed = np.frombuffer(byte_set.to_bytes(32, "little"), np.uint8)
    return np.flatnonzero(np.unpackbits(packed, bitorder="little"))
