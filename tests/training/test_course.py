"""What a run does at each step, apart from the model: rate, examples, pace and kept saves."""

import asyncio
import math

import pytest
import torch
import transformers

from tiny_runs import MemoryStore
from tunetab.training.batches import Batches, Item, count_steps
from tunetab.training.events import Validated
from tunetab.training.pace import Pace
from tunetab.training.packing import Sample
from tunetab.training.saves import prune
from tunetab.training.schedule import Schedule
from tunetab.training.sections import SaveSettings, TrainSettings
from tunetab.training.state import RunState

# A sample's length is its identity.
SAMPLES = [Item.of(Sample([1] * length, [1] * length)) for length in range(1, 8)]


def lengths(update):
    return [[sample.tokens for sample in batch] for batch in update.batches]


def epoch_order(epoch, **settings):
    return lengths(Batches(SAMPLES, TrainSettings(batch_size=7, **settings)).for_step(epoch))[0]


@pytest.mark.parametrize("name", ["constant", "linear", "cosine"])
@pytest.mark.parametrize("warmup", [0, 1, 3, 10, 12])
def test_schedules_equal_those_of_transformers(name, warmup):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=3e-4)
    their_name = "constant_with_warmup" if name == "constant" else name
    theirs = transformers.get_scheduler(their_name, optimizer, warmup, 10)
    settings = TrainSettings(lr_scheduler=name, warmup_steps=warmup)
    for step in range(1, 11):
        lr = Schedule(settings=settings, total_steps=10, peak=3e-4).lr(step)
        assert lr == pytest.approx(theirs.get_last_lr()[0], rel=1e-12, abs=0)
        assert lr == 3e-4 or name != "constant" or warmup
        optimizer.step()
        theirs.step()


@pytest.mark.parametrize(
    ("examples", "settings", "steps"),
    [
        (7, {"batch_size": 2, "epochs": 3}, 12),
        (50, {}, 8 * 13),
        (200, {}, 3 * 50),
        (2000, {}, 2 * 500),
        (5000, {}, 1250),
        (7, {"batch_size": 2, "gradient_accumulation": 2, "epochs": 1}, 2),
        (7, {"batch_size": 2, "epochs": 0.3}, 2),
        (50, {"batch_size": 1, "epochs": 1.1}, 55),
        (7, {"epochs": 0}, 0),
        (7, {"steps": 0}, 0),
        (7, {"steps": 100, "epochs": 1}, 100),
    ],
)
def test_step_count(examples, settings, steps):
    assert count_steps(examples, TrainSettings(**settings)) == steps


def test_updates_are_cut_into_batches_and_an_epoch_ends_short():
    batches = Batches(SAMPLES, TrainSettings(batch_size=2, gradient_accumulation=2, shuffle=False))
    updates = [lengths(batches.for_step(step)) for step in (1, 2, 3)]
    assert updates == [[[1, 2], [3, 4]], [[5, 6], [7]], [[1, 2], [3, 4]]]
    assert [batches.tokens_through(step) for step in range(4)] == [0, 10, 28, 38]


def test_each_epoch_and_seed_has_its_own_order_of_all_samples():
    orders = [epoch_order(epoch, seed=seed) for epoch in (1, 2, 3) for seed in (0, 2**32 - 1)]
    assert all(sorted(order) == list(range(1, 8)) for order in orders)
    assert len(set(map(tuple, orders))) == 6


def test_a_step_does_not_depend_on_those_asked_for_before():
    settings = TrainSettings(batch_size=2)
    unbroken = Batches(SAMPLES, settings)
    for step in range(1, 13):
        assert unbroken.for_step(step) == Batches(SAMPLES, settings).for_step(step)


@pytest.mark.parametrize("ratio", [0, 0.25, 1, 3])
def test_replay_keeps_its_share_at_every_step_and_goes_round(ratio):
    replay = [Item.of(Sample([1] * n, [1] * n))._replace(strength=0.5) for n in (11, 12, 13)]
    settings = TrainSettings(batch_size=2, gradient_accumulation=2, replay_ratio=ratio)
    batches, alone = Batches(SAMPLES, settings, replay=replay), Batches(SAMPLES, settings)
    seen = {1: [], 0.5: []}
    for step in range(1, 9):
        update = batches.for_step(step)
        for strength, batch in zip(update.strengths, lengths(update), strict=True):
            seen[strength] += batch
            assert sum(batch) <= batches.most_batch_tokens()
        assert len(seen[0.5]) == math.ceil(ratio * len(seen[1]))
        assert batches.tokens_through(step) == sum(seen[1] + seen[0.5])
    assert seen[1] == [
        n for step in range(1, 9) for each in lengths(alone.for_step(step)) for n in each
    ]
    assert all(
        sorted(seen[0.5][n : n + 3]) == [11, 12, 13] for n in range(0, len(seen[0.5]) - 2, 3)
    )


