"""Progress on stderr: a bar on a terminal, an occasional plain line in a log."""

import os
import sys
import time
from contextlib import ExitStack
from typing import NoReturn, Self

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 5.0


def tell(message: str) -> None:
    """A line on stderr. The work goes on if its reader has gone, as `tee` has after Ctrl-C."""
    try:
        print(message, file=sys.stderr, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


class Progress:
    """An `on_progress(done, total)` callback, and a context manager that clears its bar.

    Nothing is shown until the first call, so work that turns out to be cached stays silent.
    """

    def __init__(self, label: str, *, unit: str = "B") -> None:
        self._label = label
        self._unit = unit
        self._bar: tqdm[NoReturn] | None = None
        self._last_logged: float | None = None
        self._logged_done: int | None = None

    def __call__(self, done: int, total: int, note: str = "") -> None:
        if sys.stderr.isatty():
            self._draw(done, total, note)
        else:
            self._log(done, total, note)

    def _draw(self, done: int, total: int, note: str) -> None:
        if self._bar is None:
            self._bar = tqdm(
                desc=self._label,
                initial=done,
                total=total,
                unit=self._unit,
                unit_scale=self._unit == "B",
                dynamic_ncols=True,
                leave=False,
            )
        self._bar.total = total
        self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(done - self._bar.n)

    def _log(self, done: int, total: int, note: str) -> None:
        now = time.monotonic()
        due = self._last_logged is None or now - self._last_logged >= LOG_INTERVAL_SECONDS
        if done == self._logged_done or not (due or done == total):
            return
        self._last_logged, self._logged_done = now, done
        if not total:
            amount = "waiting"
        elif self._unit == "B":
            amount = f"{tqdm.format_sizeof(done, 'B')} of {tqdm.format_sizeof(total, 'B')}"
        else:
            amount = f"{self._unit} {done:,} of {total:,}"
        tell(f"{self._label}: {amount}{', ' if note else ''}{note}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()


class RowProgress:
    """An `on_progress` for `read_run_data`, with a bar for each file in turn."""

    def __init__(self) -> None:
        self._open = ExitStack()
        self._current: tuple[str, Progress] | None = None

    def __call__(self, name: str, done: int, total: int) -> None:
        if self._current is None or self._current[0] != name:
            self._open.close()
            self._current = name, self._open.enter_context(Progress(f"Reading {name}", unit="row"))
        self._current[1](done, total)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()
