"""The stages of an objective.

An update runs them in order: prepare_batch, forward, compute_loss, backward_targets, the backward
pass, clipping, the optimiser, metrics, cleanup. The three in the middle are traced once and
replayed on the GPU for every micro-batch; the others run on the host each time.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tunetab.errors import TunetabError
from tunetab.graph.tensor import Tensor
from tunetab.graph.trace import declare_constant
from tunetab.training.objectives.teacher import Teacher
from tunetab.training.objectives.traced import TracedBatch, TracedModel
from tunetab.training.objectives.values import Mean, Values
from tunetab.training.optimizer import MAX_TOTALS
from tunetab.training.packing import PackedBatch, Pair, Unit


class Loss:
    """What is minimised, and other means to report by name. Values stand for their mean."""

    def __init__(
        self, value: Mean | Values, components: Mapping[str, Mean | Values] | None = None
    ) -> None:
        self.value = _mean("The loss", value)
        self.components = {
            str(name): _mean(f"The component {name!r}", x) for name, x in (components or {}).items()
        }
        if len(self.components) >= MAX_TOTALS:
            raise TunetabError(f"A loss may have {MAX_TOTALS - 1} components at most.")

    @classmethod
    def of(cls, result: "Loss | Mean | Values") -> "Loss":
        return result if isinstance(result, Loss) else cls(result)


def _mean(what: str, value: object) -> Mean:
    if not isinstance(value, Mean | Values):
        raise TunetabError(f"{what} must be computed from the model's values, and is {value!r}.")
    return value.mean() if isinstance(value, Values) else value


class Seed:
    """A gradient that the backward pass starts from, in every micro-batch.

    A mean takes a number, values take values, and a tensor takes a tensor of its shape.
    """

    def __init__(self, target: Mean | Values | Tensor, gradient: float | Values | Tensor) -> None:
        self.tensor: Tensor
        self.gradient: Tensor
        if isinstance(target, Mean) and isinstance(gradient, int | float):
            self.tensor, self.gradient = target.tensor, declare_constant(np.array([[gradient]]))
        elif (
            isinstance(target, Values)
            and isinstance(gradient, Values)
            and target.per == gradient.per
        ):
            self.tensor, self.gradient = target.tensor, gradient.tensor
        elif (
            isinstance(target, Tensor)
            and isinstance(gradient, Tensor)
            and target.shape == gradient.shape
        ):
            self.tensor, self.gradient = target, gradient
        else:
            raise TunetabError(
                "A seed is a mean with a number, values with values of the same kind, or a "
                "tensor with one of its shape."
            )


class Objective(ABC):
    # Whether it trains on chosen/rejected pairs, or on single examples.
    takes_pairs = False
    default_lr = 5e-4
    teacher: Teacher | None = None

    @property
    def name(self) -> str:
        return type(self).__name__

    def prepare_batch(
        self, batch: PackedBatch, update: Sequence[PackedBatch]
    ) -> Mapping[str, ArrayLike]:
        """The arrays that `TracedBatch.input` reads. `batch` is one of `update`."""
        return {}

    @abstractmethod
    def forward(self, model: TracedModel, batch: TracedBatch) -> Any:
        """Whatever `compute_loss` needs."""

    @abstractmethod
    def compute_loss(self, state: Any, batch: TracedBatch) -> Loss | Mean | Values: ...

    def backward_targets(self, state: Any, loss: Loss, batch: TracedBatch) -> Sequence[Seed]:
        return [Seed(loss.value, 1.0)]

    def metrics(self, loss: float, components: Mapping[str, float]) -> Mapping[str, float | None]:
        """More to report beside the components, from the numbers of a finished update."""
        return {}

    def cleanup(self) -> None:  # noqa: B027 - optional, like the other stages with a body
        """Ends each update or evaluation, also one that failed."""


def check_units(objective: Objective, units: Iterable[Unit]) -> None:
    kinds = {isinstance(unit, Pair) for unit in units}
    if len(kinds) > 1:
        raise TunetabError(
            "The data mixes chosen/rejected pairs with other examples, and an objective trains on "
            "one kind. Train on them in two runs."
        )
    if objective.takes_pairs and False in kinds:
        raise TunetabError(
            f"The objective {objective.name} compares a chosen answer with a rejected one, and "
            "the data has no such pairs. Give rows with chosen and rejected, or use sft."
        )
    if not objective.takes_pairs and True in kinds:
        raise TunetabError(
            f"The data holds chosen/rejected pairs, and the objective {objective.name} trains on "
            "single examples. Use orpo, dpo or simpo, or code with takes_pairs = True."
        )


def finite_metrics(metrics: Mapping[str, object]) -> dict[str, float]:
    """Leaves out None and what is not finite, for which JSON and the charts have no place."""
    kept = {}
    for name, value in metrics.items():
        if not isinstance(value, Real | None):
            raise TunetabError(f"The metric {name!r} must be a number or None, not {value!r}.")
        if value is not None and math.isfinite(value):
            kept[str(name)] = float(value)
    return kept
