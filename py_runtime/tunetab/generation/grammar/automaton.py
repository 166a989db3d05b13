"""A deterministic automaton over bytes for a context-free grammar, built as text reaches it.

A state is the set of texts that may still follow, written as a sum of branches. The branch
(part, low, high, rest) reads "`part`, low to high times, then the state `rest`". Reading a byte
takes the derivative of that sum. Equal states are one state and branches that start alike are one
branch, so all the stacks of an ambiguous parse share their structure, and a loop in the grammar
comes back to a state whose transitions are known.
"""

from collections import defaultdict
from heapq import heapify, heappop, heappush

from tunetab.errors import TunetabError
from tunetab.generation.grammar.analysis import Analysis
from tunetab.generation.grammar.expressions import UNBOUNDED, Kind

DEAD, END = range(2)  # Nothing can follow; only the end of the text can.
ALL_BYTES = (1 << 256) - 1

# Branches and expressions visited to answer one question: a few seconds.
MAX_WORK = 10_000_000
_MAX_MERGE_DEPTH = 200

_Branch = tuple[int, int, int, int]


class TooAmbiguousError(TunetabError):
    def __init__(self) -> None:
        super().__init__(
            "The grammar is too ambiguous: the text so far can be read in too many ways. "
            "Make its alternatives start differently."
        )


class Automaton:
    """Every state but DEAD can be completed to a text of the grammar."""

    def __init__(self, analysis: Analysis) -> None:
        self._grammar = analysis
        self.complete = [False, True]  # By state: whether the text may end here.
        self._branches: list[tuple[_Branch, ...]] = [(), ()]
        self._states: dict[tuple[bool, tuple[_Branch, ...]], int] = {}
        self._unions: dict[frozenset[int], int] = {}
        self._steps: dict[int, int] = {}  # Keyed by state << 8 | byte.
        self._edges: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        self._work = 0
        self.start = (
            self._prefixed(analysis.root, END) if analysis.productive[analysis.root] else DEAD
        )

    def __len__(self) -> int:
        return len(self.complete)

    def renew_budget(self) -> None:
        self._work = 0

    def read(self, state: int, data: bytes) -> int:
        self._work = 0
        steps = self._steps
        for byte in data:
            target = steps.get(state << 8 | byte)
            if target is None:
                target = steps[state << 8 | byte] = self._edge(state, 1 << byte)[1]
            if target == DEAD:
                return DEAD
            state = target
        return state

    def edges(self, state: int) -> list[tuple[int, int]]:
        """(byte set, target) pairs that cover all bytes."""
        left = ALL_BYTES
        while left:
            left &= ~self._edge(state, left & -left)[0]
        return self._edges[state]

    def _edge(self, state: int, bit: int) -> tuple[int, int]:
        edges = self._edges[state]
        for edge in edges:
            if edge[0] & bit:
                return edge
        edges.append(self._derive(state, bit))
        return edges[-1]

    def _derive(self, state: int, bit: int) -> tuple[int, int]:
        """All the bytes that take the same path as the byte `bit`, and the state they lead to."""
        grammar = self._grammar
        first, rank = grammar.first, grammar.rank
        alike = ALL_BYTES

        def opens(part: int) -> bool:
            nonlocal alike
            self._work += 1
            found = first[part] & bit
            alike &= first[part] if found else ~first[part]
            return bool(found)

        # An expression that starts with the byte -> the states that can follow it.
        pending: defaultdict[int, set[int]] = defaultdict(set)
        unvisited, visited = [state], {state}
        while unvisited:
            for part, low, high, rest in self._branches[unvisited.pop()]:
                if opens(part):
                    pending[part].add(self._after_one(part, low, high, rest))
                if low == 0 and rest not in visited:
                    visited.add(rest)
                    unvisited.append(rest)

        # In order of rank, each expression is opened once, for all of its users together.
        queue = [(rank[index], index) for index in pending]
        heapify(queue)

        def expect(part: int, rest: int) -> None:
            if part not in pending:
                heappush(queue, (rank[part], part))
            pending[part].add(rest)

        targets = set()
        while queue:
            index = heappop(queue)[1]
            rest = self._union(pending[index])
            kind, parts, _, low, high = grammar.table[index]
            if kind is Kind.BYTE:
                targets.add(rest)
            elif kind is Kind.CHOICE:
                for part in filter(opens, parts):
                    expect(part, rest)
            elif kind is Kind.REPEAT:
                expect(parts[0], self._after_one(parts[0], low, high, rest))
            else:
                head, tail = parts
                if opens(head):
                    expect(head, self._prefixed(tail, rest))
                if grammar.nullable[head] and opens(tail):
                    expect(tail, rest)
        if self._work > MAX_WORK:
            raise TooAmbiguousError
        return alike, self._union(targets)

    def _prefixed(self, index: int, rest: int) -> int:
        kind, parts, _, low, high = self._grammar.table[index]
        return self._repeated(parts[0] if kind is Kind.REPEAT else index, low, high, rest)

    def _after_one(self, part: int, low: int, high: int, rest: int) -> int:
        if high == 1:
            return rest
        return self._repeated(part, max(low - 1, 0), high - (high != UNBOUNDED), rest)

    def _repeated(self, part: int, low: int, high: int, rest: int) -> int:
        if self._grammar.nullable[part]:
            low = 0
        below = self._branches[rest]
        if len(below) == 1 and below[0][0] == part:
            # Counts of one part add up, so a recursion such as s ::= "a" s* keeps a flat stack.
            _, more_low, more_high, further = below[0]
            if self.complete[rest] == (more_low == 0 and self.complete[further]):
                low, high, rest = low + more_low, min(high + more_high, UNBOUNDED), further
        return self._state(low == 0 and self.complete[rest], ((part, low, high, rest),))

    def _union(self, states: set[int], depth: int = 0) -> int:
        if len(states) < 2:
            return next(iter(states), DEAD)
        key = frozenset(states)
        union = self._unions.get(key)
        if union is None:
            rests: defaultdict[tuple[int, int, int], set[int]] = defaultdict(set)
            for state in states:
                self._work += len(self._branches[state])
                for part, low, high, rest in self._branches[state]:
                    rests[part, low, high].add(rest)
            if self._work > MAX_WORK or depth > _MAX_MERGE_DEPTH:
                raise TooAmbiguousError
            branches = [(*head, self._union(tails, depth + 1)) for head, tails in rests.items()]
            complete = any(self.complete[state] for state in states)
            union = self._unions[key] = self._state(complete, _with_counts_joined(branches))
        return union

    def _state(self, complete: bool, branches: tuple[_Branch, ...]) -> int:
        state = self._states.setdefault((complete, branches), len(self.complete))
        if state == len(self.complete):
            self.complete.append(complete)
            self._branches.append(branches)
        return state


def _with_counts_joined(branches: list[_Branch]) -> tuple[_Branch, ...]:
    """x{2,5} r | x{3,6} r is x{2,6} r: an ambiguous repeat costs one branch, not one a count."""
    joined: list[_Branch] = []
    for part, rest, low, high in sorted((p, r, low, high) for p, low, high, r in branches):
        if joined:
            last_part, last_low, last_high, last_rest = joined[-1]
            if (last_part, last_rest) == (part, rest) and low <= last_high + 1:
                joined[-1] = (part, last_low, max(high, last_high), rest)
                continue
        joined.append((part, low, high, rest))
    return tuple(joined)
