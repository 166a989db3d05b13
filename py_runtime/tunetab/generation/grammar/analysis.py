"""What matching needs to know of each expression before it reads any text."""

from collections.abc import Iterator

from tunetab.errors import TunetabError
from tunetab.generation.grammar.expressions import Expressions, Kind


class Analysis:
    """Lists indexed by expression. Refuses left recursion.

    productive: matches some text.   nullable: matches the empty text.
    first: the bytes that can start a match, as a bit set. It is empty for what is not productive,
        so matching never enters a branch that cannot be finished.
    rank: lower than the rank of every expression that a match of this one can start with.
    """

    def __init__(self, expressions: Expressions, root: int) -> None:
        self.table, self.root = expressions.table, root
        self._rule_names = expressions.rule_names
        self._users: list[list[int]] = [[] for _ in self.table]
        for index, expression in enumerate(self.table):
            for part in expression.parts:
                self._users[part].append(index)
        self.productive = self._derivable(with_bytes=True)
        self.nullable = self._derivable(with_bytes=False)
        self.first = [expression.byte_set for expression in self.table]
        self.rank = [0] * len(self.table)
        for position, index in enumerate(self._leaves_first()):
            self.rank[index] = -position
            if self.productive[index]:
                for part in self._openers(index):
                    self.first[index] |= self.first[part]

    def _derivable(self, *, with_bytes: bool) -> list[bool]:
        missing = []  # How many more of its parts each expression waits for.
        for kind, parts, _, low, _ in self.table:
            if kind is Kind.BYTE:
                missing.append(0 if with_bytes else 1)
            else:
                missing.append(len(parts) if kind is Kind.SEQUENCE else min(low, 1))
        ready = [index for index, count in enumerate(missing) if count == 0]
        while ready:
            for user in self._users[ready.pop()]:
                missing[user] -= 1
                if missing[user] == 0:
                    ready.append(user)
        return [count <= 0 for count in missing]

    def _openers(self, index: int) -> tuple[int, ...]:
        kind, parts = self.table[index][:2]
        return (
            parts[:1] if kind is Kind.SEQUENCE and parts and not self.nullable[parts[0]] else parts
        )

    def _leaves_first(self) -> Iterator[int]:
        done: set[int] = set()
        for start in range(len(self.table)):
            path = {} if start in done else {start: iter(self._openers(start))}
            while path:
                part = next(path[next(reversed(path))], None)
                if part is None:
                    index, _ = path.popitem()
                    done.add(index)
                    yield index
                elif part in path:
                    indices = list(path)
                    raise self._left_recursion(indices[indices.index(part) :])
                elif part not in done:
                    path[part] = iter(self._openers(part))

    def _left_recursion(self, cycle: list[int]) -> TunetabError:
        names = [self._rule_names[index] for index in cycle if index in self._rule_names]
        loop = " -> ".join([*names, names[0]])
        return TunetabError(
            f"The grammar has left recursion that cannot be matched: {loop} comes back to its "
            "start with no text read. Write the repetition with * or +."
        )
