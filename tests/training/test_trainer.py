"""What the trainer promises: token weighting, packing, refusals, checkpoints and memory."""

from dataclasses import replace

import numpy as np
import pytest

from oracle import Oracle, assert_pairs_close, random_sample, relative_error
from portable.small_gpu import gradients_within
from portable.training import open_trainer, packed_after
from tiny_models import save_tiny_model
from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab.formats.checkpoint import Checkpoint
from tunetab.models.config import read_config
from tunetab.models.lora import initial_lora
from tunetab.training.objectives import Seed
from tunetab.training.objectives.builtin import SupervisedFineTuning
from tunetab.training.packing import Sample, pack

RANDOM = np.random.default_rng(0)
SAMPLE = random_sample(RANDOM, 12, prompt=4)


class Bench:
    def __init__(self, native, store, folder):
        self.native = native
        self.source = store.open(str(folder))
        self.config = read_config(self.source.manifest.config)
        self.oracle = Oracle(folder)

    def run(self, use, weights=None, **options):
        """Awaits use(trainer), and checks that all GPU memory is given back."""

        async def call(device):
            before = device.allocated_bytes
            try:
                start = weights or self.oracle.weights()
                async with open_trainer(device, self.source, start, **options) as trainer:
                    return await use(trainer)
            finally:
                assert device.allocated_bytes == before

        return self.native.run(call)


@pytest.fixture(scope="module")
def llama(native, store, tmp_path_factory):
    return Bench(native, store, save_tiny_model(tmp_path_factory.mktemp("llama")))


@pytest.fixture(scope="module")
def qwen3_5(native, store, tmp_path_factory):
    return Bench(native, store, save_tiny_model(tmp_path_factory.mktemp("qwen"), "qwen3.5"))


def _assert_identical(actual, expected):
    assert actual.keys() == expected.keys()
    for path in expected:
        for ours, theirs in zip(actual[path], expected[path], strict=True):
            assert np.array_equal(ours, theirs), path


def test_two_answer_tokens_are_predicted_from_positions_3_and_4(llama):
    sample = Sample.from_labels([10, 11, 12, 13, 20, 21], [-100, -100, -100, -100, 20, 21])
    (batch,) = pack([sample], 64, llama.config)
    assert batch.inputs["supervised_rows"].tolist() == [3, 4]
    assert batch.inputs["targets"].tolist() == [20, 21]
    assert batch.inputs["tokens"].tolist() == [10, 11, 12, 13, 20]


def test_micro_batches_are_weighted_by_their_targets(llama):
    one, nine = random_sample(RANDOM, 6, prompt=5), random_sample(RANDOM, 9)

    async def use(trainer):
        alone = [await trainer.evaluate([sample]) for sample in (one, nine)]
        return alone, await trainer.submit([[one], [nine]])

    (of_one, of_nine), together = llama.run(use)
    assert abs(of_one - of_nine) > 0.1
    assert together.loss == pytest.approx((of_one + 9 * of_nine) / 10, abs=1e-5)
    assert (together.tokens, together.supervised_tokens) == (15, 10)


def test_every_split_of_a_batch_gives_one_gradient(llama):
    samples = [random_sample(RANDOM, n, prompt=p) for n, p in [(5, 4), (30, 2), (11, 0), (17, 9)]]
    splits = [[samples[i : i + size] for i in range(0, 4, size)] for size in (4, 2, 1)]

    async def use(trainer):
        return [await trainer.gradients(batches) for batches in splits]

    expected = llama.oracle.gradients([samples])
    for gradients in llama.run(use):
        assert_pairs_close(gradients, expected, 1e-5)


@pytest.mark.parametrize("family", ["llama", "qwen3_5"])
def test_a_sample_packed_after_another_is_as_it_is_alone(host, request, family):
    bench = request.getfixturevalue(family)
    second = random_sample(RANDOM, 20)
    firsts = [random_sample(RANDOM, n, prompt=n) for n in (1, 2, 3, 63, 64, 65)]

    logits = np.float64(bench.oracle.logits(second.input_ids))[:3]
    log_probs = logits[range(3), second.target_ids[:3]] - np.log(np.exp(logits).sum(1))
    expected = bench.oracle.gradients([[second]])
    results = host.run(packed_after, bench.source, bench.oracle.weights(), firsts, second)
    assert len(results) == len(firsts)
    for gradients, result in results:
        assert relative_error(list(result.metrics.values()), log_probs) <= 1e-5
        assert_pairs_close(gradients, expected, 1e-4)


