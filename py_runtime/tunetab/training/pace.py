"""How fast a run goes, and so when to save and how long is left."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from tunetab.training.events import Task

SAVE_SECONDS = 60.0
# Queueing ahead hides a few milliseconds. Beside slower steps it only delays a stop.
SLOW_STEP_SECONDS = 2.0
# The averages remember about this long, or this many steps if that is longer.
MEMORY_SECONDS = 30.0
MEMORY_STEPS = 10


class Pace:
    def __init__(
        self, *, save_seconds: float, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self._save_seconds = save_seconds
        self._clock = clock
        self._recorded = 0
        self._steps = self._tokens = self._seconds = 0.0  # sums in which old steps fade
        self._pauses: dict[Task, deque[float]] = defaultdict(lambda: deque(maxlen=MEMORY_STEPS))
        self.start()

    def start(self) -> None:
        """Steps begin now, with all earlier work saved."""
        self._step_began = self._saved_at = self._clock()

    def record_step(self, tokens: int) -> None:
        now = self._clock()
        seconds = max(now - self._step_began, 1e-4)  # browsers round their clocks
        fade = max(math.exp(-seconds / MEMORY_SECONDS), 1 - 1 / MEMORY_STEPS)
        if self._recorded == 1:
            fade = 0.0  # the first step also compiled the kernels
        self._steps = self._steps * fade + 1
        self._tokens = self._tokens * fade + tokens
        self._seconds = self._seconds * fade + seconds
        self._step_began = now
        self._recorded += 1

    @contextmanager
    def pausing(self, task: Task) -> Iterator[None]:
        """Marks time that is no part of any step's."""
        began = self._clock()
        yield
        self._step_began = self._clock()
        self._pauses[task].append(self._step_began - began)
        if task == "saving":
            self._saved_at = self._step_began

    @property
    def tokens_per_second(self) -> float:
        return self._tokens / self._seconds

    @property
    def steps_are_quick(self) -> bool:
        return self._recorded > 0 and self._step_seconds < SLOW_STEP_SECONDS

    def must_save_within(self, steps: int) -> bool:
        """Whether `steps` more would leave too much work unsaved."""
        unsaved = self._clock() - self._saved_at
        return unsaved + steps * self._step_seconds > self._save_seconds

    def seconds_left(self, *, tokens: int, pauses: Mapping[Task, int]) -> float:
        """`pauses` counts those still to come by step. Saves by time are reckoned here."""
        training = tokens / self.tokens_per_second
        timed_saves = training / max(self._save_seconds, self._step_seconds)
        counts = {**pauses, "saving": max(pauses.get("saving", 0), timed_saves)}
        return training + sum(
            counts.get(task, 0) * sum(seconds) / len(seconds)
            for task, seconds in self._pauses.items()
        )

    @property
    def _step_seconds(self) -> float:
        return self._seconds / self._steps if self._steps else 0.0
