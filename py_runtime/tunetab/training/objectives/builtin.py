"""The objectives that a job can name. docs/objectives.md gives their formulas."""

from dataclasses import dataclass
from typing import Any

from tunetab.training.objectives.base import Loss, Objective
from tunetab.training.objectives.settings import PARAMETERS
from tunetab.training.objectives.teacher import Teacher
from tunetab.training.objectives.traced import TracedBatch, TracedModel
from tunetab.training.objectives.values import Mean, Values

# Nothing in DPO or SimPO holds the text together, and at SFT's rate it falls apart.
_PREFERENCE_LR = 5e-5
# The odds of a certain answer are infinite, and f32 rounds p to 1 from about here.
_HIGHEST_LOG_PROB = -1e-7


class SupervisedFineTuning(Objective):
    """Cross-entropy, as the weighted mean over all the supervised tokens of an update."""

    name = "sft"

    def forward(self, model: TracedModel, batch: TracedBatch) -> Any:
        return model.log_probs()

    def compute_loss(self, state: Values, batch: TracedBatch) -> Loss:
        return Loss(-state.mean())


@dataclass(kw_only=True)
class Dpo(Objective):
    name = "dpo"
    takes_pairs = True
    default_lr = _PREFERENCE_LR

    beta: float = PARAMETERS["dpo"]["beta"]
    sft_weight: float = PARAMETERS["dpo"]["sft_weight"]

    def forward(self, model: TracedModel, batch: TracedBatch) -> tuple[Values, Values]:
        # The reference first: its activations are gone before the kept ones pile up.
        return model.reference.log_probs(), model.log_probs()

    def compute_loss(self, state: tuple[Values, Values], batch: TracedBatch) -> Loss:
        reference, log_probs = state
        # Subtracted token by token, since the two sums are large and nearly equal.
        rewards = self.beta * (log_probs - reference).sum_per_example()
        return _preference_loss(rewards, log_probs, sft_weight=self.sft_weight)


@dataclass(kw_only=True)
class Simpo(Objective):
    name = "simpo"
    takes_pairs = True
    default_lr = _PREFERENCE_LR

    beta: float = PARAMETERS["simpo"]["beta"]
    margin: float = PARAMETERS["simpo"]["margin"]
    sft_weight: float = PARAMETERS["simpo"]["sft_weight"]

    def forward(self, model: TracedModel, batch: TracedBatch) -> Values:
        return model.log_probs()

    def compute_loss(self, state: Values, batch: TracedBatch) -> Loss:
        rewards = self.beta * state.mean_per_example()
        return _preference_loss(rewards, state, margin=self.margin, sft_weight=self.sft_weight)


@dataclass(kw_only=True)
class Orpo(Objective):
    name = "orpo"
    takes_pairs = True

    beta: float = PARAMETERS["orpo"]["beta"]

    def forward(self, model: TracedModel, batch: TracedBatch) -> Values:
        return model.log_probs()

    def compute_loss(self, state: Values, batch: TracedBatch) -> Loss:
        log_p = state.mean_per_example().clamp(max=_HIGHEST_LOG_PROB)
        return _preference_loss(log_p - log_p.log1m_exp(), state, weight=self.beta, sft_weight=1)


def _preference_loss(
    rewards: Values, log_probs: Values, *, sft_weight: float, weight: float = 1, margin: float = 0
) -> Loss:
    chosen, rejected = rewards.chosen, rewards.rejected
    lead = chosen - rejected
    preference = -(lead - margin).log_sigmoid().mean()
    sft = -log_probs.mean_per_example().chosen.mean()
    components: dict[str, Mean | Values] = {
        "preference_loss": preference,
        "sft_loss": sft,
        "reward_chosen": chosen,
        "reward_rejected": rejected,
        "reward_margin": lead,
        "reward_accuracy": lead > 0,
    }
    return Loss(weight * preference + sft_weight * sft, components)


@dataclass(kw_only=True)
class Distillation(Objective):
    name = "distill"

    teacher: Teacher | None = None
    temperature: float = PARAMETERS["distill"]["temperature"]
    sft_weight: float = PARAMETERS["distill"]["sft_weight"]

    def forward(self, model: TracedModel, batch: TracedBatch) -> dict[str, Mean]:
        kl = model.divergence_from(model.teacher, temperature=self.temperature)
        # Only on demand: the data's own tokens take a second pass over the vocabulary.
        if self.sft_weight:
            return {"kl": kl.mean(), "sft_loss": -model.log_probs().mean()}
        return {"kl": kl.mean()}

    def compute_loss(self, state: dict[str, Mean], batch: TracedBatch) -> Loss:
        # The square keeps the gradient's size as the temperature changes.
        loss = self.temperature**2 * state["kl"]
        return Loss(loss + self.sft_weight * state["sft_loss"] if self.sft_weight else loss, state)
