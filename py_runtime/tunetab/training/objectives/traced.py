"""The micro-batch and the models, as an objective sees them while it is traced."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tunetab.errors import TunetabError
from tunetab.graph.program import Inputs, Variables
from tunetab.graph.tensor import Count, Tensor
from tunetab.graph.trace import Trace, current_trace, declare_input
from tunetab.models.decoder import Decoder
from tunetab.models.layout import Layout
from tunetab.models.model import Model
from tunetab.ops.divergence import divergence
from tunetab.ops.rows import select_rows
from tunetab.ops.vocabulary import target_log_probs
from tunetab.training.objectives.levels import Level, Levels
from tunetab.training.objectives.values import Values

# Keeps the names of an objective's inputs apart from the trainer's.
_OWN = "objective:"


@dataclass(frozen=True)
class TracedBatch:
    layout: Layout
    supervised_rows: Tensor
    # For each row, its place among the supervised ones or NO_ROW.
    supervised_places: Tensor
    targets: Tensor  # of the supervised rows
    levels: Levels

    @classmethod
    def declare(cls, capacity: int, *, pairs: bool) -> Self:
        layout = Layout.declare(capacity, max_positions=capacity)
        supervised = Count(capacity, "supervised")
        return cls(
            layout,
            declare_input("supervised_rows", supervised, 1, "u32"),
            declare_input("supervised_places", layout.tokens.rows, 1, "u32"),
            declare_input("targets", supervised, 1, "u32"),
            Levels.declare(supervised, layout.segments.rows, pairs=pairs),
        )

    def input(self, name: str, *, per: Level = "token") -> Values:
        """The array that `prepare_batch` gives under this name."""
        if per not in self.levels.shares:
            known = " or ".join(map(repr, self.levels.shares))
            raise TunetabError(f"An input of this objective is per {known}, not {per!r}.")
        return Values(self.input_like(name, self.levels.shares[per]), per, self.levels)

    def input_like(self, name: str, like: Tensor) -> Tensor:
        """As `input`, with the shape of any tensor."""
        known = current_trace().inputs.get(_OWN + name)
        if known is not None and known.shape != like.shape:
            raise TunetabError(f"The input {name!r} was already asked for with another shape.")
        return known or declare_input(_OWN + name, *like.shape)


def own_inputs(trace: Trace, given: Mapping[str, ArrayLike], variables: Variables) -> Inputs:
    """What `prepare_batch` gave, checked: a short array would leave stale values on the GPU."""
    inputs = {}
    for key, tensor in trace.inputs.items():
        if not key.startswith(_OWN):
            continue
        name, rows = key.removeprefix(_OWN), tensor.rows.value(variables)
        if name not in given:
            raise TunetabError(
                f"The objective reads {name!r}, which prepare_batch() does not give."
            )
        inputs[key] = array = np.asarray(given[name], np.float32)
        if array.size != rows * tensor.width:
            raise TunetabError(
                f"The objective's prepare_batch() gives {array.size} values for {name!r}, and this "
                f"micro-batch needs {rows * tensor.width}."
            )
    return inputs


@dataclass(frozen=True)
class TracedModel:
    """A model on one micro-batch. It runs at most once, however often it is asked."""

    decoder: Decoder
    batch: TracedBatch
    teacher_model: Model | None = None

    @cached_property
    def layer_outputs(self) -> list[Tensor]:
        """[rows, hidden size] after each layer."""
        seen: dict[str, Tensor] = {}
        replace(self.decoder, observe=seen.setdefault)(self.batch.layout)
        return [seen[f"model.layers.{i}"] for i in range(self.decoder.model.config.layers)]

    @cached_property
    def hidden(self) -> Tensor:
        """[supervised tokens, hidden size]: the final-normed states that predict them."""
        batch, states = self.batch, self.layer_outputs[-1]
        supervised = select_rows(states, batch.supervised_rows, batch.supervised_places)
        return self.decoder.final_norm(supervised)

    @cached_property
    def reference(self) -> "TracedModel":
        """The same weights with the adapter off."""
        return TracedModel(Decoder(self.decoder.model), self.batch)

    @cached_property
    def teacher(self) -> "TracedModel":
        if self.teacher_model is None:
            raise TunetabError("There is no teacher. Name one in objective.teacher.name_or_path.")
        return TracedModel(Decoder(self.teacher_model), self.batch)

    @cached_property
    def _log_probs(self) -> Tensor:
        return target_log_probs(self.hidden, self.decoder.model.head, self.batch.targets)

    def log_probs(self) -> Values:
        """log p of each supervised token."""
        return Values(self._log_probs, "token", self.batch.levels)

    def divergence_from(self, other: "TracedModel", *, temperature: float = 1.0) -> Values:
        """KL(other || self) over the whole vocabulary, at each supervised token."""
        if other.decoder.adapter is not None:
            raise TunetabError("A divergence is from model.teacher or from model.reference.")
        if not 0 < temperature < math.inf:
            raise TunetabError(f"The temperature must be above 0, not {temperature}.")
        theirs = other.hidden, other.decoder.model.head
        values = divergence(self.hidden, self.decoder.model.head, *theirs, temperature=temperature)
        return Values(values, "token", self.batch.levels)
