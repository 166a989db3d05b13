"""Sources to begin an objective of one's own from, by title. The first is the default."""

_FOCAL = '''\
from tunetab.training.objectives import Loss, Objective


class FocalLoss(Objective):
    """Spends less on the tokens that the model already gets right."""

    gamma = 2.0

    def forward(self, model, batch):
        return model.log_probs()  # a value for each token of the answers

    def compute_loss(self, log_probs, batch):
        doubt = 1 - log_probs.exp()
        loss = -(doubt**self.gamma * log_probs).mean()
        return Loss(loss, {"cross_entropy": -log_probs.mean()})
'''

_HINGE = '''\
from tunetab.training.objectives import Loss, Objective


class HingePreference(Objective):
    """Pushes the chosen answer ahead of the rejected one, until it leads by 1."""

    takes_pairs = True
    default_lr = 5e-5

    def forward(self, model, batch):
        return model.reference.log_probs(), model.log_probs()  # adapter off, and on

    def compute_loss(self, state, batch):
        before, now = state
        reward = 0.1 * (now - before).sum_per_example()
        lead = reward.chosen - reward.rejected
        return Loss((1 - lead).clamp(min=0).mean(), {"accuracy": (lead > 0).mean()})
'''

STARTERS = {"Focal loss": _FOCAL, "Hinge loss on pairs": _HINGE}