@pytest.mark.parametrize("chance", [0, 0.2, 1])
def test_a_system_prompt_is_dropped_at_its_rate_anew_in_each_epoch(chance):
    items = [SAMPLES[1]._replace(twin=SAMPLES[0], twin_chance=chance)] * 2000
    batches = Batches(items, TrainSettings(batch_size=2000, shuffle=False))
    (first,), (second,) = (lengths(batches.for_step(epoch)) for epoch in (1, 2))
    assert first.count(1) / 2000 == pytest.approx(chance, abs=0.03 * (0 < chance < 1))
    assert (first != second) == (0 < chance < 1)


@pytest.mark.parametrize(
    ("total", "held_out", "every", "steps"),
    [
        (100, 0, 5, []),
        (30, 2, None, range(0, 30, 3)),
        (1125, 500, None, [0, 250, 500, 750, 1000]),
        (9, 500, 4, [0, 4, 8]),
        (9, 1, 0, [0]),
    ],
)
def test_when_a_run_validates_before_its_end(total, held_out, every, steps):
    schedule = Schedule(settings=TrainSettings(validate_every=every), total_steps=total, peak=1)
    assert list(schedule.validation_steps(held_out)) == list(steps)


@pytest.mark.parametrize(
    ("losses", "min_delta", "stops", "best"),
    [
        ([3, 2, 2.5], 0, False, 1),
        ([3, 2, 2.5, 2], 0, True, 1),
        ([3, 2, 2.5, 1.9, 2], 0, False, 3),
        ([3, 2, 1.95, 1.92], 0.1, True, 3),
        ([3, 2, 1.94, 1.88], 0.1, False, 3),
        ([1, 3, 2], 0, True, 2),
    ],
)
def test_early_stopping_counts_validations_without_progress(losses, min_delta, stops, best):
    state = state_at(len(losses) - 1, enumerate(losses), patience=2, min_delta=min_delta)
    assert (state.stopped_early, state.result_step) == (stops, best)


def test_the_best_checkpoint_that_was_saved_stays():
    store = MemoryStore(dict.fromkeys([10, 20, 40, 50], b""))
    state = state_at(50, {0: 5, 10: 3, 20: 2, 30: 1, 40: 4, 50: 4})
    asyncio.run(prune(store, state, SaveSettings(save_every=10, max_step_saves_to_keep=0)))
    assert sorted(store.files) == [20, 50]


def state_at(step, losses=(), **options):
    """`losses` are validation losses by step."""
    validations = [Validated(step=at, loss=loss) for at, loss in dict(losses).items()]
    return RunState(
        settings={}, data_fingerprints=[], initial_fingerprint=None, total_steps=100,
        history=[None] * step, validations=validations, **options,
    )  # fmt: skip


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_time_left_leaves_out_compilation_and_counts_saves():
    pace = Pace(save_seconds=60, clock=(clock := Clock()))
    for seconds, tokens in [(20, 100), (1, 100), (0.5, 50)]:
        clock.now += seconds
        pace.record_step(tokens)
    with pace.pausing("saving"):
        clock.now += 3
    clock.now += 1
    pace.record_step(100)
    assert pace.tokens_per_second == pytest.approx(100)
    assert pace.seconds_left(tokens=1000, pauses={"saving": 2}) == pytest.approx(10 + 2 * 3)
    assert pace.seconds_left(tokens=60_000, pauses={"saving": 1}) == pytest.approx(600 + 10 * 3)
    assert pace.seconds_left(tokens=0, pauses={}) == 0


def test_a_save_comes_before_the_step_that_would_pass_the_minute():
    pace = Pace(save_seconds=60, clock=(clock := Clock()))
    due = []
    for _ in range(3):
        clock.now += 18
        pace.record_step(10)
        due.append(pace.must_save_within(1))
    assert due == [False, False, True]
    assert not pace.steps_are_quick


@pytest.mark.parametrize(
    ("stored", "newest", "every", "keep", "kept"),
    [
        ([3, 7, 12], 12, 0, 4, [7, 12]),
        ([10, 20, 30], 30, 10, 2, [20, 30]),
        ([10, 20, 30], 30, 10, 0, [30]),
        ([10, 20, 23, 26, 29], 29, 10, 1, [20, 26, 29]),
        ([10, 20, 23, 26, 29], 29, 10, 0, [26, 29]),
        ([3, 5, 9], 5, 0, 4, [3, 5]),
    ],
)
def test_which_checkpoints_stay(stored, newest, every, keep, kept):
    store = MemoryStore(dict.fromkeys(stored, b""))
    settings = SaveSettings(save_every=every, max_step_saves_to_keep=keep)
    asyncio.run(prune(store, state_at(newest), settings))
    assert sorted(store.files) == kept
