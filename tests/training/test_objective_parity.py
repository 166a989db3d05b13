"""Every objective's loss, metrics and adapter gradients against PyTorch + PEFT, with B not zero."""

from functools import cache, partial

import numpy as np
import pytest
import torch

import objective_oracle as torch_losses
from objective_oracle import expected_update
from oracle import Oracle, assert_pairs_close, random_sample
from portable.training import objective_results, open_trainer
from tiny_runs import save_tiny_chat_model
from tunetab.training.objectives.builtin import Dpo
from tunetab.training.objectives.starters import STARTERS
from tunetab.training.optimizer import AdamW
from tunetab.training.packing import Pair, Sample

RANDOM = np.random.default_rng(0)
TOLERANCE = 1e-4


def _pair(prompt, *answers):
    start = RANDOM.integers(0, 320, prompt).tolist()
    ends = [RANDOM.integers(0, 320, length).tolist() for length in answers]
    return Pair(*(Sample.from_labels(start + end, [-100] * prompt + end) for end in ends))


def _weighted(length, prompt):
    ids = RANDOM.integers(0, 320, length).tolist()
    return Sample.from_labels(ids, [-100] * prompt + ids[prompt:], prompt_weight=0.3)


# Each is too much for one micro-batch of 64 rows, and the second pair's chosen answer alone would
# still fit behind the first pair.
PAIRS = [_pair(6, 9, 14), _pair(9, 12, 5), _pair(2, 1, 3)]
SAMPLES = [random_sample(RANDOM, 40, prompt=33), _weighted(30, 11), random_sample(RANDOM, 3)]
NO_TARGETS = random_sample(RANDOM, 5, prompt=5)

OWN_STAGES = """
import numpy as np
from tunetab.training.objectives import Loss, Objective, Seed

class Everything(Objective):
    def prepare_batch(self, batch, update):
        return {
            "even": batch.targets % 2 == 0,
            "length": [sample.tokens for sample in batch.samples],
        }

    def forward(self, model, batch):
        return model.log_probs(), model.divergence_from(model.reference, temperature=0.5)

    def compute_loss(self, state, batch):
        log_probs, drift = state
        spread = (log_probs - log_probs.mean_per_example()) ** 2 * batch.input("even")
        totals = log_probs.sum_per_example() / batch.input("length", per="example")
        return Loss(3 - totals.mean() / 2 + (spread * drift.detach()).mean(), {"drift": drift})

    def backward_targets(self, state, loss, batch):
        return [Seed(loss.value, 1), Seed(state[1], np.float32(0.25) * state[1].shares)]

    def metrics(self, loss, components):
        return {"root": np.sqrt(components["drift"]), "absent": None, "broken": np.nan}
"""


def _own_stages(answers):
    def drift(answer):
        p, q = (torch.softmax(2 * logits, 1) for logits in (answer.frozen_logits, answer.logits))
        return (p * (p / q).log()).sum(1)

    spread = drifts = totals = 0
    for answer, sample in zip(answers, SAMPLES, strict=True):
        log_probs, weights = answer.log_probs(), answer.weights
        total = (weights * log_probs).sum()
        squares = (log_probs - total / weights.sum()) ** 2 * (answer.targets % 2 == 0)
        spread += (weights * squares * drift(answer).detach()).sum()
        drifts += (weights * drift(answer)).sum()
        totals += total / sample.tokens / len(answers)
    spread, drifts = (x / sum(answer.weights.sum() for answer in answers) for x in (spread, drifts))
    seeded = 0.25 * (drifts - drifts.detach())
    return 3 - totals / 2 + spread + seeded, {"drift": drifts, "root": drifts.sqrt()}


