import json
import os
import shutil
from pathlib import Path

import pytest
import transformers

from tiny_runs import ROWS, jsonl

pytestmark = pytest.mark.usefixtures("without_gpu")


@pytest.fixture
def data(tunetab, chat_model):
    shutil.copytree(chat_model, "text-only", ignore=shutil.ignore_patterns("*.safetensors"))
    return lambda *flags: tunetab("data", "data.jsonl", "--model", "text-only", *flags)


def listed_lines(result):
    return [json.loads(line)["line"] for line in result.out.splitlines()]


def test_json_lists_the_ids_of_transformers_with_loss_on_the_answer(data, chat_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(chat_model)
    expected = []
    for line, row in enumerate(ROWS, 1):
        messages = [{"role": "user", "content": row["prompt"]}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        answer = tokenizer.encode(row["completion"] + "<|im_end|>")
        labels = [-100] * len(prompt) + answer
        expected.append({"line": line, "input_ids": prompt + answer, "labels": labels})
    result = data("--json")
    assert result.status == 0
    assert [json.loads(line) for line in result.out.splitlines()] == expected


def test_settings_decide_which_examples_are_trained(data):
    short = data("--json", "--set", "train.max_length=64")
    assert listed_lines(short) == [1, 2, 3, 4, 5, 6]
    assert "line 7" in short.err.lower()
    lines = listed_lines(data("--json", "--set", "train.validation_fraction=0.3"))
    assert (len(lines), lines) == (5, sorted(lines))


def test_without_json_the_report_is_the_result(data):
    assert "32 steps on 7 examples" in data("--set", "train.batch_size=2").out


def test_a_pair_lists_both_sides_after_the_default_system_prompt(data):
    def listed(row, *flags):
        Path("data.jsonl").write_bytes(jsonl([row]))
        result = data("--json", *flags)
        return json.loads(result.out), result.err

    chosen, rejected = (listed({"system": "S", "prompt": "a", "completion": x})[0] for x in "BC")
    del rejected["line"]
    pair = {"prompt": "a", "chosen": "B", "rejected": "C"}
    row, report = listed(pair, "--set=datasets[0].default_caption=S")
    assert row == chosen | {"rejected": rejected}
    assert "1 chosen/rejected pair" in report


def test_validation_rows_that_are_trained_on_are_reported(data):
    Path("held.jsonl").write_bytes(jsonl([{"prompt": "new", "completion": "B"}, ROWS[2]]))
    report = data("--set=datasets[0].validation_path=held.jsonl").out
    assert "line 2: It is in the training data too" in report
    assert "on 7 examples, with 1 more held out" in report


def test_a_file_that_is_too_large_is_refused_unread(data):
    os.truncate("data.jsonl", 2**40)
    assert "1,048,576 MiB, and the limit is 256 MiB" in data().err


def test_a_malformed_row_is_named(data):
    with Path("data.jsonl").open("a") as file:
        file.write("{oops\n")
    result = data("--json")
    assert (result.status, result.out) == (1, "")
    assert "line 8" in result.err.lower()


def test_columns_are_mapped_by_hand(data):
    expected = data("--json").out
    rows = [{"Frage": row["prompt"], "Antwort": row["completion"]} for row in ROWS]
    Path("data.jsonl").write_bytes(jsonl(rows))
    assert "'frage', 'antwort'" in data().err
    mapping = [
        "--set=datasets[0].columns.prompt=Frage",
        "--set=datasets.0.columns.completion=Antwort",
    ]
    assert data("--json", *mapping).out == expected


def test_rows_that_share_a_line_can_be_held_out_apart(data):
    Path("data.jsonl").write_text(json.dumps(ROWS))
    assert listed_lines(data("--json", "--set", "train.validation_fraction=0.3")) == [1] * 5


def test_a_folder_is_reported_by_file_and_line(data, tunetab):
    files = {
        "b.csv": "question,answer\na,B\nc,\n",
        "a/notes.md": "\nSome words",
        "README.md": "About the data",
        "photo.png": "",
        ".hidden/old.jsonl": "{oops",
        "run/tunetab-job.yaml": "",
        "run/metrics.jsonl": '{"step": 1}',
    }
    Path("all").mkdir()
    command = ["data", "all", "--model", "text-only", "--json"]
    assert "holds no data file" in tunetab(*command).err
    for name, text in files.items():
        Path("all", name).parent.mkdir(exist_ok=True)
        Path("all", name).write_text(text)
    result = tunetab(*command)
    places = [(row["file"], row["line"]) for row in map(json.loads, result.out.splitlines())]
    assert places == [("a/notes.md", 2), ("b.csv", 2)]
    assert "b.csv, line 3: The answer is empty" in result.err
    assert "Not read in all: README.md, photo.png, run/" in result.err

    Path("all/c.jsonl").write_text('{"text": 1}')
    assert "c.jsonl, line 1" in tunetab(*command).err
