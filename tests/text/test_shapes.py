"""Which column is what, and tool use."""

import json

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from tiny_runs import jsonl
from tunetab.errors import TunetabError
from tunetab.text.chat import NO_LOSS
from tunetab.text.dataset import Columns, read_dataset


def read(chat, *rows, **columns):
    return read_dataset(jsonl(rows), chat, max_length=4096, columns=Columns(**columns))


def said(role, content, **more):
    return {"role": role, "content": content, **more}


SYSTEM, FIRST = said("system", "S"), [said("user", "a"), said("assistant", "B")]
LAST = [said("user", "c\n\nd"), said("assistant", "E")]
SHAREGPT = [
    {"from": speaker, "value": text}
    for speaker, text in [("human", "a"), ("gpt", "B"), ("Human", "c\n\nd"), ("GPT", "E")]
]


@pytest.mark.parametrize(
    ("row", "columns", "messages"),
    [
        (
            {"conversations": [{"from": "system", "value": "S"}, *SHAREGPT]},
            {},
            [SYSTEM, *FIRST, *LAST],
        ),
        ({"conversations": SHAREGPT, "system": "S"}, {}, [SYSTEM, *FIRST, *LAST]),
        ({"instruction": "c", "input": "d", "output": "E", "text": "x"}, {}, LAST),
        ({"instruction": "c", "context": "d", "response": "E"}, {}, LAST),
        ({"instruction": "c\n\nd", "output": "E", "history": [["a", "B"]]}, {}, FIRST + LAST),
        ({"system_prompt": "S", "question": "a", "response": "B"}, {}, [SYSTEM, *FIRST]),
        ({"prompt": "a", "completion": "B", "answer": 4, "conversation": 7}, {}, FIRST),
        ({"question": "a", "answer": 7}, {}, [FIRST[0], said("assistant", "7")]),
        ({"Frage": "a", "Antwort": "B"}, {"prompt": "frage", "completion": "Antwort"}, FIRST),
        ({"question": "a", "answer": "x", "output": "B"}, {"completion": "output"}, FIRST),
        ({"question": "c", "context": "d", "answer": "E"}, {"input": "context"}, LAST),
        ({"question": "a", "context": "d", "answer": "B"}, {"prompt": "question"}, FIRST),
        ({"text": "a", "label": "B"}, {"prompt": "text", "completion": "label"}, FIRST),
        (
            {"prompt": "B", "completion": "a"},
            {"prompt": "completion", "completion": "prompt"},
            FIRST,
        ),
        ({"chat": FIRST, "who": "S"}, {"messages": "chat", "system": "who"}, [SYSTEM, *FIRST]),
    ],
)
def test_every_shape_gives_the_ids_of_its_messages(model, row, columns, messages):
    expected = read(model.chat, {"messages": messages})
    dataset = read(model.chat, row, **columns)
    assert dataset.examples == expected.examples
    assert dataset.fingerprint == expected.fingerprint


@pytest.mark.parametrize(
    "keys",
    [
        "frage antwort",
        "question answer response",
        "instruction question answer",
        "instruction input context output",
        "question context answer",
        "prompt reply",
        "prompt text",
        "text label",
        "text response id",
    ],
)
def test_columns_in_doubt_are_listed_with_the_way_to_map_them(smollm2_chat, keys):
    with pytest.raises(TunetabError) as refusal:
        read(smollm2_chat, dict.fromkeys(keys.split(), "x"))
    assert ", ".join(map(repr, keys.split())) in str(refusal.value)
    assert "datasets[0].columns.prompt=NAME" in str(refusal.value)


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"system": "who"}, "columns.system is 'who'.*its columns: 'question', 'answer'"),
        ({"text": "question", "prompt": "answer"}, "either messages"),
        ({"prompt": "answer", "completion": "Answer"}, "one column to two"),
    ],
)
def test_a_mapping_that_cannot_apply_is_refused(smollm2_chat, columns, reason):
    with pytest.raises(TunetabError, match=reason):
        read(smollm2_chat, {"question": "a", "answer": "B"}, **columns)


