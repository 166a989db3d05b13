"""Which examples each update sees. It follows from the seed and the step, so resume is exact."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from tunetab.training.packing import Unit
from tunetab.training.sections import TrainSettings

# Independent random streams under one seed. 1 is the validation split's.
_MAIN_STREAM, _REPLAY_STREAM = 0, 2

_USUAL_EPOCHS, _MOST_EPOCHS = 3, 8
_ENOUGH_STEPS, _PLENTY_OF_STEPS = 100, 1000


def steps_per_epoch(examples: int, settings: TrainSettings) -> int:
    return math.ceil(examples / settings.update_size)


def count_steps(examples: int, settings: TrainSettings) -> int:
    """`examples` leaves out replay data and those held out."""
    if settings.steps is not None:
        return settings.steps
    per_epoch = steps_per_epoch(examples, settings)
    epochs = _default_epochs(per_epoch) if settings.epochs is None else settings.epochs
    return _ceil(epochs * per_epoch)


def _default_epochs(per_epoch: int) -> int:
    """A few rows need more passes to be learnt at all, and thousands gain little from a second."""
    enough = min(_MOST_EPOCHS, math.ceil(_ENOUGH_STEPS / max(per_epoch, 1)))
    affordable = min(_USUAL_EPOCHS, _PLENTY_OF_STEPS // max(per_epoch, 1))
    return max(enough, affordable)


def _ceil(product: float) -> int:
    # Rounded first, because 1.1 * 50 is a little over 55.
    return math.ceil(round(product, 9))


class Item(NamedTuple):
    """An example, and how it is trained."""

    tokens: int
    unit: Callable[[], Unit]  # made when needed, so that the data is not held twice
    strength: float = 1.0  # of the adapter
    twin: "Item | None" = None  # the same without its system prompt
    twin_chance: float = 0.0

    @classmethod
    def of(cls, unit: Unit) -> Self:
        return cls(unit.tokens, lambda: unit)

    @property
    def most_tokens(self) -> int:
        return max(self.tokens, self.twin.tokens) if self.twin else self.tokens


class Update(NamedTuple):
    batches: list[list[Unit]]
    strengths: list[float]  # of the adapter, for each batch

    @classmethod
    def of(cls, batches: Iterable[Sequence[Item]]) -> Self:
        """A batch is parted where its items differ in strength."""
        update = cls([], [])
        for batch in batches:
            for strength in dict.fromkeys(item.strength for item in batch):
                update.batches.append([item.unit() for item in batch if item.strength == strength])
                update.strengths.append(strength)
        return update


class Batches:
    """An epoch visits every main item once; its last update takes whatever is left.

    Replay items join every update in proportion, and go round at their own pace.
    """

    def __init__(
        self, main: Sequence[Item], settings: TrainSettings, *, replay: Sequence[Item] = ()
    ) -> None:
        self._settings = settings
        self._main = _Cycle(main, settings, _MAIN_STREAM)
        self._replay = _Cycle(replay, settings, _REPLAY_STREAM)
        self._ratio = settings.replay_ratio if replay else 0.0
        self._steps_per_epoch = steps_per_epoch(len(main), settings)

    def for_step(self, step: int) -> Update:
        """`step` counts from 1."""
        size, end = self._settings.batch_size, self._seen(step)
        spans = [
            (start, min(start + size, end)) for start in range(self._seen(step - 1), end, size)
        ]
        return Update.of(
            self._main.take(*span) + self._replay.take(*map(self._replayed, span)) for span in spans
        )

    def epochs_through(self, step: int) -> float:
        return self._seen(step) / len(self._main.items)

    def tokens_through(self, step: int) -> int:
        """Tokens in the first `step` updates, if no system prompt were dropped."""
        seen = self._seen(step)
        return self._main.tokens_before(seen) + self._replay.tokens_before(self._replayed(seen))

    def most_batch_tokens(self) -> int:
        size = self._settings.batch_size
        main = sorted(item.most_tokens for item in self._main.items)[-size:]
        longest_replay = max((item.most_tokens for item in self._replay.items), default=0)
        return sum(main) + self._replayed(size) * longest_replay

    def _seen(self, step: int) -> int:
        epoch, place = divmod(step, self._steps_per_epoch)
        return epoch * len(self._main.items) + place * self._settings.update_size

    def _replayed(self, seen: int) -> int:
        return _ceil(self._ratio * seen)


class _Cycle:
    """Items without end: pass after pass, each with its own order and dropped system prompts."""

    def __init__(self, items: Sequence[Item], settings: TrainSettings, stream: int) -> None:
        self.items = items
        self._shuffle = settings.shuffle
        self._seed = settings.seed, stream
        self._passes: dict[int, tuple[list[Item], list[int]]] = {}

    def take(self, start: int, stop: int) -> list[Item]:
        places = (divmod(position, len(self.items)) for position in range(start, stop))
        return [self._pass(number)[0][place] for number, place in places]

    def tokens_before(self, position: int) -> int:
        if not position:
            return 0
        number, place = divmod(position, len(self.items))
        _, running_tokens = self._pass(number)
        return number * running_tokens[-1] + running_tokens[place]

    def _pass(self, number: int) -> tuple[list[Item], list[int]]:
        if number not in self._passes:
            # Only RandomState's stream is frozen across numpy versions, which a resume may cross.
            random = np.random.RandomState((*self._seed, number))
            shuffled = [self.items[index] for index in random.permutation(len(self.items))]
            order = shuffled if self._shuffle else self.items
            seen = [
                item.twin if item.twin and draw < item.twin_chance else item
                for item, draw in zip(order, random.random_sample(len(order)), strict=True)
            ]
            running_tokens = list(accumulate((item.tokens for item in order), initial=0))
            # The step being queued may be a pass ahead of the one being reported.
            self._passes = {n: kept for n, kept in self._passes.items() if n == number - 1}
            self._passes[number] = seen, running_tokens
        return self._passes[number]
