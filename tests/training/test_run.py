import json
from contextlib import aclosing

import msgspec
import numpy as np
import pytest
import torch
import transformers

from tiny_jobs import create, finish, train
from tiny_runs import (
    ROWS,
    MemoryStore,
    jsonl,
    loaded_tiny_model,
    on_device,
    random_lora,
    reference_loss,
    reference_model,
    write_files,
)
from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.peft import write_peft
from tunetab.text.dataset import read_dataset
from tunetab.text.steps import at_once
from tunetab.text.validation import split_validation
from tunetab.training import pace
from tunetab.training.events import Finished, Saved, Started, Stepped, Validated, Warned
from tunetab.training.optimizer import AdamW
from tunetab.training.packing import Sample
from tunetab.training.sft import train_sft

# Three epochs of four steps.
WARMED = {"train.lr_scheduler": "cosine", "train.warmup_steps": 3}


@pytest.fixture(scope="module")
def tiny(native, store, tmp_path_factory):
    with loaded_tiny_model(native, store, tmp_path_factory.mktemp("model")) as loaded:
        yield loaded


def dataset_of(tiny, rows=ROWS):
    return read_dataset(jsonl(rows), tiny.chat, max_length=256)


@pytest.fixture(scope="module")
def unbroken(tiny):
    """A run of twelve steps, and its checkpoints of steps 5, 10 and 12."""
    store = MemoryStore()
    return tiny.host.run(lambda _: train(tiny, WARMED | {"save.save_every": 5}, store)), store.files


def peft_steps(model, updates, *, scheduler="constant", warmup=0, clip=1.0, **adamw):
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, **{"weight_decay": 0} | adamw)
    schedule = transformers.get_scheduler(scheduler, optimizer, warmup, len(updates))
    for examples in updates:
        loss = reference_loss(model, examples)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters, clip or float("inf"))
        yield loss.item(), norm.item()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


@pytest.mark.parametrize("clip", [0, 0.5])
@on_device
async def test_a_run_with_every_optimiser_setting_changed_matches_peft(tiny, tmp_path, clip):
    initial = random_lora(tiny.model.config)
    adamw = {"weight_decay": 2.0, "betas": (0.7, 0.8), "eps": 1e-2}
    settings = {
        "train.gradient_accumulation": 2,
        "train.shuffle": False,
        "train.warmup_steps": 2,
        "train.max_grad_norm": clip,
        "train.optimizer_params": adamw,
    }
    ours = await train(tiny, settings, initial=initial)

    examples = dataset_of(tiny).examples
    model = reference_model(tiny.folder, write_files(tmp_path, write_peft(initial, base_model="")))
    updates = [examples[:4], examples[4:]] * 3
    steps = peft_steps(model, updates, scheduler="linear", warmup=2, clip=clip, lr=0.01, **adamw)
    measured = [(step.loss, step.gradient_norm) for step in ours.of(Stepped)]
    np.testing.assert_allclose(measured, list(steps), rtol=1e-4)
    for path, (_, b) in ours.weights.pairs.items():
        theirs = model.base_model.model.get_submodule(path).lora_B["default"].weight.detach()
        np.testing.assert_allclose(b, theirs, atol=1e-5)