def test_targets_outside_the_vocabulary_are_ignored(llama):
    async def use(trainer):
        return await trainer.train_step([5, 6, 7, 8], [-100, 0xFFFFFFFF, 331, 9], 1)

    expected = llama.oracle.backward([[Sample([5, 6, 7, 8], [-100, -100, -100, 9])]])
    assert llama.run(use).loss == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [3, 4], 1), "gives 1 supervised tokens, but 2"),
        (([1, 2], [3]), "2 inputs and 1 targets"),
        (([], []), "at least one"),
        (([1, 331], [3, 4]), "Token id 331 is outside a vocabulary of 331"),
        (([1, 2], [-100, -100]), "No token of the batch carries loss"),
        (([1] * 129, [1] * 129), "129 tokens, and the trainer was made for 128"),
    ],
)
def test_a_bad_sample_is_refused_and_leaves_no_trace(llama, arguments, message):
    async def use(trainer):
        with pytest.raises(TunetabError, match=message):
            await trainer.train_step(*arguments)
        return trainer.step_count, await trainer.gradients([[SAMPLE]])

    step_count, gradients = llama.run(use, max_batch_tokens=128)
    assert step_count == 0
    assert_pairs_close(gradients, llama.oracle.gradients([[SAMPLE]]), 1e-5)


class _Recorded(SupervisedFineTuning):
    """Notes its stages, seeds the log-probabilities directly, and can spoil a batch."""

    def __init__(self):
        self.stages = []
        self.factor = 2.0

    def prepare_batch(self, batch, update):
        self.stages.append("prepare_batch")
        return {"factor": np.full(batch.supervised, self.factor)}

    def backward_targets(self, state, loss, batch):
        return [Seed(state, -batch.input("factor") * state.shares)]

    def metrics(self, loss, components):
        self.stages.append("metrics")
        return {"perplexity": np.exp(loss)}

    def cleanup(self):
        self.stages.append("cleanup")


def test_an_objective_seeds_any_tensor_and_reports_metrics(llama):
    objective = _Recorded()
    result = llama.run(lambda trainer: trainer.submit([[SAMPLE]]), objective=objective)
    gradients = llama.oracle.gradients([[SAMPLE]]).values()
    norm = np.sqrt(sum(np.square(np.float64(x)).sum() for pair in gradients for x in pair))
    assert result.gradient_norm == pytest.approx(2 * norm, rel=1e-5)
    assert result.metrics == {"perplexity": np.exp(result.loss)}
    assert objective.stages == ["prepare_batch", "metrics", "cleanup"]


@pytest.mark.parametrize("factor", [np.nan, np.inf, 1e30])
def test_a_gradient_that_is_not_finite_changes_nothing(llama, factor):
    objective = _Recorded()

    async def use(trainer):
        await trainer.submit([[SAMPLE]])
        before = await trainer.create_checkpoint()
        objective.factor = factor
        spoiled = trainer.submit([[SAMPLE]])
        objective.factor = 2.0
        queued = trainer.submit([[SAMPLE]])
        for pending in (spoiled, queued):
            with pytest.raises(TunetabError, match="not finite"):
                await pending
            assert objective.stages[-1] == "cleanup"
        assert (await trainer.create_checkpoint()).to_bytes() == before.to_bytes()
        return await trainer.submit([[SAMPLE]])

    async def unbroken(trainer):
        return [await trainer.submit([[SAMPLE]]) for _ in range(2)][-1]

    assert llama.run(use, objective=objective) == llama.run(unbroken, objective=_Recorded())


def test_a_restored_checkpoint_goes_on_exactly(qwen3_5):
    async def go_on(trainer):
        results = [await trainer.submit([[SAMPLE]]) for _ in range(2)]
        return results, await trainer.adapter.read()

    async def unbroken(trainer):
        await go_on(trainer)
        return (await trainer.create_checkpoint()).to_bytes(), await go_on(trainer)

    saved, (expected, weights) = qwen3_5.run(unbroken)

    async def restored(trainer):
        trainer.restore_checkpoint(Checkpoint.from_bytes(saved))
        return await go_on(trainer)

    results, again = qwen3_5.run(restored, initial_lora(qwen3_5.config, rank=6, alpha=9))
    assert results == expected
    assert [result.step for result in results] == [3, 4]
    _assert_identical(again.pairs, weights.pairs)


