"""From the user's files and choices to the job that a run is made from."""

import json
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from tunetab.formats.quantization.settings import Quantization
from tunetab.formats.settings import with_settings
from tunetab.tab import estimate
from tunetab.tab.commands import Cancel, ChooseFile
from tunetab.tab.new_run import messages, review
from tunetab.tab.new_run.messages import Slot
from tunetab.tab.new_run.sources import sort_uploads
from tunetab.tab.run_messages import Curves, ResumeRun, Samples
from tunetab.training import starting_weights
from tunetab.training.job import Process, read_job, write_job
from tunetab.training.objectives.starters import STARTERS


def table(rows, *, first=0):
    return ("prompt,completion\n" + "".join(f"cat {first + n},dog\n" for n in range(rows))).encode()


def uploads(files, into="instead"):
    listed = [messages.Upload(path, len(data)) for path, data in files.items()]
    return messages.ChooseFiles(listed, into), b"".join(files.values())


def job_file(settings):
    return write_job(with_settings(Process(), settings))


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["a.csv", "b.jsonl"], [("a.csv", None), ("b.jsonl", None)]),
        (["test.csv", "train.csv", "valid.csv"], [("train.csv", "valid.csv")]),
        (["d/train.csv", "d/test.csv", "d/README.md"], [("d", "d/test.csv")]),
        (["d/a.md", "d/e/b.md", "c.csv"], [("d", None), ("c.csv", None)]),
        ([f"{n}.md" for n in range(6)], [("files", None)]),
    ],
)
def test_chosen_files_become_datasets(paths, expected):
    sources = sort_uploads(dict.fromkeys(paths, b""))
    assert [(x.training.path, x.validation and x.validation.path) for x in sources] == expected


@pytest.mark.parametrize(
    "label", ["Opening a.csv", "Checking the lines of a.csv", "Checking the held-out rows"]
)
def test_the_check_of_the_data_can_be_cancelled_at_any_stage(in_browser, monkeypatch, label):
    monkeypatch.setattr("tunetab.text.steps._SECONDS_BETWEEN_PAUSES", -1)

    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.prepare(duration=1)
        tab.send(ChooseFile("a.csv"), table(100))
        await tab.until(lambda: tab.waits.get("data") == label)
        await tab.settle(Cancel("data"))
        assert "cancelled" in tab.notices["data"]
        assert (tab.data.report, tab.plan.size, tab.plan.obstacle) == (None, None, None)
        await tab.train()
        await tab.reach("finished")
        assert (tab.notices["data"], tab.plan.size.held_out) == (None, 4)
        assert tab.latest[messages.KeepDraft].text is None


def test_a_reload_keeps_every_choice_and_asks_for_the_data_again(in_browser):
    @in_browser
    async def story(browser):
        async def reload(tab):
            text, again = tab.latest[messages.KeepDraft].text, await browser.open()
            assert "dog" not in text
            return again, await again.settle(messages.RestoreDraft(text))

        tab, file = await browser.open(), (ChooseFile("a.csv"), table(30))
        # This 0 is the job's default, and yet it overrules what the page would hold out.
        typed = {"train.validation_fraction": 0, "datasets[0].default_caption": "yes"}
        await tab.settle(file, messages.ChooseObjective("custom"), messages.NameRun("mine"))
        tab.set(typed)
        job = await tab.settle(messages.SelectFormat("q8_0"))
        tab, _ = await reload(tab)
        assert "a.csv. Choose it" in tab.plan.obstacle
        assert (await tab.settle(file), tab.plan.obstacle) == (job, None)

        theirs = job_file({"objective.code": "raise SystemExit", "training_folder": "there"})
        job = await tab.settle(
            messages.ChooseExample("cafe-orders"), (messages.ImportJob("a.yaml"), theirs)
        )
        tab, restored = await reload(tab)
        assert (restored, tab.settings.code_needs_consent) == (job, True)
        assert tab.data.files[0].size > 0

        tab.send(messages.RestoreDraft('{"format_version": 1}'))
        await tab.until(lambda: "damaged" in (tab.notices["new"] or ""))
        tab.send(messages.RestoreDraft(newer := '{"format_version": 2}'))
        await tab.until(lambda: "another Tunetab" in (tab.notices["new"] or ""))
        await tab.settle(messages.NameRun("changed since"))
        assert tab.latest[messages.KeepDraft].text == newer


