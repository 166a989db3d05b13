"""Which examples each update sees. It follows from the seed and the step, so resume is exact."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from tunetab.errors import TunetabError
from tunetab.text.dataset import Example
from tunetab.training.job import TrainSettings
from tunetab.training.packing import Sample

# Independent random streams under one seed.
_SHUFFLE, _SPLIT = range(2)

_USUAL_EPOCHS, _MOST_EPOCHS = 3, 8
_ENOUGH_STEPS, _PLENTY_OF_STEPS = 100, 1000


def _permutation(count: int, *seed: int) -> list[int]:
    # Only RandomState's stream is frozen across numpy versions, and a resume may cross them.
    return [int(index) for index in np.random.RandomState(seed).permutation(count)]


def steps_per_epoch(examples: int, settings: TrainSettings) -> int:
    return math.ceil(examples / (settings.batch_size * settings.gradient_accumulation))


def count_steps(examples: int, settings: TrainSettings) -> int:
    if settings.steps is not None:
        return settings.steps
    per_epoch = steps_per_epoch(examples, settings)
    epochs = _default_epochs(per_epoch) if settings.epochs is None else settings.epochs
    # Rounded first, because 1.1 * 50 is a little over 55.
    return math.ceil(round(epochs * per_epoch, 9))


def _default_epochs(per_epoch: int) -> int:
    """A few rows need more passes to be learnt at all, and thousands gain little from a second."""
    enough = min(_MOST_EPOCHS, math.ceil(_ENOUGH_STEPS / max(per_epoch, 1)))
    affordable = min(_USUAL_EPOCHS, _PLENTY_OF_STEPS // max(per_epoch, 1))
    return max(enough, affordable)


class Batches:
    """An epoch visits every sample once; its last update takes whatever is left."""

    def __init__(self, samples: Sequence[Sample], settings: TrainSettings) -> None:
        self.samples = samples
        self._settings = settings
        self._update_size = settings.batch_size * settings.gradient_accumulation
        self._steps_per_epoch = steps_per_epoch(len(samples), settings)
        self._epoch_tokens = sum(len(sample.input_ids) for sample in samples)
        self._orders: dict[int, tuple[list[Sample], list[int]]] = {}

    def for_step(self, step: int) -> list[list[Sample]]:
        """The batches whose gradients make update `step`, which counts from 1."""
        epoch, place = divmod(step - 1, self._steps_per_epoch)
        order, _ = self._order(epoch)
        chosen = order[place * self._update_size : (place + 1) * self._update_size]
        size = self._settings.batch_size
        return [chosen[start : start + size] for start in range(0, len(chosen), size)]

    def tokens_through(self, step: int) -> int:
        """Tokens in the first `step` updates."""
        epoch, place = divmod(step, self._steps_per_epoch)
        _, running_tokens = self._order(epoch)
        return epoch * self._epoch_tokens + running_tokens[place * self._update_size]

    def _order(self, epoch: int) -> tuple[list[Sample], list[int]]:
        if epoch not in self._orders:
            order = list(self.samples)
            if self._settings.shuffle:
                indices = _permutation(len(order), self._settings.seed, _SHUFFLE, epoch)
                order = [order[index] for index in indices]
            running_tokens = list(accumulate((len(s.input_ids) for s in order), initial=0))
            # The step being queued may be an epoch ahead of the one being reported.
            self._orders = {e: kept for e, kept in self._orders.items() if e == epoch - 1}
            self._orders[epoch] = order, running_tokens
        return self._orders[epoch]


def split_validation(
    examples: Sequence[Example], settings: TrainSettings
) -> tuple[list[Example], list[Example]]:
    """(training, validation), each in file order. Related examples fall on one side."""
    if settings.validation_fraction == 0:
        return list(examples), []
    groups = _related_groups(examples)
    if len(groups) < 2:
        raise TunetabError(
            f"train.validation_fraction is {settings.validation_fraction}, but the data has only "
            "one distinct example. Set it to 0."
        )
    room = max(1, round(settings.validation_fraction * len(examples)))
    shuffled = [groups[index] for index in _permutation(len(groups), settings.seed, _SPLIT)]
    held: set[int] = set()
    for group in shuffled[:-1]:  # one always stays to train on
        if len(held) + len(group) <= room:
            held.update(group)
    if not held:
        smallest = min(shuffled, key=len)
        held = set(smallest)
    return (
        [example for index, example in enumerate(examples) if index not in held],
        [example for index, example in enumerate(examples) if index in held],
    )


def _related_groups(examples: Sequence[Example]) -> list[list[int]]:
    """Indices joined by equal tokens or by a shared row, as the turns of one conversation are."""
    parents = list(range(len(examples)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first_with: dict[tuple[object, ...], int] = {}
    for index, example in enumerate(examples):
        for trait in ((example.file, example.line, example.row), tuple(example.input_ids)):
            parents[root(index)] = root(first_with.setdefault(trait, index))
    groups: dict[int, list[int]] = {}
    for index in range(len(examples)):
        groups.setdefault(root(index), []).append(index)
    return list(groups.values())