def test_a_mismatched_checkpoint_is_refused_untouched(llama):
    def checkpoint_of(**changes):
        weights = initial_lora(llama.config, **{"rank": 6, "alpha": 9} | changes)
        return llama.run(lambda trainer: trainer.create_checkpoint(), weights)

    refusals = {
        "rank 4, and this trainer has 6": checkpoint_of(rank=4),
        "alpha 1, and this trainer has 9": checkpoint_of(alpha=1),
        "only this trainer trains model.layers.0": checkpoint_of(layers=[1]),
        "weights are not those": replace(checkpoint_of(), base_fingerprint="0" * 64),
    }

    async def use(trainer):
        await trainer.submit([[SAMPLE]])
        before = (await trainer.create_checkpoint()).to_bytes()
        for message, checkpoint in refusals.items():
            with pytest.raises(TunetabError, match=message):
                trainer.restore_checkpoint(checkpoint)
        assert (await trainer.create_checkpoint()).to_bytes() == before

    llama.run(use)


def test_parameter_groups_are_those_of_peft(llama):
    async def use(trainer):
        return trainer.param_groups()

    expected = {"base": {}, "lora": {}}
    for name, x in llama.oracle.model.base_model.model.named_parameters():
        key = name.replace(".base_layer", "").replace(".default", "")
        expected["lora" if x.requires_grad else "base"][key] = tuple(x.shape)
    assert llama.run(use) == expected


def test_the_plan_is_the_memory_taken_and_shrinks_to_a_limit(llama):
    async def use(trainer):
        return trainer.plan, trainer.device.allocated_bytes - before

    before = llama.native.device.allocated_bytes
    roomy, taken = llama.run(use)
    assert (roomy.rows, roomy.recompute) == (2048, False)
    assert roomy.total_bytes <= taken <= roomy.total_bytes + 64 * 1024

    smaller, _ = llama.run(use, memory_limit=roomy.total_bytes - 1)
    assert (smaller.rows, smaller.recompute) == (1024, False)
    lean, _ = llama.run(use, memory_limit=roomy.total_bytes // 8)
    assert lean.recompute
    assert lean.total_bytes <= roomy.total_bytes // 8


def test_a_job_that_cannot_fit_is_refused_with_sizes(llama):
    with pytest.raises(
        OutOfMemoryError, match=r"128 tokens .* needs \d\.\d MiB .* limit is 0\.1 MiB"
    ):
        llama.run(None, memory_limit=100_000)
    with pytest.raises(OutOfMemoryError, match="1000000 tokens does not fit"):
        llama.run(None, max_length=1_000_000)


def test_a_failed_allocation_falls_back_to_a_smaller_plan_or_is_refused(llama, host):
    given = llama.source, llama.oracle.weights(), SAMPLE
    with pytest.raises(OutOfMemoryError, match=r"128 tokens does not fit.* could not give that"):
        host.run(gradients_within, 300_000, *given)
    rows, gradients = host.run(gradients_within, 5_000_000, *given)
    assert rows < 2048
    assert_pairs_close(gradients, llama.oracle.gradients([[SAMPLE]]), 1e-5)


@pytest.mark.parametrize("owner", ["model", "adapter", "trainer"])
def test_training_on_what_was_disposed_of_is_refused(llama, owner):
    async def use(trainer):
        await trainer.submit([[SAMPLE]])
        getattr(trainer, owner, trainer).dispose()
        with pytest.raises(TunetabError, match="was disposed of"):
            await trainer.submit([[SAMPLE]])

    llama.run(use)


def test_no_backward_work_runs_below_the_first_trained_module(llama):
    async def use(trainer):
        return [dispatch.kernel.name for dispatch in trainer.plan.memory.dispatches]

    weights = initial_lora(llama.config, rank=4, alpha=4, layers=[1], modules=["down_proj"])
    kernels = llama.run(use, weights)
    assert "attention/backward" not in kernels
    assert kernels.count("product/low_rank_gradient") == 2
