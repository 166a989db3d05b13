"""Checked before JSON is parsed: in a tab, a parser that overflows the stack ends Python."""

import re
from itertools import accumulate

MOST_LEVELS = 128

_NOT_BRACKETS = re.compile(rb'(?:"[^"\\]*+(?:\\.[^"\\]*+)*+"?+|[^"\[\]{}]++)++', re.DOTALL)


def shallow(data: bytes) -> bytes:
    """The same JSON, unless it is nested too deeply. Raises ValueError, as a parser does."""
    steps = (1 if bracket in b"[{" else -1 for bracket in _NOT_BRACKETS.sub(b"", data))
    if any(depth > MOST_LEVELS for depth in accumulate(steps)):
        raise ValueError(f"it is nested more than {MOST_LEVELS} deep")
    return data
