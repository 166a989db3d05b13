"""Chosen and rejected answers, and what is derived from an example."""

import csv
import io
import json

import numpy as np
import pytest

from tiny_runs import jsonl
from tunetab.errors import TunetabError
from tunetab.text.dataset import Columns, read_dataset, without_system_prompt
from tunetab.text.example import split_by_loss


def read(chat, *rows, max_length=512, **options):
    return read_dataset(jsonl(rows), chat, max_length=max_length, **options)


def said(**contents):
    return [{"role": role.rstrip("_"), "content": text} for role, text in contents.items()]


def sides(example):
    return [(side.input_ids, side.labels) for side in example.sequences]


def learnt(chat, side):
    return [piece.text for piece in split_by_loss(side, chat.tokenizer) if piece.has_loss]


PROMPT, GOOD, BAD = said(user="a"), said(assistant="B"), said(assistant="C")
PAIR = {"prompt": "a", "chosen": "B", "rejected": "C"}
SHAPES = {
    "strings": PAIR,
    "messages": {"prompt": PROMPT, "chosen": GOOD, "rejected": BAD},
    "shared prefix": {"chosen": PROMPT + GOOD, "rejected": PROMPT + BAD},
    "prompt repeated": {"prompt": "a", "chosen": PROMPT + GOOD, "rejected": PROMPT + BAD},
    "messages repeated": {
        "messages": PROMPT + GOOD,
        "chosen": PROMPT + GOOD,
        "rejected": PROMPT + BAD,
    },
    "question": {"system": "", "Question": "a", "Chosen": "B", "Rejected": "C"},
    "alpaca": {"instruction": "a", "input": "", "output": "B", "rejected_response": "C"},
    "transcript": {side: f"\n\nHuman: a\n\nAssistant: {PAIR[side]}" for side in [*PAIR][1:]},
    "sharegpt": {
        "conversations": [{"from": "human", "value": "a"}],
        "chosen": {"from": "gpt", "value": "B"},
        "rejected": {"from": "gpt", "value": "C"},
    },
}
OPENAI = {"input": {"messages": PROMPT}, "preferred_output": GOOD, "non_preferred_output": BAD}


def test_every_shape_of_pair_gives_the_ids_of_its_two_conversations(model):
    apart = read(model.chat, {"messages": PROMPT + GOOD}, {"messages": PROMPT + BAD}).examples
    dataset = read(model.chat, *SHAPES.values(), OPENAI)
    report = dataset.report
    assert report.pairs == report.whole == report.duplicates + 1 == len(SHAPES) + 1
    for example in dataset.examples:
        assert sides(example) == sides(apart[0]) + sides(apart[1])


@pytest.mark.parametrize("write", [json.dumps, repr, lambda value: str(np.array(value))])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_table_of_pairs_equals_its_jsonl_twin(smollm2_chat, shape, write):
    row, text = SHAPES[shape], io.StringIO()
    csv.writer(text).writerows([row, [x if isinstance(x, str) else write(x) for x in row.values()]])
    dataset = read_dataset(text.getvalue().encode(), smollm2_chat, max_length=99, name="a.csv")
    assert dataset.fingerprint == read(smollm2_chat, PAIR).fingerprint


def test_columns_of_a_pair_can_be_mapped(smollm2_chat):
    columns = Columns(prompt="q", chosen="better", rejected="worse")
    dataset = read(smollm2_chat, {"q": "a", "worse": "C", "better": "B"}, columns=columns)
    assert dataset.examples == read(smollm2_chat, PAIR).examples


def test_only_what_follows_the_shared_turns_carries_loss(model):
    shared = said(system="S", user="x", assistant="Y", user_="a")
    [example] = read(model.chat, {"chosen": shared + GOOD, "rejected": shared + BAD}).examples
    assert [learnt(model.chat, side) for side in example.sequences] == [
        ["B" + model.end],
        ["C" + model.end],
    ]
    assert example.exchange() == (shared, model.chat.prompt_ids(shared), "B", "", "C")


