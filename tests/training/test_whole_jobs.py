"""Jobs with several datasets, validation and samples, against PEFT and against unbroken runs."""

import asyncio
from collections import Counter
from contextlib import aclosing

import numpy as np
import pytest
import torch

from tiny_jobs import create, finish, inputs_of, prepare, train
from tiny_runs import (
    ROWS,
    MemoryStore,
    jsonl,
    loaded_tiny_model,
    on_device,
    random_lora,
    reference_greedy,
    reference_model,
    write_files,
)
from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.peft import write_peft
from tunetab.formats.settings import with_settings
from tunetab.text.dataset import read_dataset
from tunetab.training.events import Busy, Finished, Sampled, Started, Stepped, Validated, Warned
from tunetab.training.inputs import RunInputs
from tunetab.training.run_data import read_run_data
from tunetab.training.sampling import Answerer
from tunetab.training.state import read_state

OTHER = [{"prompt": f"count to {n}", "completion": " ".join("123456"[:n])} for n in (2, 4, 6)]
UNSEEN = [{"prompt": "say zzz", "completion": "the answer is 9"}]
FILES = {"other.jsonl": OTHER, "unseen.jsonl": UNSEEN}
REPLAY = {"datasets[1].folder_path": "other.jsonl", "datasets[1].is_reg": True}
VALIDATED = {"datasets[0].validation_path": "unseen.jsonl"}
SAMPLED = {
    "sample.prompts": ["say z", "say z"],
    "sample.sample_steps": 5,
    "sample.sampler": "random",
}
# Three epochs of four steps, with every source of randomness on.
RANDOM = {
    "train.warmup_steps": 3,
    "network.dropout": 0.2,
    "train.ema_config.use_ema": True,
    "datasets[0].default_caption": "be brief",
    "datasets[0].caption_dropout_rate": 0.5,
    **REPLAY,
}
WATCHED = RANDOM | VALIDATED | SAMPLED | {"train.validate_every": 3, "sample.sample_every": 3}