def test_the_page_holds_rows_out_by_itself_and_shows_their_answers(in_browser):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.settle(messages.UsePreset(short=False))
        for rows, held_out, prompts in [(19, 0, 0), (40, 4, 3), (2500, 200, 3)]:
            job = read_job(await tab.settle((ChooseFile("a.csv"), table(rows))))
            assert (tab.plan.size.examples, tab.plan.size.held_out) == (rows - held_out, held_out)
            assert (job.process.sample.held_out_prompts, tab.plan.warnings) == (prompts, [])
        for alike in (table(1), table(1) + b"cat 0,dog\n" * 30):
            await tab.settle((ChooseFile("a.csv"), alike))
            assert (tab.plan.obstacle, tab.plan.size.held_out) == (None, 0)
        await tab.settle((ChooseFile("a.csv"), table(40)))
        assert tab.plan.size.held_out == 4
        tab.set({"train.validation_fraction": 0})
        await tab.settle()
        assert (tab.plan.size.held_out, tab.plan.warnings) == (0, [])

        # Train is pressed at once, and waits for the files to be read.
        tab.send(messages.ResetSettings())
        tab.set({"sample.sample_steps": 2}, duration=2)
        tab.send(*uploads({"a.csv": table(20)}))
        tab.send(*uploads({"a.csv": table(3, first=20)}, "beside"))
        tab.send(*uploads({"mine.csv": table(2, first=90)}, Slot(1, "validation")))
        await tab.train()
        await tab.reach("finished")
        await tab.settle()
        assert tab.run.data_name == "a.csv, a-2.csv"
        assert tab.latest[Curves].curves["validation/loss"].steps == [0, 2]
        before, after = tab.latest[Samples].samples
        assert (before.step, after.step) == (0, 2)
        assert (after.answers[0].prompt, after.answers[0].expected) == ("cat 90", "dog")


def test_too_much_data_is_refused_unread_and_a_full_heap_is_explained(in_browser, monkeypatch):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.prepare()
        tab.send(messages.ChooseFiles([messages.Upload("huge.csv", 1 << 32)]))
        await tab.until(lambda: tab.notices["upload"])
        assert "huge.csv has 4,096 MiB" in tab.notices["upload"]

        monkeypatch.setattr(starting_weights, "initial_lora", Mock(side_effect=MemoryError))
        await tab.train()
        await tab.reach("failed")
        assert tab.run.error.startswith("This tab ran out of memory. What was saved is safe.")


def test_unknown_columns_are_mapped_by_hand(in_browser):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.settle((ChooseFile("a.csv"), b"said,heard\nthe cat,the dog\n"))
        assert not tab.data.columns.is_clear
        assert "under Columns" in tab.notices["data"]
        await tab.settle(messages.MapColumns(0, {"text": "said", "prompt": "heard"}))
        assert [column.part for column in tab.data.columns.columns] == ["text", "prompt"]
        assert tab.data.columns.problem
        assert tab.plan.obstacle

        await tab.settle(messages.MapColumns(0, {"prompt": "heard", "completion": "said"}))
        (spans,) = tab.data.preview.sides
        assert [span.text for span in spans if span.learned] == ["the cat<|im_end|>"]
        assert (tab.plan.obstacle, tab.notices["data"]) == (None, None)


def test_an_imported_job_is_taken_exactly_and_waits_for_its_files(in_browser, tiny_folder):
    settings = {
        "model.name_or_path": str(tiny_folder),
        "model.quantize": "q5_0",
        "datasets[0].folder_path": "data/mine.csv",
        "datasets[0].default_caption": "yes",
        "train.steps": 1,
        "device": "gpu:1",
    }

    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.settle(uploads({"job.yaml": job_file(settings)}))
        assert "trains on mine.csv" in tab.plan.obstacle
        job = read_job(await tab.settle(uploads({"mine.csv": table(30)})))
        assert job.process == with_settings(Process(), settings)
        await tab.train()
        await tab.reach("finished")
        q5_0 = browser.store.open(tiny_folder, quantization=Quantization(quantize="q5_0"))
        assert await tab.app.shell.runs.get(tab.run.id).manifest() == q5_0.manifest

        tab.go("new")
        await tab.settle((messages.ImportJob("job.yaml"), job_file({"model.name_or_path": "no"})))
        assert "The job's model, no, cannot be used" in tab.plan.obstacle
        tab.send(messages.ImportJob("job.yaml"), b"config: {proces: 1}")
        await tab.until(lambda: tab.notices["job"])
        assert "Did you mean" in tab.notices["job"]


