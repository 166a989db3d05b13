"""How fast a GPU works, learnt from the time between submitting work and reading a result."""

import time
from collections.abc import Callable

# Windows resets a GPU after 2 s in one submission, and the desktop waits on it far sooner.
_SUBMISSION_SECONDS = 0.05


class Pace:
    """Work is in floating-point operations."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock = clock
        self._per_second = 2e11  # a slow GPU's
        self._unread = 0.0
        self._unread_since = self._last_read = 0.0

    @property
    def submission_work(self) -> float:
        """The most that one submission should hold."""
        return self._per_second * _SUBMISSION_SECONDS

    def submitted(self, work: float) -> None:
        if not self._unread:
            self._unread_since = self._clock()
        self._unread += work

    def reading(self) -> Callable[[object], None]:
        """The callback for a read that starts now."""
        work, since, self._unread = self._unread, self._unread_since, 0.0

        def arrived(_: object) -> None:
            now = self._clock()
            # Small work, such as a decoded token, is bound by latency and says nothing.
            if work > self.submission_work:
                measured = work / max(now - max(since, self._last_read), 1e-3)
                # Work queued behind a read that was collected late looks instant.
                queued = since < self._last_read
                self._per_second = min(measured, 4 * self._per_second) if queued else measured
            self._last_read = now

        return arrived
