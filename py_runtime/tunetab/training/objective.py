"""What a trainer minimises.

An update runs these stages in order: prepare_batch, forward, compute_loss, backward_targets, the
backward pass, clipping, the optimiser, metrics, cleanup. The three that take tensors are traced
once and replayed on the GPU for every micro-batch; the others run on the host each time.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tunetab.graph.program import Inputs
from tunetab.graph.tensor import Tensor
from tunetab.graph.trace import declare_constant, declare_input
from tunetab.models.decoder import Decoder
from tunetab.ops.reduce import weighted_sum
from tunetab.ops.rows import select_rows
from tunetab.ops.vocabulary import target_log_probs
from tunetab.training.packing import PackedBatch, TracedBatch

ForwardState = Mapping[str, Tensor]


@dataclass(frozen=True)
class Loss:
    """[1, 1] tensors. Each is summed over an update's micro-batches, and so are the gradients."""

    value: Tensor
    components: Mapping[str, Tensor] = field(default_factory=dict)


class Seed(NamedTuple):
    tensor: Tensor
    gradient: Tensor


class Objective(ABC):
    def prepare_batch(self, batch: PackedBatch, update: Sequence[PackedBatch]) -> Inputs:
        """Arrays for the inputs that this objective declares. `batch` is one of `update`."""
        return {}

    @abstractmethod
    def forward(self, decoder: Decoder, batch: TracedBatch) -> ForwardState: ...

    @abstractmethod
    def compute_loss(self, state: ForwardState, batch: TracedBatch) -> Loss: ...

    def backward_targets(self, state: ForwardState, loss: Loss) -> Sequence[Seed]:
        """The tensors that the backward pass starts from."""
        return [Seed(loss.value, declare_constant(np.ones((1, 1))))]

    def metrics(self, loss: float, components: Mapping[str, float]) -> Mapping[str, float]:
        return components

    def cleanup(self) -> None:  # noqa: B027 - optional, like the other stages with a body
        """Ends each update, also one that failed."""


def supervised_log_probs(decoder: Decoder, batch: TracedBatch) -> Tensor:
    """log p(target) of each supervised row, as [supervised, 1]."""
    hidden = select_rows(decoder(batch.layout), batch.supervised_rows, batch.supervised_places)
    return target_log_probs(decoder.final_norm(hidden), decoder.model.head, batch.targets)


class SupervisedFineTuning(Objective):
    """Cross-entropy, as the mean over all the supervised tokens of an update."""

    def prepare_batch(self, batch: PackedBatch, update: Sequence[PackedBatch]) -> Inputs:
        total = sum(part.weights.sum() for part in update)
        return {"token_weights": -batch.weights / total}

    def forward(self, decoder: Decoder, batch: TracedBatch) -> ForwardState:
        return {"log_probs": supervised_log_probs(decoder, batch)}

    def compute_loss(self, state: ForwardState, batch: TracedBatch) -> Loss:
        weights = declare_input("token_weights", batch.targets.rows, 1)
        return Loss(weighted_sum(state["log_probs"], weights))
