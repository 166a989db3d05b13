"""How long work reports on itself."""

from collections.abc import Callable

# Gets how much is done, and how much there is in all.
OnProgress = Callable[[int, int], object]


def unreported(*_: object) -> None:
    """In place of any callback that the caller does not give."""
