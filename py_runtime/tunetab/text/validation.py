"""Keeps what a model is validated on apart from what it is trained on."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from tunetab.errors import TunetabError
from tunetab.text.example import Example, answer_ends
from tunetab.text.report import RowNote
from tunetab.text.rows import Place
from tunetab.text.steps import Steps

_SPLIT_STREAM = 1  # apart from the other random streams under a run's seed
_SPLIT_PASSES = 4  # over the examples

_Ids = tuple[int, ...]


def split_validation(
    examples: Sequence[Example], *, fraction: float, seed: int
) -> Steps[tuple[list[Example], list[Example]]]:
    """(training, validation), each in file order. No validation example is trained on."""
    if fraction == 0:
        return list(examples), []
    progress = ((step // _SPLIT_PASSES, len(examples)) for step in count())
    lessons = []
    for example in examples:
        lessons.append(_through_each_answer(example))
        yield next(progress)
    groups = yield from _related_groups(examples, lessons, progress)
    # Only RandomState's stream is frozen across numpy versions, and a resume may cross them.
    order = np.random.RandomState((seed, _SPLIT_STREAM)).permutation(len(groups))
    shuffled = [groups[index] for index in order]
    room, held = max(1, round(fraction * len(examples))), set[int]()
    for group in shuffled[:-1]:  # one always stays to train on
        if len(held) + len(group) <= room:
            held.update(group)
    if not held and len(groups) > 1:
        smallest = min(shuffled, key=len)
        held.update(smallest)

    # Rows that only open alike are not related, but their first turns may be examples.
    trained = set[_Ids]()
    for index, each in enumerate(lessons):
        if index not in held:
            trained.update(each)
        yield next(progress)
    held = {index for index in held if trained.isdisjoint(_whole(examples[index]))}
    if not held:
        raise TunetabError(
            f"train.validation_fraction is {fraction}, but the data has only one distinct "
            "example. Set it to 0."
        )
    return (
        [example for index, example in enumerate(examples) if index not in held],
        [example for index, example in enumerate(examples) if index in held],
    )


def without_overlap(
    validation: Sequence[Example], training: Sequence[Example]
) -> Steps[tuple[list[Example], list[RowNote]]]:
    """For a separate file: its examples that are not trained on, and a note on each other row."""
    trained = set[_Ids]()
    for done, example in enumerate(training):
        trained.update(_through_each_answer(example))
        yield done, len(training)
    kept, notes = [], dict[RowNote, None]()
    for example in validation:
        if trained.isdisjoint(_whole(example)):
            kept.append(example)
        else:
            reason = "It is in the training data too, so it is left out of validation."
            notes[Place(example.file, example.line, example.row).note(reason)] = None
    if validation and not kept:
        raise TunetabError(
            "Every row of the validation data is in the training data too. Choose other rows."
        )
    return kept, list(notes)


def _whole(example: Example) -> list[_Ids]:
    return [tuple(side.input_ids) for side in example.sequences]


def _through_each_answer(example: Example) -> list[_Ids]:
    lessons = []
    for side in example.sequences:
        lessons.append(ids := tuple(side.input_ids))
        if len(side.answers) > 1:
            lessons += [ids[:end] for end in answer_ends(side.labels)[:-1]]
    return lessons


def _related_groups(
    examples: Sequence[Example], lessons: list[list[_Ids]], progress: Iterator[tuple[int, int]]
) -> Steps[list[list[int]]]:
    """The examples of a row, with those of every row that repeats it or goes on from it."""
    parents = list(range(len(examples)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    last_of_row = {(x.file, x.line, x.row): index for index, x in enumerate(examples)}
    row_ending: dict[_Ids, int] = {}
    for index in last_of_row.values():
        row_ending |= dict.fromkeys(_whole(examples[index]), index)
        yield next(progress)
    for index, example in enumerate(examples):
        related = [row for ids in lessons[index] if (row := row_ending.get(ids)) is not None]
        for other in [last_of_row[example.file, example.line, example.row], *related]:
            parents[root(index)] = root(other)
        yield next(progress)
    groups: dict[int, list[int]] = {}
    for index in range(len(examples)):
        groups.setdefault(root(index), []).append(index)
    return list(groups.values())