def test_imported_code_runs_only_after_consent(in_browser, tiny_folder, tmp_path):
    ran = tmp_path / "ran"
    code = f"open({str(ran)!r}, 'w').close()\n{STARTERS['Focal loss']}"
    settings = {"model.name_or_path": str(tiny_folder), "objective.code": code, "train.steps": 1}

    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.prepare()
        await tab.settle(
            (messages.ImportJob("job.yaml"), job_file(settings)),
            messages.ChooseObjective("sft"),
            messages.ChooseObjective("custom"),
            messages.ChangeSetting("objective.code", f"{code}\n"),
            messages.AllowCode("other code"),
            messages.CheckCode(),
            messages.Train(),
        )
        assert tab.settings.code_needs_consent
        assert (tab.runs, ran.exists()) == ({}, False)

        await tab.settle(messages.AllowCode(code), messages.CheckCode())
        assert "FocalLoss loads" in tab.notices["objective"]
        await tab.train()
        await tab.reach("finished")
        await tab.settle()
        assert "metric/cross_entropy" in tab.latest[Curves].curves

        # As a backup brings it back: consent stays behind.
        ran.unlink()
        runs = tab.app.shell.runs
        first = runs.get(tab.run.id)
        copy = await runs.adopt(await first.inputs(), await first.manifest(), {}, name="copy")
        tab.go("run", run=copy.id)
        tab.send(ResumeRun(copy.id))
        await tab.reach("failed")
        assert (tab.run.code_to_allow, ran.exists()) == (code, False)
        tab.send(messages.ResetSettings())
        tab.go("new", clone=copy.id)
        await tab.settle()
        assert tab.settings.code_needs_consent
        tab.go("run", run=copy.id)
        tab.send(ResumeRun(copy.id, allow_code=True))
        await tab.reach("finished")


def test_the_objective_follows_the_data_and_a_teacher_is_fetched(in_browser, tiny_folder):
    pair = json.dumps({"prompt": "cat", "chosen": "dog", "rejected": "mat"}).encode()

    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.prepare(file=("pairs.jsonl", pair), duration=1)
        assert (tab.settings.objective, tab.settings.unfit_objectives) == (
            "orpo",
            ["sft", "distill"],
        )
        assert len(tab.data.preview.sides) == 2
        await tab.settle(messages.ChooseObjective("simpo"), (ChooseFile("a.csv"), table(2)))
        assert "no such pairs" in tab.plan.obstacle

        await tab.settle(messages.ChooseObjective("distill"))
        assert "needs Teacher model" in tab.plan.obstacle
        tab.set(
            {"objective.teacher.name_or_path": tiny_folder, "objective.teacher.quantize": "q4_k"}
        )
        await tab.train()
        await tab.reach("finished")
        assert 0 < tab.run.loss < 1  # a divergence from the same model, rounded


def test_a_run_is_cloned_or_trained_further(in_browser):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.start(duration=2, rank=3, learning_rate=0.01)
        await tab.reach("finished")
        first = tab.app.shell.runs.get(tab.run.id)

        tab = await browser.open()
        tab.go("new", clone=first.id)
        job = read_job(await tab.settle())
        assert (job.config.name, job.process) == ("rows (2)", await first.process())

        tab.go("new", **{"from": first.id, "step": "1"})
        tab.set(learning_rate=0, duration=1)
        await tab.train()
        await tab.reach("finished")
        area, second = tab.app.shell.area("run"), tab.app.shell.runs.get(tab.run.id)
        began, ended = (
            (await first.checkpoint(area, 1)).adapter,
            (await second.checkpoint(area)).adapter,
        )
        assert all((began.pairs[x][1] == b).all() and b.any() for x, (_, b) in ended.pairs.items())


def test_a_real_gpu_is_timed_once_for_the_estimate(in_browser, tiny_folder, monkeypatch):
    config = json.loads((tiny_folder / "config.json").read_text())
    monkeypatch.setattr(review, "SOFTWARE_PACE", None)
    workload = {"batch_size": 1, "length": 8, "steps": 1}
    monkeypatch.setattr(
        estimate, "PROBE", replace(estimate.PROBE, config=config, settings=workload)
    )

    @in_browser
    async def story(browser):
        tab = await browser.open()
        allocated = browser.device.allocated_bytes
        await tab.prepare(epochs=1)
        await tab.until(lambda: tab.plan.size.seconds)
        once = tab.plan.size.seconds
        tab.set(epochs=3)
        await tab.settle()
        assert tab.plan.size.seconds == pytest.approx(3 * once)
        assert browser.device.allocated_bytes == allocated
