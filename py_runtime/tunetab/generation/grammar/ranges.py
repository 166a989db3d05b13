"""Sets of integers as inclusive ranges, and how a range is spelled digit by digit."""

from collections.abc import Iterable, Iterator

Range = tuple[int, int]
Ranges = tuple[Range, ...]

LAST_CHARACTER = 0x10FFFF
SURROGATES = (0xD800, 0xDFFF)


def merged(ranges: Iterable[Range]) -> Ranges:
    """Sorted, with no two ranges overlapping or touching."""
    result: list[Range] = []
    for low, high in sorted(ranges):
        if result and low <= result[-1][1] + 1:
            result[-1] = (result[-1][0], max(result[-1][1], high))
        else:
            result.append((low, high))
    return tuple(result)


def complement(ranges: Iterable[Range]) -> Ranges:
    """All other code points."""
    gaps, start = [], 0
    for low, high in merged([*ranges, (LAST_CHARACTER + 1, LAST_CHARACTER + 1)]):
        if start < low:
            gaps.append((start, low - 1))
        start = high + 1
    return tuple(gaps)


def without(ranges: Iterable[Range], removed: Iterable[Range]) -> Ranges:
    return complement([*complement(ranges), *removed])


def clipped(ranges: Iterable[Range], first: int, last: int) -> Ranges:
    return tuple((max(a, first), min(b, last)) for a, b in ranges if a <= last and b >= first)


def singles(characters: Iterable[str]) -> Ranges:
    return merged((ord(character), ord(character)) for character in characters)


def digit_ranges(low: int, high: int, *, base: int, width: int) -> Iterator[Ranges]:
    """Cuts low..high into blocks whose `width` digits each vary freely within a range.

    17..42 in base 10 gives [1][7-9], [2-3][0-9] and [4][0-2].
    """
    while low <= high:
        free = 0
        while free < width - 1 and low % base ** (free + 1) == 0:
            if low + base ** (free + 1) - 1 > high:
                break
            free += 1
        unit = base**free
        digits = [low // base**place % base for place in range(width - 1, free - 1, -1)]
        count = min(base - digits[-1], (high - low + 1) // unit)
        yield (
            *((digit, digit) for digit in digits[:-1]),
            (digits[-1], digits[-1] + count - 1),
            *[(0, base - 1)] * free,
        )
        low += count * unit