def test_both_sides_share_a_prompt_where_only_one_reasons(model):
    [example] = read(model.chat, PAIR | {"chosen": "<think>\nr\n</think>\n\nB"}).examples
    prompt = model.chat.prompt_ids(PROMPT, thinking=True)
    for side in example.sequences:
        first, _ = split_by_loss(side, model.chat.tokenizer)
        assert side.input_ids[: first.tokens] == prompt


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (PAIR | {"rejected": "B"}, "are the same"),
        (PAIR | {"rejected": " "}, 'With "rejected": The answer is empty'),
        (PAIR | {"rejected": None}, 'no "rejected"'),
        ({"chosen": "B", "rejected": "C"}, "no prompt"),
        ({"chosen": PROMPT + GOOD, "rejected": said(user="z") + BAD}, "differ in their prompt"),
        ({"chosen": (PROMPT + GOOD) * 2, "rejected": PROMPT + GOOD}, "none is preferred"),
        (PAIR | {"chosen": "1" * 99, "rejected": "1" * 98}, "differ only beyond the limit"),
    ],
)
def test_a_pair_that_prefers_nothing_is_dropped_by_line(smollm2_chat, row, reason):
    [note] = read(smollm2_chat, PAIR, row, max_length=64).report.dropped
    assert note.line == 2
    assert reason in note.reason


def test_each_side_is_cut_on_its_own_and_the_report_counts_pairs(smollm2_chat):
    rows = PAIR | {"rejected": "1" * 99}, {"prompt": "a", "completion": "B"}
    dataset = read(smollm2_chat, *rows, max_length=40)
    chosen, rejected = dataset.examples[0].sequences
    assert learnt(smollm2_chat, chosen) == ["B<|im_end|>"]
    assert len(rejected.labels) == 40
    assert set(*learnt(smollm2_chat, rejected)) == {"1"}
    assert "The rejected side has" in dataset.report.cut[0].reason
    assert "1 chosen/rejected pair, and 1 example with one answer" in dataset.report.summary()


@pytest.mark.parametrize("row", [PAIR, {"messages": (PROMPT + GOOD) * 2}])
def test_a_default_system_prompt_fills_in_and_a_twin_goes_without(model, row):
    chat, own = model.chat, row | {"system": "Own"}
    examples = read(chat, row, own, default_system="S").examples
    assert examples == read(chat, row | {"system": "S"}, own).examples
    bare = read(chat, row, row).examples
    twins = [without_system_prompt(example, chat, max_length=512) for example in examples]
    assert [*map(sides, twins)] == [*map(sides, bare)]
    assert without_system_prompt(bare[0], chat, max_length=512) is bare[0]


def test_a_twin_that_would_lose_answer_tokens_is_not_made(smollm2_chat):
    """SmolLM2 writes a long system prompt of its own where there is none."""
    row = {"system": "S", "prompt": "a", "completion": "1" * 15}
    [example] = read(smollm2_chat, row).examples
    assert without_system_prompt(example, smollm2_chat, max_length=40) is example


def test_pieces_and_the_exchange_follow_the_labels(smollm2_chat):
    messages = said(user="é 🧪", assistant="🧪!", user_="c", assistant_="D")
    example, text = read(smollm2_chat, {"messages": messages}, {"text": "Words"}).examples
    pieces = split_by_loss(example, smollm2_chat.tokenizer)
    assert "".join(x.text for x in pieces) == smollm2_chat.tokenizer.decode(example.input_ids)
    flags = [piece.has_loss for piece in pieces for _ in range(piece.tokens)]
    assert flags == [label >= 0 for label in example.labels]
    prompt = messages[:3]
    assert example.exchange() == (prompt, smollm2_chat.prompt_ids(prompt), "D", "", None)
    assert text.exchange() is None


def test_a_side_of_the_wrong_type_refuses_the_file(smollm2_chat):
    with pytest.raises(TunetabError, match='line 1: "chosen" is true or false'):
        read(smollm2_chat, PAIR | {"chosen": True})
