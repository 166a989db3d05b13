"""What a trainer minimises. These are the names that an objective of one's own needs."""

from tunetab.training.objectives.base import Loss, Objective, Seed
from tunetab.training.objectives.traced import TracedBatch, TracedModel
from tunetab.training.objectives.values import Mean, Values

__all__ = ["Loss", "Mean", "Objective", "Seed", "TracedBatch", "TracedModel", "Values"]