def test_a_row_without_its_answer_is_dropped_rather_than_read_as_text(smollm2_chat):
    row = {"instruction": "a", "output": "B", "text": "a B", "id": 1}
    report = read(smollm2_chat, row, row | {"output": None}).report
    assert [note.line for note in report.dropped] == [2]
    assert report.reading_notes == ["Columns not used: 'text', 'id'."]


TOOL = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {}}}}
TOOLS = [{"type": "function", "function": TOOL}]
RESULT = '{"sky": "clear"}'


def exchange(arguments, result=RESULT):
    call = {"type": "function", "function": {"name": "weather", "arguments": arguments}}
    return [
        said("user", "Rain?"),
        said("assistant", "", tool_calls=[call]),
        said("tool", result),
        said("assistant", "No."),
    ]


@pytest.fixture(params=["qwen2_5", "qwen3", "qwen3_5_think", "llama3_2"])
def tool_chat(request, model_named):
    model = model_named(request.param)
    return model.chat, model.named_tokens


def test_tool_use_is_rendered_as_transformers_does_with_loss_on_calls_and_answers(tool_chat):
    chat, named_tokens = tool_chat
    messages = exchange({"city": "Zürich"})
    examples = read(chat, {"messages": messages, "tools": TOOLS}).examples
    [expected], _ = render_jinja_template(
        [messages],
        tools=TOOLS,
        chat_template=chat.template_source,
        enable_thinking=False,
        **named_tokens,
    )
    assert chat.tokenizer.decode(examples[-1].input_ids) == expected.rstrip("\n")
    learnt = [label for example in examples for label in example.labels if label != NO_LOSS]
    call, answer, after = chat.tokenizer.decode(learnt).split(named_tokens["eos_token"])
    assert "weather" in call
    assert "Zürich" in call
    assert (answer, after) == ("No.", "")


def test_every_spelling_of_a_call_renders_alike_and_rows_keep_their_own_keys(tool_chat):
    chat, _ = tool_chat
    arguments = {"city": "Zürich"}
    call = {"name": "weather", "arguments": json.dumps(arguments, separators=(",", ":"))}
    first, _, _, last = exchange(arguments)
    older = [first, said("assistant", None, function_call=call), said("function", RESULT), last]
    speakers = {"human": "Rain?", "function_call": json.dumps(call), "observation": RESULT}
    shared = [{"from": who, "value": text} for who, text in (speakers | {"gpt": "No."}).items()]
    clean = {"messages": exchange(arguments), "tools": TOOLS}
    expected = read(chat, clean).examples
    for row in (
        {"messages": exchange(call["arguments"], json.loads(RESULT)), "tools": TOOLS},
        {"messages": older, "functions": [TOOL]},
        {"conversations": shared, "tools": json.dumps([TOOL])},
    ):
        assert read(chat, row).examples == expected

    both = read(chat, clean, {"messages": exchange({"postcode": 8001, "within": 1.5})}).examples
    assert both[: len(expected)] == expected
    assert "city" not in chat.tokenizer.decode(both[-1].input_ids)


def test_special_token_text_in_tool_use_stays_text(tool_chat):
    chat, named_tokens = tool_chat

    def count_ends(text):
        row = {"messages": exchange({text: [text]}, text), "tools": [TOOL | {"description": text}]}
        ids = read(chat, row).examples[-1].input_ids
        assert chat.tokenizer.decode(ids).count(text) >= 4
        return ids.count(chat.answer_end_id)

    assert count_ends(named_tokens["eos_token"]) == count_ends("plain")


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"messages": FIRST, "tools": TOOLS}, "no place for tools"),
        ({"messages": exchange({})[:2]}, "no place for tool calls"),
        ({"messages": exchange('{"city": ')}, "arguments cannot be read as JSON"),
        ({"messages": exchange("[1]")}, "a list, not an object"),
        ({"messages": exchange({"city": "\ud83c"})}, "half of a character"),
    ],
)
@pytest.mark.parametrize("name", ["smollm2", "gemma3", "llama3"])
def test_tool_use_that_cannot_be_rendered_is_dropped_by_line(model_named, name, row, reason):
    [note] = read(model_named(name).chat, {"messages": FIRST}, row).report.dropped
    assert note.line == 2
    assert reason in note.reason
