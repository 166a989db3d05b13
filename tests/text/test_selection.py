"""Which files, columns and rows a run takes."""

import pytest

from tiny_runs import jsonl
from tunetab.errors import TunetabError
from tunetab.text.dataset import Columns, read_dataset
from tunetab.text.folders import choose_files
from tunetab.text.steps import at_once
from tunetab.text.survey import survey_columns
from tunetab.text.validation import split_validation, without_overlap


@pytest.mark.parametrize(
    ("taken", "left"),
    [
        ("a/b.md c.CSV", "README.md LICENSE.txt dataset_info.json a.png run/ .git/x.json a/.b.csv"),
        ("extra.csv train.jsonl", "valid.jsonl Test.jsonl"),
        ("faq_train-1.csv train/a.txt", "faq_dev.csv test/a.txt"),
        ("dev.md test.md", ""),
        ("blood_test.md training.md", ""),
    ],
)
def test_a_folder_gives_its_training_files_and_names_the_rest(taken, left):
    taken = taken.split()
    chosen = choose_files([*left.split(), *taken[::-1]], folder="f")
    assert chosen.names == taken
    for name in left.split():
        assert (name in " ".join(chosen.notes)) == ("/." not in f"/{name}")


@pytest.mark.parametrize(
    ("text", "mapped", "parts", "is_clear"),
    [
        ("id,Question,answer\n1,a,B", {}, [None, "prompt", "completion"], True),
        ("question,answer,output\na,B,C", {}, ["prompt", None, None], False),
        ("Liste\nFrage;Antwort\na;B", {}, [None, None], False),
        ("Frage;Antwort\na;B", {"prompt": "Frage"}, ["prompt", None], False),
        ("q;r\na;B", {"prompt": "q", "completion": "r"}, ["prompt", "completion"], True),
        ("prompt,rejected,chosen\na,B,C", {}, ["prompt", "rejected", "chosen"], True),
    ],
)
def test_a_survey_is_clear_where_reading_succeeds(smollm2_chat, text, mapped, parts, is_clear):
    options = {"name": "a.csv", "columns": Columns(**mapped)}
    survey = at_once(survey_columns(text.encode(), **options))
    assert ([column.part for column in survey.columns], survey.is_clear) == (parts, is_clear)
    assert [x.sample for x in survey.columns] == text.split("\n")[-1].replace(";", ",").split(",")
    if is_clear:
        assert read_dataset(text.encode(), smollm2_chat, max_length=99, **options).report.whole == 1
    else:
        with pytest.raises(TunetabError, match="map them by hand"):
            read_dataset(text.encode(), smollm2_chat, max_length=99, **options)


def conversations(chat, *rows):
    roles = ["user", "assistant"] * 3
    rows = [[{"role": r, "content": x} for r, x in zip(roles, row, strict=False)] for row in rows]
    return read_dataset(jsonl({"messages": row} for row in rows), chat, max_length=512).examples


def test_no_answer_is_on_both_sides_of_a_split(model_named):
    repeated, continued, greeted = ["aB", "aB", "cD", "cD"], ["eF", "eFgH"], ["yZiJ", "yZkL"]
    for name in ("smollm2", "qwen3"):  # an example a row, and an example an answer
        chat = model_named(name).chat
        examples = conversations(chat, *repeated, *continued, *greeted, "mN", "oP", "qR")
        splits = [
            at_once(split_validation(examples, fraction=0.3, seed=seed)) for seed in range(20)
        ]
        for training, held in splits:
            assert 0 < len(held) <= round(0.3 * len(examples))
            assert sorted(map(id, training + held)) == sorted(map(id, examples))
            taught = [chat.tokenizer.decode(example.input_ids) for example in training]
            for example in held:
                text = chat.tokenizer.decode(example.input_ids)
                assert not any(text.startswith(x) or x.startswith(text) for x in taught)
        assert at_once(split_validation(examples, fraction=0.3, seed=0)) == splits[0]
        assert {each.line for _, held in splits for each in held} == set(range(1, 12))


def test_pairs_that_share_an_answer_stay_together(smollm2_chat):
    rows = [{"prompt": p, "chosen": "B", "rejected": r} for p in "abcd" for r in "CD"]
    examples = read_dataset(jsonl(rows), smollm2_chat, max_length=99).examples
    for seed in range(5):
        _, (first, second) = at_once(split_validation(examples, fraction=0.25, seed=seed))
        assert first.input_ids == second.input_ids
    with pytest.raises(TunetabError, match="only one distinct example"):
        at_once(split_validation(examples[:2], fraction=0.5, seed=0))


def test_a_separate_file_loses_the_rows_that_are_trained_on(smollm2_chat):
    training = conversations(smollm2_chat, "aB", "cDeF")
    validation = conversations(smollm2_chat, "aB", "aX", "cD")
    kept, notes = at_once(without_overlap(validation, training))
    assert (kept, [note.line for note in notes]) == ([validation[1]], [1, 3])
    with pytest.raises(TunetabError, match="Every row"):
        at_once(without_overlap(training, training))