@on_device
async def test_every_split_of_an_update_gives_one_gradient(tiny):
    initial, gradients = random_lora(tiny.model.config), []
    for size in (4, 2, 1):
        split = {"train.batch_size": size, "train.gradient_accumulation": 4 // size}
        store, weighted = MemoryStore(), {"datasets[0].mask_min_value": 0.3, "train.steps": 1}
        await train(tiny, split | weighted | {"train.max_grad_norm": 0}, store, initial=initial)
        # After one update the first moment is a tenth of the gradient, whose scale Adam would hide.
        moments = Checkpoint.from_bytes(store.files[1]).first_moments.values()
        gradients.append(np.concatenate([each.ravel() for pair in moments for each in pair]))
    for other in gradients[1:]:
        assert np.linalg.norm(other - gradients[0]) < 1e-5 * np.linalg.norm(gradients[0])


def test_the_events_of_a_whole_run(unbroken):
    outcome, files = unbroken
    started, *_, last_step, _, _, finished = outcome.events
    assert (started.step, started.total_steps, started.training_examples) == (0, 12, 7)
    assert [event.step for event in outcome.of(Stepped)] == list(range(1, 13))
    assert [event.step for event in outcome.of(Saved)] == sorted(files) == [5, 10, 12]
    assert all(event.seconds_left > 0 for event in outcome.of(Stepped)[:-1])
    assert last_step.seconds_left == 0
    assert finished == Finished(
        step=12, stopped=False, saved=True, stopped_early=False, result_step=12
    )
    assert (outcome.weights.rank, outcome.weights.alpha, len(outcome.weights.pairs)) == (16, 32, 14)


@on_device
async def test_a_stop_and_a_resume_in_the_second_epoch_equal_an_unbroken_run(tiny, unbroken):
    store = MemoryStore()
    first = await train(tiny, WARMED, store, stop_at=5)
    (finished,) = first.of(Finished)
    assert (finished.stopped, finished.saved, list(store.files)) == (True, True, [finished.step])
    assert finished.step in (5, 6)

    second = await train(tiny, WARMED, store, resume=True)
    second.assert_equals(unbroken[0])
    (started,) = second.of(Started)
    assert [record.loss for record in started.history] == [s.loss for s in first.of(Stepped)]
    assert second.of(Stepped)[0].step == finished.step + 1


@on_device
async def test_a_run_goes_on_after_a_stop_or_after_its_reader_left(tiny, unbroken):
    run = await create(tiny, WARMED)
    await finish(run, stop_at=2)
    async with aclosing(run.events()) as events:
        async for event in events:
            if isinstance(event, Stepped) and event.step == 7:
                with pytest.raises(TunetabError, match="already training"):
                    await anext(run.events())
                break
    (await finish(run)).assert_equals(unbroken[0])
    run.dispose()


@pytest.mark.parametrize(
    ("slow_seconds", "ahead"), [(np.inf, [0, 1, 1, 0, 1, 0]), (0, [0] * 6)], ids=["quick", "slow"]
)
@on_device
async def test_one_step_is_queued_ahead_except_past_a_save(tiny, monkeypatch, slow_seconds, ahead):
    monkeypatch.setattr(pace, "SLOW_STEP_SECONDS", slow_seconds)
    run = await create(tiny, {"train.steps": 6, "save.save_every": 4}, MemoryStore())
    queued = [run.trainer.step_count - e.step async for e in run.events() if isinstance(e, Stepped)]
    run.dispose()
    assert queued == ahead


@on_device
async def test_checkpoints_are_also_made_by_time(tiny):
    store = MemoryStore()
    outcome = await train(tiny, {"train.steps": 4}, store, save_seconds=0)
    assert [event.step for event in outcome.of(Saved)] == [1, 2, 3, 4]
    assert {step: Checkpoint.from_bytes(d).step for step, d in store.files.items()} == {3: 3, 4: 4}


@on_device
async def test_a_damaged_checkpoint_falls_back_to_the_one_before(tiny, unbroken):
    outcome, files = unbroken
    store = MemoryStore({5: files[5], 10: files[10][:-1] + b"?"})
    resumed = await train(tiny, WARMED, store, resume=True)
    assert "step 10 cannot be used" in resumed.of(Warned)[0].message
    assert resumed.of(Started)[0].step == 5
    resumed.assert_equals(outcome)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda files: {5: b"", 10: files[10][:100]}, "no whole checkpoint"),
        (lambda files: files | {12: files[12].replace(b'nt":"1"', b'nt":"2"')}, "version 2"),
    ],
    ids=["all damaged", "newer"],
)
@on_device
async def test_unusable_checkpoints_are_refused_untouched(tiny, unbroken, damage, message):
    store = MemoryStore(damage(unbroken[1]))
    with pytest.raises(TunetabError, match=message):
        await create(tiny, WARMED, store, resume=True)
    assert store.files == damage(unbroken[1])


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"train.lr": 0.02}, {}, r"train\.lr was 0\.01 and is now 0\.02"),
        ({"train.seed": 1}, {}, r"train\.seed"),
        ({"train.batch_size": 1}, {}, r"train\.batch_size"),
        ({"train.validation_fraction": 0.2}, {}, r"train\.validation_fraction"),
        ({"train.optimizer_params.betas": "0.9,0.99"}, {}, r"train\.optimizer_params\.betas"),
        ({"network.linear": 8}, {}, r"network\.linear is 8"),
        ({"network.layers": [0]}, {}, r"network\.layers"),
        ({"train.steps": 11}, {}, "made 12 steps"),
        ({"train.steps": 20}, {}, "changes the learning rates"),
        ({}, {"rows": ROWS[::-1]}, "the dataset has changed"),
        ({}, {"resume": False}, "already has checkpoints"),
    ],
)
@on_device
async def test_a_changed_job_is_refused_by_name(tiny, unbroken, settings, options, message):
    store = MemoryStore(unbroken[1])
    with pytest.raises(TunetabError, match=message):
        await create(tiny, WARMED | settings, store, **{"resume": True} | options)
    assert store.files == unbroken[1]