@pytest.fixture(scope="module")
def tiny(native, store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    with loaded_tiny_model(native, store, folder, tie_word_embeddings=False) as loaded:
        yield loaded


def peft_with(tiny, weights, folder):
    return reference_model(tiny.folder, write_files(folder, write_peft(weights, base_model="")))


def weighted_loss(model, scale, examples):
    """`examples` are (example, the adapter's strength, the weight of prompt tokens)."""
    total = weight = 0
    for example, strength, prompt_weight in examples:
        for module in model.modules():
            if hasattr(module, "lora_A"):
                module.scaling["default"] = scale * strength
        ids = torch.tensor(example.input_ids)
        losses = torch.nn.functional.cross_entropy(
            model(ids[None]).logits[0, :-1], ids[1:], reduction="none"
        )
        weights = torch.where(torch.tensor(example.labels[1:]) < 0, prompt_weight, 1.0)
        total, weight = total + (losses * weights).sum(), weight + weights.sum()
    return total / weight


@on_device
async def test_a_mixed_job_has_the_losses_and_the_average_of_peft(tiny, tmp_path):
    initial = random_lora(tiny.model.config, rslora=True)
    settings = REPLAY | VALIDATED | {
        "datasets[0].default_caption": "be brief",
        "datasets[0].mask_min_value": 0.25,
        "datasets[0].network_weight": 1.5,
        "datasets[1].network_weight": -0.5,
        "datasets[1].validation_path": "more.jsonl",
        "train.ema_config": {"use_ema": True, "ema_decay": 0.2},
        "train.replay_ratio": 1,
        "train.shuffle": False,
        "train.lr_scheduler": "constant",
        "train.steps": 2,
    }  # fmt: skip
    more = [{"prompt": "count to 1", "completion": "1"}]
    ours = await train(tiny, settings, initial=initial, files=FILES | {"more.jsonl": more})

    def read(rows, *how):
        return [(x, *how) for x in read_dataset(jsonl(rows), tiny.chat, max_length=99).examples]

    *main, unseen = read([row | {"system": "be brief"} for row in ROWS[:4] + UNSEEN], 1.5, 0.25)
    *replay, unreplayed = read(OTHER + more, -0.5, 0.0)
    model = peft_with(tiny, initial, tmp_path)
    parameters = [each for each in model.parameters() if each.requires_grad]
    average = [each.detach().clone() for each in parameters]
    optimizer = torch.optim.AdamW(parameters, lr=0.01, weight_decay=0)
    validations, steps = [weighted_loss(model, 5 / 3**0.5, [unseen, unreplayed]).item()], []
    for examples, decay in [(main[:2] + replay[:2], 2 / 11), (main[2:] + replay[::-2], 0.2)]:
        optimizer.zero_grad()
        (loss := weighted_loss(model, 5 / 3**0.5, examples)).backward()
        steps.append((loss.item(), torch.nn.utils.clip_grad_norm_(parameters, 1).item()))
        optimizer.step()
        average = [a.lerp(p.detach(), 1 - decay) for a, p in zip(average, parameters, strict=True)]
    for parameter, averaged in zip(parameters, average, strict=True):
        parameter.data = averaged
    validations.append(weighted_loss(model, 5 / 3**0.5, [unseen, unreplayed]).item())

    np.testing.assert_allclose([(s.loss, s.gradient_norm) for s in ours.of(Stepped)], steps, 1e-4)
    np.testing.assert_allclose([each.loss for each in ours.of(Validated)], validations, 1e-4)


@pytest.fixture(scope="module")
def watched(tiny):
    store = MemoryStore()
    settings = WATCHED | {"save.save_every": 5}
    return tiny.host.run(lambda _: train(tiny, settings, store, files=FILES)), store.files


@on_device
async def test_a_reload_in_the_second_epoch_equals_an_unbroken_run(tiny, watched):
    unbroken, files = watched
    store = MemoryStore({5: files[5]})
    resumed = await train(tiny, WATCHED, store, files=FILES, resume=True)
    resumed.assert_equals(unbroken)
    (started,) = resumed.of(Started)
    assert (started.step, started.history[-1].epoch) == (5, 9 / 7)
    assert started.validations + resumed.of(Validated) == unbroken.of(Validated)
    assert started.samples + resumed.of(Sampled) == unbroken.of(Sampled)
    assert [event.step for event in unbroken.of(Sampled)] == [0, 3, 6, 9, 12]
    ours, theirs = (Checkpoint.from_bytes(each[12]) for each in (store.files, files))
    np.testing.assert_equal(ours.adapter.pairs, theirs.adapter.pairs)
    np.testing.assert_equal(resumed.weights.pairs, theirs.average)


@on_device
async def test_sampling_and_validating_leave_training_as_it_was(tiny, watched):
    (await train(tiny, RANDOM, files=FILES)).assert_equals(watched[0])


@on_device
async def test_what_a_stop_left_undone_is_made_up_for(tiny, watched):
    store = MemoryStore({5: watched[1][5]})
    run = await create(tiny, WATCHED, store, files=FILES, resume=True)
    await finish(run, stop_at=6)
    assert (run.step, run.state.validations[-1].step) == (6, 3)
    async for event in run.events():
        if event == Busy(step=6, task="sampling"):
            asyncio.get_running_loop().call_soon(run.stop)
    run.dispose()
    saved = read_state(Checkpoint.from_bytes(store.files[6]))
    assert (saved.validations[-1].step, saved.samples[-1].step) == (6, 3)

    run = await create(tiny, WATCHED, store, files=FILES, resume=True)
    async with aclosing(run.events()) as events:
        assert await anext(e async for e in events if isinstance(e, Sampled)) in watched[0].events
    run.dispose()


@pytest.mark.parametrize(
    ("settings", "files", "message"),
    [
        ({}, {"other.jsonl": OTHER[1:]}, r"dataset has changed \(other\.jsonl\)"),
        ({}, {"unseen.jsonl": [UNSEEN[0] | {"prompt": "?"}]}, r"has changed \(unseen\.jsonl\)"),
        ({"datasets[0].validation_path": None}, {}, "validation_path was added or taken away"),
        ({"datasets[2].folder_path": "other.jsonl"}, {}, "number of datasets was 2"),
        ({"datasets[0].default_caption": "be kind"}, {}, r"datasets\[0\]\.default_caption"),
        ({"datasets[0].mask_min_value": 1}, {}, r"datasets\[0\]\.mask_min_value"),
        ({"datasets[1].network_weight": 0}, {}, r"datasets\[1\]\.network_weight"),
        ({"network.dropout": 0}, {}, r"network\.dropout was 0\.2"),
        ({"network.use_rslora": True}, {}, r"network\.use_rslora"),
        ({"train.ema_config.use_ema": False}, {}, r"use_ema was true"),
    ],
)
@on_device
async def test_a_resume_names_what_has_changed(tiny, watched, settings, files, message):
    store = MemoryStore(watched[1])
    with pytest.raises(TunetabError, match=message):
        await prepare(tiny, WATCHED | settings, store, files=FILES | files, resume=True)


@on_device
async def test_data_may_move_and_samples_change_before_a_resume(tiny, watched):
    settings = WATCHED | {"datasets[1].folder_path": "moved.json", "sample.prompts": ["other"]}
    files, store = FILES | {"moved.json": OTHER}, MemoryStore(watched[1])
    assert (await prepare(tiny, settings, store, files=files, resume=True)).state.finished


@on_device
async def test_samples_are_the_answers_of_peft_under_the_datas_system_prompt(tiny, tmp_path):
    settings = SAMPLED | VALIDATED | {
        "datasets[0].default_caption": "be brief",
        "train.ema_config.use_ema": True,
        "train.steps": 2,
        "sample.sampler": "greedy",
        "sample.held_out_prompts": 3,
    }  # fmt: skip
    outcome = await train(tiny, settings, files=FILES)
    first, *_, last = outcome.of(Sampled)
    asked = [(answer.prompt, answer.expected) for answer in last.answers]
    assert asked == [("say z", None), ("say z", None), ("say zzz", "the answer is 9")]
    assert first.answers != last.answers
    models = reference_model(tiny.folder), peft_with(tiny, outcome.weights, tmp_path)
    for sampled, model in zip([first, last], models, strict=True):
        for answer in sampled.answers[1:]:
            turns = {"system": "be brief", "user": answer.prompt}
            ids = tiny.chat.prompt_ids([{"role": k, "content": x} for k, x in turns.items()])
            expected = tiny.chat.tokenizer.decode(reference_greedy(model, ids, 5))
            assert (answer.text, answer.finished) == (expected, False)


@on_device
async def test_walk_seed_adds_the_prompts_index(tiny):
    async def seeds(walk):
        settings = SAMPLED | {"sample.seed": 7, "sample.walk_seed": walk}
        return [each.seed for each in (await prepare(tiny, settings)).samples.params]

    assert (await seeds(False), await seeds(True)) == ([7, 7], [7, 8])


@on_device
async def test_no_memory_for_samples_does_not_end_the_run(tiny, monkeypatch):
    async def refuse(*_):
        raise OutOfMemoryError("The GPU ran out of memory.")

    monkeypatch.setattr(Answerer, "answer", refuse)
    outcome = await train(tiny, SAMPLED | {"train.steps": 1})
    assert "step 1 were not answered" in outcome.of(Warned)[-1].message
    assert not outcome.of(Finished)[0].stopped


@on_device
async def test_early_stopping_exports_the_best_step_also_after_a_reload(tiny):
    settings = VALIDATED | {
        "train.lr": 0.05,
        "train.steps": 40,
        "train.validate_every": 1,
        "train.early_stopping_patience": 3,
        "save.save_every": 1,
        "save.max_step_saves_to_keep": 2,
    }  # fmt: skip
    store = MemoryStore()
    outcome = await train(tiny, settings, store, files=FILES)
    best = int(np.argmin([event.loss for event in outcome.of(Validated)]))
    assert best > 0
    ending = Finished(
        step=best + 3, stopped=False, saved=True, stopped_early=True, result_step=best
    )
    assert outcome.events[-1] == ending
    assert sorted(store.files) == [best, best + 2, best + 3]
    kept = Checkpoint.from_bytes(store.files[best])
    np.testing.assert_equal(outcome.weights.pairs, kept.adapter.pairs)

    del store.files[best + 3]
    resumed = await train(tiny, settings, store, files=FILES, resume=True)
    resumed.assert_equals(outcome)
    assert resumed.events[-1] == ending

    del store.files[best]
    bereft = await train(tiny, settings, store, files=FILES, resume=True)
    assert f"best step, {best}, is gone" in bereft.of(Warned)[0].message
    assert bereft.events[-1].result_step == best + 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"datasets[0].is_reg": True}, "Every dataset has is_reg"),
        ({"datasets[1].is_reg": True}, r"datasets\[1\]\.folder_path must name"),
        ({"datasets[1].folder_path": "absent.csv"}, r"needs the data absent\.csv"),
        ({"datasets[0].validation_path": "rows.jsonl"}, "in the training data too"),
        ({"train.early_stopping_patience": 1}, "needs held-out examples"),
        ({"sample.prompts": ["hello", "z" * 600]}, "Sample prompt 2 cannot be answered"),
    ],
)
@on_device
async def test_a_job_that_cannot_work_is_refused(tiny, settings, message):
    with pytest.raises(TunetabError, match=message):
        await prepare(tiny, settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"train.steps": 1, "train.epochs": 1},
        {"train.validate_every": 1},
        {"train.early_stopping_min_delta": 1},
        {"train.ema_config.ema_decay": 0.5},
        {"train.replay_ratio": 1},
        {"datasets[0].caption_dropout_rate": 0.5},
        {"sample.held_out_prompts": 1},
        {"sample.sample_every": 1},
        {"sample.neg": "no"},
        {"sample.seed": 1},
        {"sample.walk_seed": True},
        {"save.hf_repo_id": "someone/tiny"},
    ],
)
@on_device
async def test_a_setting_that_the_job_leaves_idle_is_named(tiny, settings):
    (warning,) = (await prepare(tiny, settings)).warnings
    assert warning.startswith(f"{[*settings][-1]} has no effect")


