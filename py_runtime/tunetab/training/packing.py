"""Training samples, and their packing into the rows of a micro-batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tunetab.errors import TunetabError
from tunetab.graph.program import Inputs, Variables
from tunetab.graph.tensor import Count, Tensor
from tunetab.graph.trace import declare_input
from tunetab.models.config import ModelConfig
from tunetab.models.layout import Ids, Layout, packed_rows
from tunetab.ops.rows import NO_ROW


@dataclass(frozen=True)
class Sample:
    """`target_ids[i]` follows `input_ids[i]`. A target outside the vocabulary carries no loss."""

    input_ids: Ids
    target_ids: Ids
    # If given, it must equal the number of targets that carry loss.
    supervised_count: int | None = None

    def __post_init__(self) -> None:
        if len(self.input_ids) != len(self.target_ids) or not len(self.input_ids):
            raise TunetabError(
                f"A sample needs as many targets as inputs, and at least one; this one has "
                f"{len(self.input_ids)} inputs and {len(self.target_ids)} targets."
            )

    @classmethod
    def from_labels(cls, input_ids: Ids, labels: Ids) -> "Sample":
        """From labels aligned with the inputs, as transformers takes them."""
        return cls(input_ids[:-1], labels[1:])


@dataclass(frozen=True)
class PackedBatch:
    """A micro-batch on the host: whole samples, end to end."""

    samples: Sequence[Sample]
    inputs: Inputs
    variables: Variables

    @property
    def rows(self) -> int:
        return int(self.variables["rows"])

    @property
    def supervised(self) -> int:
        return int(self.variables["supervised"])


@dataclass(frozen=True)
class TracedBatch:
    """The same micro-batch as a program sees it."""

    layout: Layout
    supervised_rows: Tensor
    # For each row, its place among the supervised ones or NO_ROW.
    supervised_places: Tensor
    targets: Tensor  # of the supervised rows

    @classmethod
    def declare(cls, capacity: int) -> "TracedBatch":
        rows, supervised = Count(capacity, "rows"), Count(capacity, "supervised")
        return cls(
            Layout.declare(capacity, max_positions=capacity),
            declare_input("supervised_rows", supervised, 1, "u32"),
            declare_input("supervised_places", rows, 1, "u32"),
            declare_input("targets", supervised, 1, "u32"),
        )


def pack(samples: Sequence[Sample], capacity: int, config: ModelConfig) -> list[PackedBatch]:
    """In order, each sample goes into the first micro-batch that has room."""
    groups: list[list[Sample]] = []
    room: list[int] = []
    for sample in samples:
        length = len(sample.input_ids)
        if length > capacity:
            raise TunetabError(
                f"A sample has {length} tokens, and the trainer was made for {capacity}. "
                "Create it with a larger max_length."
            )
        index = next((i for i, left in enumerate(room) if left >= length), len(room))
        if index == len(room):
            groups.append([])
            room.append(capacity)
        groups[index].append(sample)
        room[index] -= length
    return [_join(group, config) for group in groups]


def _join(samples: Sequence[Sample], config: ModelConfig) -> PackedBatch:
    inputs, variables = packed_rows([sample.input_ids for sample in samples])
    config.check_token_ids(inputs["tokens"])
    kept = []
    for sample in samples:
        ids = np.asarray(sample.target_ids, np.int64)
        kept.append(np.where(ids < config.vocab_size, ids, -1))
        count = np.count_nonzero(kept[-1] >= 0)
        if sample.supervised_count not in (None, count):
            raise TunetabError(
                f"A sample gives {sample.supervised_count} supervised tokens, but {count} of its "
                "targets are in the vocabulary."
            )
    targets = np.concatenate(kept)
    supervised = np.flatnonzero(targets >= 0)
    places = np.full(len(targets), NO_ROW, np.uint32)
    places[supervised] = np.arange(len(supervised))
    inputs |= {
        "supervised_rows": supervised,
        "supervised_places": places,
        "targets": targets[supervised],
    }
    return PackedBatch(samples, inputs, variables | {"supervised": len(supervised)})
