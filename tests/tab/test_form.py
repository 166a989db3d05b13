import pytest

from tunetab.formats.settings import describe, with_settings
from tunetab.tab.form import (
    COMMAND_LINE_ONLY,
    differing_settings,
    fields,
    in_form_words,
    read_form,
    typed_values,
)
from tunetab.training.job import Process


def test_the_form_has_every_setting_that_a_tab_can_use():
    fixed = {"type", "network.type", "train.optimizer"}
    assert {x.key for x in describe(Process)} - fields().keys() == {*fixed, *COMMAND_LINE_ONLY}


@pytest.mark.parametrize("prompts", [["a, b", "[c]"], ["two\nlines", " spaced"], ['["x"]'], ["7"]])
def test_a_job_survives_being_typed_into_the_form(prompts):
    changes = {
        "datasets[0].folder_path": "a.csv",
        "datasets[1].folder_path": "b.csv",
        "datasets[1].default_caption": " Be\nbrief, 1 ",
        "datasets[1].columns.prompt": "007",
        "datasets[1].is_reg": True,
        "model.quantize": False,
        "model.quantize_kwargs.exclude": ["down_proj", "a,b"],
        "network.layers": [3],
        "network.use_rslora": False,
        "objective.teacher.name_or_path": "someone/tiny",
        "objective.teacher.quantize": "q8_0",
        "train.lr": 1e-7,
        "train.shuffle": False,
        "train.optimizer_params.betas": [0.5, 0.25],
        "sample.prompts": prompts,
    }
    process = with_settings(Process(), changes)
    assert typed_values(process).keys() == changes.keys()
    assert read_form(typed_values(process), Process()) == (process, {})


@pytest.mark.parametrize(
    ("key", "text", "problem"),
    [
        ("train.steps", "2.5", "Steps cannot be"),
        ("train.lr", "0,001", "Learning rate cannot be"),
        ("train.lr", "NaN", "Learning rate cannot be"),
        ("train.batch_size", "0", "Batch size cannot be"),
        ("train.memory_limit_gib", "2 GB", "GPU memory limit cannot be"),
        ("datasets[0].mask_min_value", "2", "Prompt loss weight cannot be"),
    ],
)
def test_a_bad_value_is_blamed_on_its_field_and_the_others_count(key, text, problem):
    process, problems = read_form({key: text, "train.seed": " 5 "}, Process())
    assert list(problems) == [key]
    assert problem in problems[key]
    assert process.train.seed == 5


def test_messages_name_settings_as_the_form_does_and_leave_files_alone():
    message = "train.jsonl, line 2: lower train.max_length."
    assert in_form_words(message) == "train.jsonl, line 2: lower Max length."


def test_only_settings_that_differ_are_compared():
    jobs = [with_settings(Process(), {"train.seed": 1, "train.lr": lr}) for lr in (None, 0.01)]
    assert differing_settings(jobs) == {"Learning rate": ["", "0.01"]}