TEACHER = {"teacher": {"name_or_path": "the teacher"}}
# The job's settings, the data, and the same loss in PyTorch.
OBJECTIVES = {
    "sft": ({}, SAMPLES, torch_losses.sft),
    "dpo": ({"type": "dpo"}, PAIRS, torch_losses.dpo),
    "dpo-with-sft": (
        {"type": "dpo", "beta": 0.4, "sft_weight": 0.3},
        PAIRS,
        partial(torch_losses.dpo, beta=0.4, sft_weight=0.3),
    ),
    "simpo": (
        {"type": "simpo", "beta": 1.5, "margin": 0.4, "sft_weight": 0.1},
        PAIRS,
        partial(torch_losses.simpo, beta=1.5, margin=0.4, sft_weight=0.1),
    ),
    "orpo": ({"beta": 2}, PAIRS, partial(torch_losses.orpo, beta=2)),
    "distill": (TEACHER, SAMPLES, torch_losses.distill),
    "distill-with-sft": (
        TEACHER | {"temperature": 2.5, "sft_weight": 0.5},
        SAMPLES,
        partial(torch_losses.distill, temperature=2.5, sft_weight=0.5),
    ),
    "focal": ({"code": STARTERS["Focal loss"]}, SAMPLES, torch_losses.focal),
    "hinge": ({"code": STARTERS["Hinge loss on pairs"]}, PAIRS, torch_losses.hinge),
    "own-stages": ({"code": OWN_STAGES}, SAMPLES, _own_stages),
}


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    @cache
    def save(name):
        # The teacher is of another family and width, and its vocabulary has more padding.
        teacher = {"family": "qwen3", "hidden_size": 48, "vocab_size": 350, "seed": 1}
        settings = teacher if name == "teacher" else {"family": name}
        return save_tiny_chat_model(tmp_path_factory.mktemp(name), **settings)

    return save


@pytest.fixture
def check(store, folder_of):
    def check(host, family, name, splits, **options):
        settings, _, loss_of = OBJECTIVES[name]
        folder = folder_of(family)
        frozen = folder_of("teacher") if "teacher" in settings else folder
        oracle = Oracle(folder)
        teacher = store.open(str(frozen)) if "teacher" in settings else None
        options |= {"max_length": 64, "max_batch_tokens": 64}

        gradients, evaluation, step = host.run(
            objective_results,
            store.open(str(folder)),
            oracle.weights(),
            settings,
            teacher,
            splits,
            options,
        )

        expect = partial(
            expected_update, oracle, frozen, loss_of, splits[0], strengths=options.get("strengths")
        )
        trained = expect(dropout=options.get("dropout", 0))
        for of_split in gradients:
            assert_pairs_close(of_split, trained[2], TOLERANCE)
        evaluated = expect() if "dropout" in options else trained
        for result, (loss, metrics, _) in [(step, trained), (evaluation, evaluated)]:
            assert result.loss == pytest.approx(loss, rel=TOLERANCE)
            assert result.metrics == pytest.approx(metrics, rel=TOLERANCE)

    return check


@pytest.mark.parametrize("name", OBJECTIVES)
def test_any_split_gives_pytorchs_gradient(native, check, name):
    units = OBJECTIVES[name][1]
    check(native, "llama", name, [[units], [[unit] for unit in units[::-1]]])


def test_a_micro_batch_without_targets_adds_nothing(native, check):
    check(native, "llama", "distill-with-sft", [[SAMPLES], [[NO_TARGETS], SAMPLES, [NO_TARGETS]]])


@pytest.mark.parametrize("name", ["dpo", "own-stages"])
def test_in_chromium(chromium, check, name):
    check(chromium, "llama", name, [[OBJECTIVES[name][1]]])


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("qwen3.5", "dpo"),
        ("qwen3.5", "distill"),
        ("gemma3", "orpo"),
        ("qwen3", "simpo"),
        ("qwen2", "focal"),
    ],
)
def test_other_families_with_dropout_strengths_and_recomputation(native, check, family, name):
    first, *rest = OBJECTIVES[name][1]
    options = {"dropout": 0.2, "strengths": [0.5, 1.5], "recompute": True}
    check(native, family, name, [[[first], rest]], **options)


def test_the_reference_stays_the_base_while_the_average_is_evaluated(native, store, folder_of):
    folder = folder_of("llama")
    oracle = Oracle(folder)
    options = {"objective": Dpo(), "optimizer": AdamW(lr=3e-3), "ema_decay": 0.9}

    async def use(device):
        source, weights = store.open(str(folder)), oracle.weights()
        async with open_trainer(device, source, weights, max_batch_tokens=64, **options) as trainer:
            steps = [await trainer.submit([PAIRS]) for _ in range(3)]
            return steps, await trainer.result_adapter.read(), await trainer.measure([PAIRS])

    steps, average, evaluation = native.run(use)

    for path, pair in oracle.modules.items():
        for parameter, values in zip(pair, average.pairs[path], strict=True):
            parameter.data = torch.tensor(values)
    loss, metrics, _ = expected_update(oracle, folder, torch_losses.dpo, [PAIRS])
    assert evaluation.loss == pytest.approx(loss, rel=TOLERANCE)
    assert evaluation.metrics == pytest.approx(metrics, rel=TOLERANCE)
    assert evaluation.metrics["reward_margin"] > steps[0].metrics["reward_margin"] + 0.5