def test_a_changed_model_or_starting_adapter_is_refused(tiny, store, unbroken, tmp_path):
    options = {"store": MemoryStore(unbroken[1]), "resume": True}
    with (
        loaded_tiny_model(tiny.host, store, tmp_path, seed=1) as other,
        pytest.raises(TunetabError, match=r"Cannot resume.*the model"),
    ):
        tiny.host.run(lambda _: create(other, WARMED, **options))
    initial = random_lora(tiny.model.config)
    with pytest.raises(TunetabError, match="pretrained_lora_path"):
        tiny.host.run(lambda _: create(tiny, WARMED, initial=initial, **options))


@on_device
async def test_a_constant_run_can_be_given_more_steps(tiny):
    store, constant = MemoryStore(), {"train.lr_scheduler": "constant"}
    first = await train(tiny, constant | {"train.steps": 2}, store, resume=True)
    assert "no checkpoint to resume" in first.of(Warned)[0].message
    longer = await train(tiny, constant | {"train.steps": 5}, store, resume=True)
    longer.assert_equals(await train(tiny, constant | {"train.steps": 5}))
    assert {step.lr for step in longer.of(Stepped)} == {0.01}


@on_device
async def test_a_failed_save_costs_neither_the_run_nor_the_checkpoint_before(tiny, unbroken):
    outcome, files = unbroken
    store = MemoryStore({10: files[10]})
    store.full = True
    resumed = await train(tiny, WARMED | {"save.save_every": 1}, store, resume=True)
    warning = resumed.of(Warned)[0].message
    assert f"step 11 ({len(files[10]) / 1e6:.1f} MB) could not be saved" in warning
    assert "the quota is used up. Step 10 stays saved" in warning
    assert (resumed.events[-1].step, resumed.events[-1].saved) == (12, False)
    assert store.files == {10: files[10]}
    resumed.assert_equals(outcome)


@on_device
async def test_a_diverged_step_raises_and_is_in_no_checkpoint(tiny):
    store = MemoryStore()
    run = await create(tiny, {"train.lr": 1e30, "save.save_every": 1}, store)
    with pytest.raises(TunetabError, match="not finite"):
        await finish(run)
    run.dispose()
    assert max(store.files) == run.step < run.total_steps


@on_device
async def test_validation_loss_is_that_of_peft_on_rows_never_trained(tiny, tmp_path):
    store = MemoryStore()
    settings = {"train.validation_fraction": 0.3, "train.epochs": 1, "save.save_every": 2}
    outcome = await train(tiny, settings, store)
    training, held = at_once(split_validation(dataset_of(tiny).examples, fraction=0.3, seed=0))
    assert sum(s.tokens for s in outcome.of(Stepped)) == sum(len(e.labels) - 1 for e in training)
    assert [event.step for event in outcome.of(Validated)] == [0, 2, 3]
    adapter = write_files(tmp_path, write_peft(outcome.weights, base_model=""))
    expected = reference_loss(reference_model(tiny.folder, adapter), held).item()
    assert outcome.of(Validated)[-1].loss == pytest.approx(expected, rel=1e-4)

    del store.files[3]
    resumed = await train(tiny, settings, store, resume=True)
    assert resumed.of(Started)[0].validations + resumed.of(Validated) == outcome.of(Validated)
    resumed.assert_equals(outcome)


