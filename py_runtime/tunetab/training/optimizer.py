"""AdamW's settings, and the state that training keeps on the GPU beside the adapter."""

import math
from dataclasses import dataclass

from tunetab.errors import TunetabError
from tunetab.graph.allocation import Allocation
from tunetab.graph.autograd import Gradients
from tunetab.models.lora import Adapter
from tunetab.ops.adamw import Bank, adamw_variables

# The loss, then its components.
MAX_TOTALS = 32


@dataclass(frozen=True, kw_only=True)
class AdamW:
    lr: float = 2e-4
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.0
    # The gradient is scaled down to this norm; 0 turns clipping off.
    max_norm: float = 1.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            limit = 1 if name.startswith("beta") else math.inf
            if not 0 <= value < limit:
                raise TunetabError(f"AdamW's {name} must be from 0 to under {limit}, not {value}.")

    def variables(self, step: int) -> dict[str, float]:
        return {"max_norm": self.max_norm} | adamw_variables(
            step,
            lr=self.lr,
            betas=(self.beta1, self.beta2),
            eps=self.eps,
            weight_decay=self.weight_decay,
        )


def average_rate(decay: float, step: int) -> float:
    """How far the EMA moves towards the weights after update `step`, which counts from 1.

    It warms up: with the full decay, a short run's average would stay near the starting weights.
    """
    return 1 - min(decay, (1 + step) / (10 + step))


class OptimizerState:
    def __init__(self, adapter: Adapter) -> None:
        self.memory = Allocation(adapter.device)
        self.gradients, self.first_moments, self.second_moments = (
            [self.memory.declare(*bank.shape) for bank in adapter.banks] for _ in range(3)
        )
        columns = (adapter.banks, self.gradients, self.first_moments, self.second_moments)
        self.banks = [Bank(*tensors) for tensors in zip(*columns, strict=True)]
        self.totals = self.memory.declare(1, MAX_TOTALS)
        self.verdict = self.memory.declare(1, 4)

    def new_backward_pass(self) -> Gradients:
        return Gradients({bank.parameters.storage: bank.gradients.storage for bank in self.banks})
