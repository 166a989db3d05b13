"""How many steps to keep in flight. Steps go in bursts, and a burst is read back as one."""

import math
from collections import deque

LONGEST_BURST = 128
# A readback costs the host a share of this that does not matter. Much longer bursts would only
# waste more steps after a stop.
_BURST_SECONDS = 0.004
# Firefox delivers readbacks in clumps, so one gap between arrivals says little.
_ARRIVALS_KEPT = 5


class Pace:
    def __init__(self, *, software: bool) -> None:
        # A software adapter shares the processor with the host, so running ahead gains nothing.
        self.bursts_in_flight = 1 if software else 2
        self.readback_seconds = 0.0
        self._step_seconds = math.inf
        self._arrivals: deque[tuple[float, int]] = deque(maxlen=_ARRIVALS_KEPT)

    @property
    def burst(self) -> int:
        """Enough steps that the GPU is still busy with one burst when the one before arrives.

        While the GPU waits for readbacks, steps seem slower than they are, but only so much that
        this still grows until it waits no more.
        """
        if self.bursts_in_flight == 1:
            return 1
        steps = max(1.5 * self.readback_seconds, _BURST_SECONDS) / self._step_seconds
        return max(1, math.ceil(min(steps, LONGEST_BURST)))

    def restart(self) -> None:
        """After a pause, which is not the time of any step."""
        self._arrivals.clear()

    def arrived(self, steps: int, *, at: float) -> None:
        self._arrivals.append((at, steps))
        (began, _), *later = self._arrivals
        # Until two bursts have followed the first, they may all have come in one clump.
        if len(later) >= 2 and at > began:
            self._step_seconds = (at - began) / sum(count for _, count in later)