@on_device
async def test_no_dataset_trains_on_a_held_out_row(tiny):
    files = {"twin.jsonl": ROWS[:2], "other.jsonl": ROWS[2:4], "unseen.jsonl": UNSEEN + ROWS[3:4]}
    settings = REPLAY | VALIDATED | {"datasets[2].folder_path": "twin.jsonl"}
    cache = {}
    for seed in range(8):
        inputs = inputs_of(
            settings | {"train.validation_fraction": 0.5, "train.seed": seed}, files=files
        )
        read = Counter()
        data = await read_run_data(
            inputs,
            tiny.chat,
            cache=cache,
            on_progress=lambda name, *_, read=read: read.update([name]),
        )
        assert len(read) == (0 if seed else 4)
        trained, held = ({tuple(x.input_ids) for x in xs} for xs in (data.training, data.held_out))
        assert len(held) > 1
        assert trained.isdisjoint(held)
        assert len(data.main) + len(data.validation) == 7 + 2 + 1
        assert data.held_out[-1].file == "unseen.jsonl"
        assert "line 2: It is in the training data too" in data.warnings[0]


@on_device
async def test_a_cache_follows_each_change_and_keeps_only_what_is_in_use(tiny):
    cache, split = {}, {"train.validation_fraction": 0.3}
    for settings, rows in [
        (split, ROWS),
        (split | {"train.epochs": 1}, ROWS),
        (split | {"train.seed": 2}, ROWS),
        ({"datasets[0].network_weight": 2}, ROWS),
        ({"train.max_length": 24}, ROWS),
        ({"train.max_length": 24}, OTHER),
    ]:
        inputs = inputs_of(settings, rows=rows)
        warm, cold = [await read_run_data(inputs, tiny.chat, cache=each) for each in (cache, None)]
        assert (warm.training, warm.total_steps) == (cold.training, cold.total_steps)
        assert (warm.batches.for_step(1), len(cache)) == (cold.batches.for_step(1), 2)


def test_inputs_come_back_from_their_files(tiny):
    job = inputs_of({}).job
    paths = {"datasets[0].folder_path": "../a.csv", "datasets[1].folder_path": "/docs"}
    job = job.with_process(with_settings(job.process, paths))
    data = {"../a.csv": b"one", "/docs": {"a.md": b"two", "inner/b.md": b""}}
    initial = random_lora(tiny.model.config, rslora=True)
    files = RunInputs(job=job, data=data, initial=initial).to_files()
    assert sorted(files)[:3] == ["data/0", "data/1/a.md", "data/1/inner/b.md"]
    back = RunInputs.from_files(files)
    assert (back.job, back.data, back.initial.scale) == (job, data, initial.scale)
    np.testing.assert_equal(back.initial.pairs, initial.pairs)
