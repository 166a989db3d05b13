import ast
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tunetab.tab.export import folder_name, usage
from tunetab.tab.settings import FULL, SHORT, read_form
from tunetab.training.job import DEFAULT_RANK, Process, with_settings


def test_the_full_preset_is_the_default_job():
    process, problems = read_form(FULL, software=False)
    default = with_settings(Process(), {"train.epochs": 3, "train.lr": 5e-4})
    assert (process.train, process.save, problems) == (default.train, default.save, {})
    assert process.network.linear == DEFAULT_RANK


def test_every_field_reaches_the_job():
    form = replace(
        SHORT, duration="7", learning_rate=" 3e-4 ", rank="5", batch_size="3", max_length="99"
    )
    process, _ = read_form(replace(form, memory_limit="1.5", dtype="f16"), software=False)
    assert (process.train.memory_limit, process.train.dtype) == (3 << 29, "f16")
    train = process.train
    assert (train.steps, train.lr, train.batch_size, train.max_length) == (7, 3e-4, 3, 99)
    assert process.network.linear == 5
    train = read_form(replace(form, unit="epochs", duration="1.5"), software=False)[0].train
    assert (train.steps, train.epochs) == (None, 1.5)


@pytest.mark.parametrize(
    ("field", "text", "problem"),
    [
        ("duration", "0", "more than 0"),
        ("duration", "2.5", "Steps cannot be"),
        ("learning_rate", "0,001", "Learning rate cannot be"),
        ("learning_rate", "NaN", "Learning rate cannot be"),
        ("rank", "", "Rank cannot be"),
        ("batch_size", "0", "Batch size cannot be"),
        ("max_length", "1", "Max length cannot be"),
        ("memory_limit", "2 GB", "GPU memory limit cannot be"),
    ],
)
def test_a_bad_value_is_blamed_on_its_field(field, text, problem):
    _, problems = read_form(replace(SHORT, **{field: text}), software=True)
    assert list(problems) == [field]
    assert problem in problems[field]


def test_names_stay_text_in_the_zip_and_in_the_loading_code():
    record = SimpleNamespace(data_name='..\\a "b"\n.jsonl', model_name='C:\\new "model")')
    assert folder_name(record) == "a-b-adapter"
    strings = [n.value for n in ast.walk(ast.parse(usage(record))) if isinstance(n, ast.Constant)]
    assert strings == [record.model_name, "a-b-adapter"]
