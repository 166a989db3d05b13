"""Training samples, and their packing into the rows of a micro-batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tunetab.errors import TunetabError
from tunetab.graph.program import Inputs, Variables
from tunetab.models.config import ModelConfig
from tunetab.models.layout import Ids, packed_rows
from tunetab.ops.rows import NO_ROW


@dataclass(frozen=True)
class Sample:
    """`target_ids[i]` follows `input_ids[i]`. A target outside the vocabulary carries no loss."""

    input_ids: Ids
    target_ids: Ids
    # If given, it must equal the number of targets that carry loss.
    supervised_count: int | None = None
    # Of each target in the loss, which is a weighted mean. None weighs all alike.
    weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if len(self.input_ids) != len(self.target_ids) or not len(self.input_ids):
            raise TunetabError(
                f"A sample needs as many targets as inputs, and at least one; this one has "
                f"{len(self.input_ids)} inputs and {len(self.target_ids)} targets."
            )
        if self.weights is not None and (
            len(self.weights) != self.tokens or not all(0 <= x < math.inf for x in self.weights)
        ):
            raise TunetabError(
                f"A sample of {self.tokens} targets needs as many weights, each finite and at "
                "least 0."
            )

    @classmethod
    def from_labels(cls, input_ids: Ids, labels: Ids, *, prompt_weight: float = 0.0) -> "Sample":
        """From labels aligned with the inputs, as transformers takes them.

        With a `prompt_weight`, the tokens that have no label are targets too, of that weight.
        """
        if not prompt_weight:
            return cls(input_ids[:-1], labels[1:])
        pairs = list(zip(input_ids[1:], labels[1:], strict=True))
        return cls(
            input_ids[:-1],
            [token if label < 0 else label for token, label in pairs],
            weights=[prompt_weight if label < 0 else 1.0 for _, label in pairs],
        )

    @property
    def samples(self) -> tuple["Sample"]:
        return (self,)

    @property
    def tokens(self) -> int:
        return len(self.input_ids)


@dataclass(frozen=True)
class Pair:
    """Two answers to one prompt, each with that prompt before it. Packing never parts them."""

    chosen: Sample
    rejected: Sample

    def __post_init__(self) -> None:
        if any(sample.weights is not None for sample in self.samples):
            raise TunetabError(
                "Chosen/rejected pairs are compared by their answers alone, so their tokens take "
                "no weights. Leave mask_min_value at 0."
            )

    @property
    def samples(self) -> tuple[Sample, Sample]:
        return self.chosen, self.rejected

    @property
    def tokens(self) -> int:
        return self.chosen.tokens + self.rejected.tokens


# What a batch is made of.
Unit = Sample | Pair


@dataclass(frozen=True)
class PackedBatch:
    """A micro-batch on the host: whole samples, end to end, each chosen one before its rejected."""

    samples: Sequence[Sample]
    inputs: Inputs
    variables: Variables
    weights: NDArray[np.float64]  # of the supervised tokens
    counts: NDArray[np.int64]  # of supervised tokens, in each sample

    @property
    def rows(self) -> int:
        return int(self.variables["rows"])

    @property
    def supervised(self) -> int:
        return int(self.variables["supervised"])

    @property
    def targets(self) -> NDArray[np.int64]:
        """The ids of the supervised tokens."""
        return self.inputs["targets"]


def pack(units: Sequence[Unit], capacity: int, config: ModelConfig) -> list[PackedBatch]:
    """In order, each sample or pair goes into the first micro-batch that has room."""
    groups: list[list[Sample]] = []
    room: list[int] = []
    for unit in units:
        length = unit.tokens
        if length > capacity:
            raise TunetabError(
                f"A {'pair' if isinstance(unit, Pair) else 'sample'} has {length} tokens, and the "
                f"trainer was made for {capacity}. Create it with a larger max_length."
            )
        index = next((i for i, left in enumerate(room) if left >= length), len(room))
        if index == len(room):
            groups.append([])
            room.append(capacity)
        groups[index] += unit.samples
        room[index] -= length
    return [_join(group, config) for group in groups]


def _join(samples: Sequence[Sample], config: ModelConfig) -> PackedBatch:
    inputs, variables = packed_rows([sample.input_ids for sample in samples])
    config.check_token_ids(inputs["tokens"])
    targets = np.concatenate([np.asarray(sample.target_ids, np.int64) for sample in samples])
    weights = np.concatenate(
        [np.ones(x.tokens) if x.weights is None else np.asarray(x.weights) for x in samples]
    )
    carries_loss = (targets >= 0) & (targets < config.vocab_size) & (weights > 0)
    counts = np.add.reduceat(carries_loss, inputs["segments"][:, 0], dtype=np.int64)
    for sample, count in zip(samples, counts, strict=True):
        if sample.supervised_count not in (None, count):
            raise TunetabError(
                f"A sample gives {sample.supervised_count} supervised tokens, but {count} of its "
                "targets carry loss."
            )
    supervised = np.flatnonzero(carries_loss)
    places = np.full(len(targets), NO_ROW, np.uint32)
    places[supervised] = np.arange(len(supervised))
    inputs |= {
        "supervised_rows": supervised,
        "supervised_places": places,
        "targets": targets[supervised],
    }
    variables |= {"supervised": len(supervised)}
    return PackedBatch(samples, inputs, variables, weights[supervised].astype(np.float64), counts)