@on_device
async def test_network_settings_and_seed_shape_the_adapter(tiny):
    settings = {
        "train.steps": 0,
        "network.linear": 2,
        "network.linear_alpha": 0,
        "network.layers": "1",
        "network.modules": "up_proj",
    }
    first, second = [(await train(tiny, settings | {"train.seed": n})).weights for n in (0, 1)]
    path = "model.layers.1.mlp.up_proj"
    assert (first.rank, first.alpha, list(first.pairs)) == (2, 0, [path])
    assert not first.pairs[path][1].any()
    assert not np.array_equal(first.pairs[path][0], second.pairs[path][0])


@on_device
async def test_a_rate_of_zero_leaves_the_starting_adapter_as_it_is(tiny):
    initial = random_lora(tiny.model.config, rslora=True, layers=[1])
    outcome = await train(tiny, {"train.steps": 2, "train.lr": 0}, initial=initial)
    np.testing.assert_equal(outcome.weights.pairs, initial.pairs)
    assert outcome.weights.scale == initial.scale
    with pytest.raises(TunetabError, match=r"network\.linear is 16, but the adapter has 3"):
        await create(tiny, {"network.linear": 16}, initial=initial)
    with pytest.raises(TunetabError, match="adapter was not given"):
        await create(tiny, {"network.pretrained_lora_path": "somewhere"})


@on_device
async def test_memory_settings_reach_the_plan(tiny):
    for recompute in (False, True):
        run = await create(tiny, {"train.gradient_checkpointing": recompute})
        run.dispose()
        assert run.trainer.plan.recompute is recompute
    with pytest.raises(OutOfMemoryError, match="the limit is"):
        await create(tiny, {"train.memory_limit_gib": 1e-4})


@on_device
async def test_f16_is_refused_on_a_gpu_without_matrix_units(tiny, monkeypatch):
    device = tiny.model.device
    monkeypatch.setattr(
        device, "adapter", msgspec.structs.replace(device.adapter, half_matrices=False)
    )
    with pytest.raises(TunetabError, match="f16 needs WebGPU's subgroup matrices"):
        await create(tiny, {"train.dtype": "f16"})


@on_device
async def test_train_sft_matches_peft_and_exports_its_adapter(tiny, tmp_path):
    initial, examples = random_lora(tiny.model.config), dataset_of(tiny).examples[:3]
    samples = [Sample.from_labels(example.input_ids, example.labels) for example in examples]
    seen = []
    result = await train_sft(
        tiny.model, samples, initial=initial, optimizer=AdamW(lr=3e-3), max_steps=4,
        on_step=seen.append,
    )  # fmt: skip
    model = reference_model(tiny.folder, write_files(tmp_path, write_peft(initial, base_model="")))
    expected = list(peft_steps(model, [[examples[n]] for n in (0, 1, 2, 0)], lr=3e-3))
    measured = [(step.loss, step.gradient_norm) for step in result.metrics]
    np.testing.assert_allclose(measured, expected, rtol=1e-4)
    assert [step.step for step in seen] == [1, 2, 3, 4]
    exported = reference_model(tiny.folder, write_files(tmp_path, result.adapter))
    loss = reference_loss(exported, examples).item()
    assert loss == pytest.approx(reference_loss(model, examples).item(), rel=1e-4)

    once = await train_sft(tiny.model, samples, rank=2, alpha=6, layers=[1], modules=["down_proj"])
    config = json.loads(once.adapter["adapter_config.json"])
    assert len(once.metrics) == 3
    assert (config["r"], config["lora_alpha"], config["target_modules"]) == (2, 6, ["down_proj"])
    with pytest.raises(TunetabError, match="no examples"):
        await train_sft(tiny.model, [])
