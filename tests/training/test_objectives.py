"""Choosing an objective, consent, errors in the user's code, teachers and the life cycle."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from oracle import Oracle, assert_pairs_close, random_sample
from tiny_diffusion import save_tiny_diffusion
from tiny_runs import loaded_tiny_model, on_device, random_lora, save_tiny_chat_model
from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab.formats.settings import read_settings
from tunetab.models.model import Model
from tunetab.training.objectives import Seed
from tunetab.training.objectives.builtin import Distillation, Dpo, SupervisedFineTuning
from tunetab.training.objectives.create import ConsentError, create_objective
from tunetab.training.objectives.custom import ObjectiveCodeError
from tunetab.training.objectives.settings import ObjectiveSettings
from tunetab.training.objectives.starters import STARTERS
from tunetab.training.objectives.teacher import Teacher
from tunetab.training.packing import Pair, Sample, pack
from tunetab.training.planning import Planner
from tunetab.training.trainer import Trainer

RANDOM = np.random.default_rng(0)
SAMPLE = random_sample(RANDOM, 12, prompt=4)
PAIR = Pair(SAMPLE, random_sample(RANDOM, 9, prompt=4))
FOCAL, HINGE = STARTERS.values()
TEACHER = {"teacher": {"name_or_path": "teacher"}}


@pytest.fixture(scope="module")
def tiny(native, store, tmp_path_factory):
    with loaded_tiny_model(native, store, tmp_path_factory.mktemp("llama")) as tiny:
        yield tiny


@pytest.fixture(scope="module")
def teacher_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    return save_tiny_chat_model(folder, seed=1, max_position_embeddings=32)


def _create(settings, units=(SAMPLE,), **options):
    return create_objective(read_settings(ObjectiveSettings, settings), units, **options)


def _trainer(tiny, objective, weights=None, **options):
    weights, options = weights or random_lora(tiny.model.config), {"max_batch_tokens": 64} | options
    return Trainer.create(tiny.model, weights, objective=objective, max_length=64, **options)


def _plan(tiny, objective, rows=64):
    planner = Planner(tiny.model, random_lora(tiny.model.config), objective)
    return planner.plan(rows, recomputed_blocks=0)


async def _step(tiny, objective, units=(SAMPLE,)):
    trainer = await _trainer(tiny, objective)
    try:
        return await trainer.submit([units])
    finally:
        trainer.dispose()


def test_prompt_tokens_become_targets_of_their_weight(tiny):
    ids, labels = [10, 11, 12, 20, 21], [-100, -100, -100, 20, 21]
    weighted = Sample.from_labels(ids, labels, prompt_weight=0.25)
    (batch,) = pack([weighted, Sample([1, 2], [3, 4], weights=[0, 2])], 64, tiny.model.config)
    assert batch.targets.tolist() == [11, 12, 20, 21, 4]
    assert batch.weights.tolist() == [0.25, 0.25, 1, 1, 2]
    assert batch.counts.tolist() == [4, 1]
    with pytest.raises(TunetabError, match="Leave mask_min_value at 0"):
        Pair(weighted, weighted)
    for weights in ([1], [1, -1], [1, np.nan]):
        with pytest.raises(TunetabError, match="needs as many weights, each finite"):
            Sample([1, 2], [3, 4], weights=weights)


def test_a_pair_is_never_parted(tiny):
    batches = pack([PAIR, PAIR], 40, tiny.model.config)
    assert [batch.samples for batch in batches] == [list(PAIR.samples)] * 2
    with pytest.raises(TunetabError, match="A pair has 21 tokens"):
        pack([PAIR], 20, tiny.model.config)


@pytest.mark.parametrize(
    ("settings", "units", "message"),
    [
        ({"type": "sft"}, [PAIR], "holds chosen/rejected pairs, and the objective sft"),
        (TEACHER, [PAIR], "holds chosen/rejected pairs, and the objective distill"),
        ({"code": FOCAL}, [PAIR], "the objective FocalLoss trains on single"),
        ({"type": "orpo"}, [SAMPLE], "orpo compares .* the data has no such pairs"),
        ({"code": HINGE}, [SAMPLE], "HingePreference compares"),
        ({}, [PAIR, SAMPLE], "mixes chosen/rejected pairs with other examples"),
        ({"beta": 0.2}, [SAMPLE], "objective.beta is set, but the objective is sft"),
        ({"margin": 0}, [PAIR], "objective.margin is set, but the objective is orpo"),
        ({"type": "dpo", **TEACHER}, [PAIR], "objective.teacher is set"),
        ({"type": "sft", "code": FOCAL}, [SAMPLE], "objective.code is set"),
        ({"type": "distill"}, [SAMPLE], "needs objective.teacher.name_or_path"),
        ({"type": "custom"}, [SAMPLE], "needs its Python in objective.code"),
        ({"teacher": {"quantize": "q8_0"}}, [SAMPLE], "no name_or_path"),
        (TEACHER, [SAMPLE], "names the teacher teacher, but it was not given"),
    ],
)
def test_what_does_not_fit_together_is_refused(native, settings, units, message):
    with pytest.raises(TunetabError, match=message):
        native.run(lambda _: _create(settings, units, allow_code=True))


@on_device
async def test_the_trainer_refuses_the_wrong_units(tiny):
    with pytest.raises(TunetabError, match="no such pairs"):
        await _step(tiny, Dpo(), [SAMPLE, SAMPLE])
    with pytest.raises(TunetabError, match="One answer of a pair has no token"):
        await _step(tiny, Dpo(), [Pair(SAMPLE, Sample([1], [-100]))])


@on_device
async def test_no_line_of_code_runs_without_consent(tiny, tmp_path):
    mark, shown = tmp_path / "ran", []
    code = f"open({str(mark)!r}, 'w').close()\n{FOCAL}"

    def answering(answer):
        async def ask(source):
            shown.append((source, mark.exists()))
            return answer

        return ask

    for options in [{}, {"allow_code": "no"}, {"allow_code": answering(False)}]:
        with pytest.raises(ConsentError, match="--allow-code") as refusal:
            await _create({"code": code}, **options)
        assert (refusal.value.code, mark.exists()) == (code, False)
    objective = await _create({"code": code}, allow_code=answering(True))
    assert (objective.name, mark.exists(), shown) == ("FocalLoss", True, [(code, False)] * 2)


DOUBT = "1 - log_probs.exp()"  # on line 13 of FOCAL, which has 15


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("gamma = 2.0", "gamma = 2.0 +", 7, "SyntaxError: invalid syntax"),
        ("gamma = 2.0", "import no_such_module", 7, "No module named 'no_such_module'"),
        ("gamma = 2.0", "raise SystemExit", 7, "SystemExit"),
        ("(self, model, batch)", "(self, model)", 9, "takes 2 positional arguments but 3"),
        (DOUBT, "1 - log_prob.exp()", 13, "NameError: name 'log_prob' is not defined"),
        (DOUBT, "log_probs.softmax()", 13, "Values has no 'softmax'. It offers abs,"),
        (DOUBT, "1 if log_probs > -1 else 0", 13, "cannot test, convert or loop"),
        (DOUBT, "__import__('math').exp(log_probs)", 13, "x.exp() for math.exp(x)"),
        (DOUBT, "__import__('numpy').ones(2) * log_probs", 13, "not with array([1., 1.])"),
        (DOUBT, "log_probs.mean().exp()", 13, "A mean can only be added"),
        (DOUBT, "log_probs - log_probs.mean()", 13, "A mean can only be added"),
        (DOUBT, "log_probs.sum_per_example().chosen", 13, "takes_pairs = True"),
        ("return Loss(loss,", "return Loss(0.5,", 15, "The loss must be computed from the model"),
        ("return Loss(", "Loss(", 12, "and is None"),
        ("(Objective)", "", None, "must define one subclass of Objective, and defines none"),
        ("compute_loss", "loss", None, "FocalLoss needs compute_loss()"),
        ("gamma = 2.0", "gamma = 2; metrics = lambda *_: {'a': 1 / 0}", 7, "ZeroDivisionError"),
        ("gamma = 2.0", "gamma = 2; metrics = lambda *_: {'a': []}", 7, "'a' must be a number"),
    ],
)
@on_device
async def test_an_error_in_the_code_names_its_line_and_cause(tiny, old, new, line, cause):
    code = FOCAL.replace(old, new)
    with pytest.raises(ObjectiveCodeError) as error:
        await _step(tiny, await _create({"code": code.replace("\n", "\r\n")}, allow_code=True))
    assert error.value.line == line
    assert cause in str(error.value)
    if line:
        assert str(error.value).startswith(f"Line {line} of")
        assert str(error.value).endswith(code.splitlines()[line - 1].strip())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.log_probs()": "model.reference.log_probs()"}, "does not depend on the adapter"),
        ({DOUBT: "batch.input('x')"}, "reads 'x', which prepare_batch"),
        (
            {DOUBT: "batch.input('x')", "2.0": "2; prepare_batch = lambda *_: {'x': [1]}"},
            "gives 1 values for 'x', and this micro-batch needs 8",
        ),
        ({DOUBT: "log_probs.log().clamp(min=0)"}, "not finite, so step 1 was not applied"),
    ],
)
@on_device
async def test_a_loss_that_cannot_train_is_refused(tiny, changes, message):
    code = FOCAL
    for old, new in changes.items():
        code = code.replace(old, new)
    with pytest.raises(TunetabError, match=message):
        await _step(tiny, await _create({"code": code}, allow_code=True))


class _Failing(SupervisedFineTuning):
    failing = None
    cleanups = 0

    def prepare_batch(self, batch, update):
        assert self.failing != "prepare_batch"
        return {}

    def metrics(self, loss, components):
        assert self.failing != "metrics"
        return {}

    def cleanup(self):
        self.cleanups += 1


@on_device
async def test_every_update_and_evaluation_is_cleaned_up_once(tiny):
    objective = _Failing()
    trainer = await _trainer(tiny, objective)
    for objective.failing in ("prepare_batch", "metrics"):
        for call in (trainer.submit, trainer.measure):
            with pytest.raises(AssertionError):
                await call([[SAMPLE]])
    assert objective.cleanups == 4
    trainer.submit([[SAMPLE]])  # never awaited
    trainer.dispose()
    trainer.dispose()
    assert objective.cleanups == 5


class _SeedingStates(SupervisedFineTuning):
    """Seeds tensors with themselves, which is the gradient of half their square."""

    def forward(self, model, batch):
        self.seeded = [model.hidden, model.layer_outputs[0]]
        return model.log_probs()

    def backward_targets(self, state, loss, batch):
        return [Seed(tensor, tensor) for tensor in self.seeded]


@on_device
async def test_seeds_on_hidden_states_under_recomputation(tiny):
    oracle = Oracle(tiny.folder)
    states = oracle.model(torch.tensor([SAMPLE.input_ids]), output_hidden_states=True).hidden_states
    ((states[-1][0, 4:].square().sum() + states[1].square().sum()) / 2).backward()
    trainer = await _trainer(tiny, _SeedingStates(), oracle.weights(), recompute=True)
    gradients = await trainer.gradients([[SAMPLE]])
    trainer.dispose()
    expected = {path: [x.grad.numpy() for x in pair] for path, pair in oracle.modules.items()}
    assert_pairs_close(gradients, expected, 1e-4)


def test_sft_ends_in_one_sum_and_dpo_holds_no_second_model(tiny):
    sft, dpo = _plan(tiny, SupervisedFineTuning()), _plan(tiny, Dpo())
    kernels = [dispatch.kernel.name for dispatch in sft.memory.dispatches]
    assert [name.removeprefix("loss/") for name in kernels if name.startswith("loss/")] == [
        *("softmax_chunk", "log_prob", "weighted_sum", "tally", "weighted_sum", "log_prob_gradient")
    ]
    assert dpo.total_bytes - dpo.memory.size == sft.total_bytes - sft.memory.size


@on_device
async def test_the_teacher_counts_in_the_plan(tiny, store, teacher_folder):
    source, progress = store.open(str(teacher_folder)), []
    device, size = tiny.model.device, Model(tiny.model.device, source.manifest).memory.size
    objective = Distillation(teacher=Teacher(source, lambda done, total: progress.append(done)))
    alone = _plan(tiny, Distillation(teacher=Teacher(store.open(str(tiny.folder)))))
    assert _plan(tiny, objective).total_bytes == alone.total_bytes + size

    with pytest.raises(OutOfMemoryError, match=r"The teacher takes 0\.\d MiB"):
        await _trainer(tiny, objective, memory_limit=2 * size)
    assert not progress
    before = device.allocated_bytes - tiny.model.memory.size
    trainer = await _trainer(tiny, objective)
    taken = device.allocated_bytes - before
    trainer.dispose()
    assert progress[-1] > 0
    assert trainer.plan.total_bytes <= taken <= trainer.plan.total_bytes + 64 * 1024


@on_device
async def test_a_teacher_must_read_the_same_tokens(tiny, store, teacher_folder, tmp_path):
    async def create(folder, units=(SAMPLE,)):
        async def open_teacher(_):
            return store.open(str(folder))

        tokenizer = tiny.chat.tokenizer
        return await _create(TEACHER, units, tokenizer=tokenizer, open_teacher=open_teacher)

    other = shutil.copytree(teacher_folder, tmp_path / "other-words")
    file = json.loads((other / "tokenizer.json").read_bytes())
    vocab = file["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]
    (other / "tokenizer.json").write_text(json.dumps(file))

    message = rf"other-words has another tokenizer .* {vocab['b']} is 'b' for the teacher and 'a'"
    with pytest.raises(TunetabError, match=message):
        await create(other)
    with pytest.raises(TunetabError, match=r"needs 33 positions and the teacher .* has 32"):
        await create(teacher_folder, [random_sample(RANDOM, 33)])
    with pytest.raises(TunetabError, match="predicts no next token, so it cannot be a teacher"):
        Teacher(store.open(str(save_tiny_diffusion(tmp_path / "diffusion"))))


def test_the_manual_shows_the_starters_that_are_checked():
    manual = (Path(__file__).parents[2] / "docs" / "objectives.md").read_text(encoding="utf-8")
    assert all(source in manual for source in STARTERS.values())
