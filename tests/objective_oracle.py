"""Each objective in plain PyTorch, on whole logits, with every sample run alone."""

from typing import NamedTuple

import torch
from torch.nn import functional

from tiny_runs import reference_model
from tunetab.training.dropout import dropout_keys


class Answer(NamedTuple):
    """At the supervised positions of one sample."""

    logits: torch.Tensor
    frozen_logits: torch.Tensor  # of the teacher, or else of the base model
    targets: torch.Tensor
    weights: torch.Tensor

    def log_probs(self, *, frozen=False):
        logits = self.frozen_logits if frozen else self.logits
        return -functional.cross_entropy(logits, self.targets, reduction="none")


def _token_mean(answers, per_token):
    total = sum((per_token(answer) * answer.weights).sum() for answer in answers)
    return total / sum(answer.weights.sum() for answer in answers)


def _sides(answers, per_answer):
    values = torch.stack([per_answer(answer) for answer in answers])
    return values[0::2], values[1::2]


def _mean_log_probs(answers):
    return _sides(answers, lambda answer: answer.log_probs().mean())


def _log_ratios(answers):
    return _sides(answers, lambda x: x.log_probs().sum() - x.log_probs(frozen=True).sum())


def _preference_metrics(answers, chosen, rejected, losses):
    return {
        "preference_loss": losses.mean(),
        "sft_loss": -_mean_log_probs(answers)[0].mean(),
        "reward_chosen": chosen.mean(),
        "reward_rejected": rejected.mean(),
        "reward_margin": (chosen - rejected).mean(),
        "reward_accuracy": (chosen > rejected).double().mean(),
    }


def sft(answers):
    return _token_mean(answers, lambda answer: -answer.log_probs()), {}


def dpo(answers, beta=0.1, sft_weight=0):
    chosen, rejected = (beta * side for side in _log_ratios(answers))
    losses = -functional.logsigmoid(chosen - rejected)
    metrics = _preference_metrics(answers, chosen, rejected, losses)
    return losses.mean() + sft_weight * metrics["sft_loss"], metrics


def simpo(answers, beta=2, margin=1, sft_weight=0):
    chosen, rejected = (beta * side for side in _mean_log_probs(answers))
    losses = -functional.logsigmoid(chosen - rejected - margin)
    metrics = _preference_metrics(answers, chosen, rejected, losses)
    return losses.mean() + sft_weight * metrics["sft_loss"], metrics


def orpo(answers, beta=0.1):
    chosen, rejected = (torch.logit(side.exp()) for side in _mean_log_probs(answers))
    losses = -functional.logsigmoid(chosen - rejected)
    metrics = _preference_metrics(answers, chosen, rejected, losses)
    return metrics["sft_loss"] + beta * losses.mean(), metrics


def distill(answers, temperature=1, sft_weight=0):
    def divergences(answer):
        vocabulary = answer.logits.shape[1]  # the teacher's has more padding
        student = functional.log_softmax(answer.logits / temperature, 1)
        teacher = functional.softmax(answer.frozen_logits[:, :vocabulary] / temperature, 1)
        return functional.kl_div(student, teacher, reduction="none").sum(1)

    kl, cross_entropy = _token_mean(answers, divergences), sft(answers)[0]
    metrics = {"kl": kl} | ({"sft_loss": cross_entropy} if sft_weight else {})
    return temperature**2 * kl + sft_weight * cross_entropy, metrics


def focal(answers):
    loss = _token_mean(answers, lambda x: -((1 - x.log_probs().exp()) ** 2) * x.log_probs())
    return loss, {"cross_entropy": sft(answers)[0]}


def hinge(answers):
    chosen, rejected = (0.1 * side for side in _log_ratios(answers))
    accuracy = (chosen > rejected).double().mean()
    return torch.relu(1 - (chosen - rejected)).mean(), {"accuracy": accuracy}


def expected_update(oracle, frozen_folder, loss_of, batches, *, strengths=None, dropout=0):
    """(loss, metrics, gradients) of the first update, under dropout seed 0."""
    frozen, answers = reference_model(frozen_folder), []
    for batch, strength in zip(batches, strengths or [1] * len(batches), strict=True):
        oracle.set_strength(strength)
        for sample in (sample for unit in batch for sample in unit.samples):
            oracle.set_dropout(dropout, dropout_keys([sample], seed=0, step=1))
            ids, targets = torch.tensor([sample.input_ids]), torch.tensor(sample.target_ids)
            kept = targets >= 0
            with torch.no_grad():
                frozen_logits = frozen(ids, use_cache=False).logits[0, kept].double()
            logits = oracle.model(ids, use_cache=False).logits[0, kept].double()
            weights = torch.tensor(sample.weights or [1.0] * sample.tokens)[kept]
            answers.append(Answer(logits, frozen_logits, targets[kept], weights))
    loss, metrics = loss_of(answers)
    oracle.model.zero_grad()
    loss.backward()
    gradients = {
        path: tuple(x.grad.numpy().copy() for x in pair) for path, pair in oracle.modules.items()
    }
    return loss.item(), {name: value.item() for name, value in metrics.items()}, gradients
