"""Dropout, adapter strength and the EMA, against PEFT."""

import numpy as np
import pytest
import torch

from oracle import Oracle, assert_pairs_close, random_sample
from portable.op_cases import dropout_mask
from portable.training import open_trainer
from tiny_models import save_tiny_model
from tunetab.errors import TunetabError
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.peft import read_peft
from tunetab.training.dropout import dropout_keys
from tunetab.training.optimizer import AdamW

RANDOM = np.random.default_rng(0)
SAMPLES = [random_sample(RANDOM, 21, prompt=4), random_sample(RANDOM, 9)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("llama"), "llama")


@pytest.fixture
def with_trainer(native, store, folder):
    def run(function, weights, **options):
        async def use(device):
            async with open_trainer(device, store.open(str(folder)), weights, **options) as trainer:
                return await function(trainer)

        return native.run(use)

    return run


def _summed_gradients(oracle, before_each):
    """The gradient of the mean loss of SAMPLES, with the model changed before each."""
    counts = [np.count_nonzero(np.array(sample.target_ids) >= 0) for sample in SAMPLES]
    total = {path: [0, 0] for path in oracle.modules}
    for index, sample in enumerate(SAMPLES):
        before_each(index)
        for path, pair in oracle.gradients([[sample]]).items():
            share = counts[index] / sum(counts)
            total[path] = [sum_ + share * x for sum_, x in zip(total[path], pair, strict=True)]
    return total


@pytest.mark.parametrize("recompute", [False, True])
def test_dropout_is_pefts_under_the_same_masks(with_trainer, folder, recompute):
    oracle = Oracle(folder)

    async def use(trainer):
        packed = await trainer.gradients([SAMPLES])
        apart = await trainer.gradients([[sample] for sample in SAMPLES[::-1]])
        losses = [(await trainer.submit([SAMPLES], lr=0)).loss for _ in range(2)]
        return packed, apart, losses, await trainer.evaluate(SAMPLES)

    packed, apart, losses, evaluated = with_trainer(
        use, oracle.weights(), dropout=0.25, seed=7, recompute=recompute
    )

    def mask(index):
        oracle.set_dropout(0.25, dropout_keys([SAMPLES[index]], seed=7, step=1))

    assert evaluated == pytest.approx(oracle.backward([SAMPLES]), abs=1e-4)
    expected = _summed_gradients(oracle, mask)
    assert_pairs_close(packed, expected, 1e-4)
    assert_pairs_close(apart, expected, 1e-4)
    assert abs(losses[0] - losses[1]) > 1e-4


def test_masks_drop_at_their_rate_and_are_unrelated():
    def mask(salt=0, **keys):
        keys = dropout_keys([random_sample(np.random.default_rng(0), 500)], **keys)
        return dropout_mask(keys, 400, 0.1, salt) == 0

    first = mask(seed=0, step=1)
    assert first.mean() == pytest.approx(0.1, abs=0.003)
    others = [mask(seed=0, step=2), mask(seed=1, step=1), mask(12345, seed=0, step=1)]
    for other in [*others, np.roll(first, 1, 0), np.roll(first, 1, 1)]:
        assert (first & other).mean() == pytest.approx(0.01, abs=0.001)


def test_each_batch_has_its_own_strength(with_trainer, folder):
    oracle, strengths = Oracle(folder), [0.5, -2.0]

    def strengthen(index):
        oracle.set_strength(strengths[index])

    gradients = with_trainer(
        lambda trainer: trainer.gradients([[x] for x in SAMPLES], strengths=strengths),
        oracle.weights(),
    )

    assert_pairs_close(gradients, _summed_gradients(oracle, strengthen), 1e-4)


def test_the_average_warms_up_and_is_the_result(with_trainer, folder):
    oracle, optimizer = Oracle(folder), AdamW(lr=1e-2)
    start = oracle.weights()

    async def use(trainer):
        weights = []
        for _ in range(4):
            await trainer.submit([SAMPLES])
            weights.append(await trainer.adapter.read())
        saved = Checkpoint.from_bytes((await trainer.create_checkpoint()).to_bytes())
        with pytest.raises(TunetabError, match="not finite"):
            await trainer.submit([SAMPLES], strengths=[1e38])
        exported, loss = await trainer.export_adapter(), await trainer.evaluate(SAMPLES)
        await trainer.submit([SAMPLES])
        trainer.restore_checkpoint(saved)
        return weights, saved, read_peft(exported), loss, await trainer.result_adapter.read()

    weights, saved, exported, loss, restored = with_trainer(
        use, start, optimizer=optimizer, ema_decay=0.3
    )

    expected = {path: [np.float64(x) for x in pair] for path, pair in start.pairs.items()}
    for decay, live in zip([2 / 11, 3 / 12, 0.3, 0.3], weights, strict=True):
        for path, pair in expected.items():
            pair[:] = [
                decay * x + (1 - decay) * y for x, y in zip(pair, live.pairs[path], strict=True)
            ]
    for result in (saved.result, exported, restored):
        assert_pairs_close(result.pairs, expected, 1e-6)
    assert_pairs_close(saved.adapter.pairs, weights[-1].pairs, 0)
    for path, pair in oracle.modules.items():
        for parameter, values in zip(pair, expected[path], strict=True):
            parameter.data = torch.tensor(values).float()
    assert loss == pytest.approx(oracle.backward([SAMPLES]), abs=1e-4)


@pytest.mark.parametrize("option", ["dropout", "ema_decay"])
def test_a_rate_of_one_is_refused(with_trainer, folder, option):
    with pytest.raises(TunetabError, match=f"{option} must be from 0 to under 1"):
        with_trainer(None, Oracle(folder).weights(), **{option: 1.0})
