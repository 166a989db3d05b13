import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from msgspec.structs import replace

from tokenizer_families import family_chat, published_template
from tunetab.errors import TunetabError
from tunetab.examples import BUNDLED
from tunetab.text import template
from tunetab.text.chat import NO_LOSS, ChatFormat
from tunetab.text.dataset import read_dataset, read_dataset_in_steps
from tunetab.training.packing import Sample

PAIRS = [("Say 007", "007"), (' a, "b"\r\nc\u2028d ', "NA é 🧪"), ("[1]", "1.50")]
ROWS = [{"prompt": prompt, "completion": answer} for prompt, answer in PAIRS]
GOOD = json.dumps(ROWS[0])


def jsonl(rows, *, end="\n", **options):
    return "".join(json.dumps(row, **options) + end for row in rows).encode()


def turns(**contents):
    return [{"role": role.rstrip("_"), "content": text} for role, text in contents.items()]


def ids_of(dataset):
    return [(example.input_ids, example.labels) for example in dataset.examples]


@pytest.fixture(scope="module")
def bare_chat(smollm2_files):
    """No overhead, and a token a digit: a prompt of n digits has n tokens, an answer n + 1."""
    source = (
        "{% for m in messages %}{{ m.content }}{{ '<|im_end|>' if m.role == 'assistant' }}"
        "{% endfor %}"
    )
    return ChatFormat({**smollm2_files, "chat_template.jinja": source.encode()}, config={})


def sized(prompt, answer):
    return {"prompt": "1" * prompt, "completion": "2" * (answer - 1)}


def test_rows_become_a_user_turn_and_an_answer(smollm2_chat):
    dataset = read_dataset(jsonl(ROWS), smollm2_chat, max_length=128)
    for line, (example, (prompt, answer)) in enumerate(
        zip(dataset.examples, PAIRS, strict=True), 1
    ):
        prompt_ids = smollm2_chat.prompt_ids(turns(user=prompt))
        answer_ids = smollm2_chat.tokenizer.encode(answer + "<|im_end|>")
        assert example.line == line
        assert example.input_ids == prompt_ids + answer_ids
        assert example.labels == [NO_LOSS] * len(prompt_ids) + answer_ids
        assert prompt in smollm2_chat.tokenizer.decode(prompt_ids)


SAVED = {
    "bom and crlf": b"\xef\xbb\xbf" + jsonl(ROWS, end="\r\n"),
    "cr": jsonl(ROWS, end="\r"),
    "blank lines": b"\n" + jsonl(ROWS, end="\n \t\n\n"),
    "no last newline, raw unicode": jsonl(ROWS, ensure_ascii=False).rstrip(),
    "joined files": b"".join(b"\xef\xbb\xbf" + jsonl([row]) for row in ROWS),
    "commas": jsonl(ROWS, end=",\n"),
    "indented": jsonl(ROWS, indent=2),
    "array": json.dumps(ROWS).encode(),
    "indented array": json.dumps(ROWS, indent=2).encode(),
    "fenced": b"\n```jsonl\n" + jsonl(ROWS) + b"```\n",
    "comments": b"// exported\n" + jsonl(ROWS, end=" # checked\n"),
    "wrapped": json.dumps({"version": 1, "data": ROWS, "tags": ["a"]}, indent=2).encode(),
    "a number": jsonl(ROWS).replace(b'"1.50"', b"1.50"),
    "key case": jsonl({" Prompt": p, "COMPLETION": a, "id": 1, "messages": None} for p, a in PAIRS),
    "messages": jsonl({"messages": turns(user=p, assistant=a), "prompt": p} for p, a in PAIRS),
    "role case": jsonl({"Messages": turns(User=p, ASSISTANT=a)} for p, a in PAIRS),
    "parts": jsonl(
        {"messages": turns(user=[{"type": "text", "text": p}], assistant=a)} for p, a in PAIRS
    ),
    "sharegpt": jsonl(
        {"conversations": [{"from": "human", "value": p}, {"from": "gpt", "value": a}]}
        for p, a in PAIRS
    ),
    "alpaca": jsonl({"instruction": p, "input": "", "output": a, "text": p} for p, a in PAIRS),
    "question": jsonl({"Question": p, "Answer": a} for p, a in PAIRS),
    "input": jsonl({"input": p, "output": a} for p, a in PAIRS),
    "lists": jsonl({"prompt": turns(user=p), "completion": turns(assistant=a)} for p, a in PAIRS),
}


@pytest.mark.parametrize("saved", SAVED)
def test_however_the_file_was_saved_the_result_is_the_same(smollm2_chat, saved):
    clean = read_dataset(jsonl(ROWS), smollm2_chat, max_length=128)
    dataset = read_dataset(SAVED[saved], smollm2_chat, max_length=128)
    assert ids_of(dataset) == ids_of(clean)
    assert replace(dataset.report, reading_notes=[]) == clean.report
    assert dataset.fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("saved", "lines"),
    [
        ("blank lines", [2, 5, 8]),
        ("cr", [1, 2, 3]),
        ("indented array", [2, 6, 10]),
        ("fenced", [3, 4, 5]),
        ("wrapped", [4, 8, 12]),
    ],
)
def test_lines_are_those_that_an_editor_shows(smollm2_chat, saved, lines):
    dataset = read_dataset(SAVED[saved], smollm2_chat, max_length=128)
    assert [example.line for example in dataset.examples] == lines


def test_what_lies_around_the_rows_is_mentioned(smollm2_chat):
    for saved, note in [("comments", "4 comments"), ("wrapped", "those under 'data'")]:
        assert note in read_dataset(SAVED[saved], smollm2_chat, max_length=128).report.summary()


def test_long_rows_are_dropped_or_cut_and_reported(bare_chat):
    rows = [sized(40, 3), sized(10, 40), sized(5, 5)]
    dataset = read_dataset(jsonl(rows), bare_chat, max_length=32)
    one, two = bare_chat.tokenizer.encode("12")
    cut, whole = dataset.examples
    assert (cut.input_ids, cut.labels) == ([one] * 10 + [two] * 22, [NO_LOSS] * 10 + [two] * 22)
    assert whole.labels == [NO_LOSS] * 5 + [two] * 4 + [bare_chat.answer_end_id]
    assert dataset.report.summary().splitlines() == [
        "3 rows: 1 whole, 1 cut, 1 dropped.",
        "2 examples, 42 tokens (27 with loss), the longest 32.",
        "Dropped:",
        (
            "  line 1: The prompt has 40 tokens, which leaves no room for the answer within the "
            "limit of 32 (train.max_length)."
        ),
        "Cut:",
        (
            "  line 2: The row has 50 tokens and the limit is 32 (train.max_length), so 22 of its "
            "40 answer tokens are trained."
        ),
        "Examples by length in tokens:",
        "           1 to 16       1 " + "#" * 30,
        "          17 to 32       1 " + "#" * 30,
    ]
    with pytest.raises(TunetabError, match="no row that can be trained on:\n  line 1: The prompt"):
        read_dataset(jsonl(rows[:1]), bare_chat, max_length=32)


def test_targets_are_predicted_from_the_positions_before_them(bare_chat):
    [example] = read_dataset(jsonl([sized(4, 2)]), bare_chat, max_length=32).examples
    sample = Sample.from_labels(example.input_ids, example.labels)
    one, two, end = bare_chat.tokenizer.encode("12<|im_end|>")
    assert list(sample.input_ids) == [one] * 4 + [two]
    assert list(sample.target_ids) == [NO_LOSS] * 3 + [two, end]


def test_targets_cuts_and_drops_on_each_template(model):
    """The limit and the positions move by the tokens that the template adds to a prompt."""
    chat, unit = model.chat, "1" if model.name == "smollm2" else "~"  # a token each
    [token], extra = chat.tokenizer.encode(unit), len(chat.prompt_ids(turns(user=unit))) - 1
    lengths = [(40, 3), (10, 40), (5, 5), (4, 2)]
    rows = [{"prompt": unit * p, "completion": unit * (a - 1)} for p, a in lengths]
    dataset = read_dataset(jsonl(rows), chat, max_length=extra + 32)
    report, (cut, whole, short) = dataset.report, dataset.examples
    assert ([n.line for n in report.dropped], [n.line for n in report.cut]) == ([1], [2])
    assert cut.labels == [NO_LOSS] * (extra + 10) + [token] * 22
    assert whole.labels == [NO_LOSS] * (extra + 5) + [token] * 4 + [chat.answer_end_id]
    targets = Sample.from_labels(short.input_ids, short.labels).target_ids
    assert list(targets) == [NO_LOSS] * (extra + 3) + [token, chat.answer_end_id]
    with pytest.raises(TunetabError, match="no row that can be trained on"):
        read_dataset(jsonl(rows[:1]), chat, max_length=extra + 32)


def test_answers_far_beyond_the_limit_are_counted_without_being_rendered(bare_chat):
    row = {"messages": turns(user="111", assistant="2") * 1000}
    [note] = read_dataset(jsonl([row]), bare_chat, max_length=10).report.cut
    assert "4 of its 6 answer tokens are trained. That does not count 997 later" in note.reason


def test_the_limit_is_exact(bare_chat):
    rows = [sized(5, 3), sized(5, 4), sized(7, 2), sized(8, 2)]
    report = read_dataset(jsonl(rows), bare_chat, max_length=8).report
    assert report.whole == 1
    assert [note.line for note in report.cut] == [2, 3]
    assert [note.line for note in report.dropped] == [4]


def test_a_cut_inside_a_later_prompt_ends_at_the_last_answer(bare_chat):
    row = {"messages": turns(user="11", assistant="2", user_="1" * 20, assistant_="2")}
    dataset = read_dataset(jsonl([row]), bare_chat, max_length=10)
    assert bare_chat.tokenizer.decode(dataset.examples[0].input_ids) == "112<|im_end|>"
    assert "2 of its 4 answer tokens" in dataset.report.cut[0].reason


def test_answers_inside_a_prompt_list_carry_no_loss(bare_chat):
    row = {"prompt": turns(user="1", assistant="2", user_="3"), "completion": "4"}
    [example] = read_dataset(jsonl([row]), bare_chat, max_length=32).examples
    assert bare_chat.tokenizer.decode(i for i in example.labels if i != NO_LOSS) == "4<|im_end|>"


LATE_SYSTEM = {"messages": turns(user="a", assistant="B", system="late", user_="c", assistant_="D")}


UNTRAINABLE = [
    ({"messages": turns(robot="a", assistant="B")}, "unknown role 'robot'"),
    ({"messages": turns(user="a")}, "no answer"),
    ({"messages": []}, "no answer"),
    ({"messages": turns(assistant="B")}, "no prompt"),
    ({"prompt": "a", "completion": " \n"}, "answer is empty"),
    ({"prompt": "", "completion": "B"}, "prompt is empty"),
    ({"prompt": "a", "completion": None}, 'no "completion"'),
    ({"prompt": "a", "reply": "B"}, "'prompt', 'reply'"),
    ({}, "empty"),
    ({"prompt": "a \ud83c", "completion": "B"}, "half of a character"),
    ({"messages": turns(user=[{"type": "image"}], assistant="B")}, "not text (image)"),
]


def test_a_row_that_cannot_be_trained_is_dropped_by_line_and_reason(model):
    rows, reasons = zip(*UNTRAINABLE, strict=True)
    dataset = read_dataset(jsonl([ROWS[0], *rows, ROWS[1]]), model.chat, max_length=512)
    for line, (note, reason) in enumerate(zip(dataset.report.dropped, reasons, strict=True), 2):
        assert note.line == line
        assert reason in note.reason
    assert [example.line for example in dataset.examples] == [1, len(rows) + 2]


def test_what_only_some_templates_reject_is_either_named_or_trained_whole(model):
    thought = {"prompt": "a", "completion": "x</think>lost</think>z"}
    dataset = read_dataset(jsonl([ROWS[0], LATE_SYSTEM, thought]), model.chat, max_length=512)
    expected = {
        "gemma3": {2: "roles must alternate"},
        "qwen3": {3: "leaves out part"},
        "qwen3_5_think": {2: "System message must be at the beginning", 3: "leaves out part"},
    }.get(model.name.replace("nothink", "think"), {})
    assert [note.line for note in dataset.report.dropped] == [*expected]
    assert all(expected[note.line] in note.reason for note in dataset.report.dropped)
    texts = {each.line: model.chat.tokenizer.decode(each.input_ids) for each in dataset.examples}
    assert ("late" in texts.get(2, ""), "lost" in texts.get(3, "")) == (
        2 not in expected,
        3 not in expected,
    )


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("{% if m.role != 'system' %}{{ m.content }}<|im_end|>{% endif %}", "leaves out or rew"),
        ("{{ m.content }}<|im_end|>{{ 'Go:' if add_generation_prompt }}", "after other text"),
    ],
)
def test_a_template_that_loses_or_misplaces_a_turn_is_caught(source, reason):
    chat = family_chat("qwen3", "{% for m in messages %}" + source + "{% endfor %}")
    with pytest.raises(TunetabError, match=f"line 1: .*{reason}"):
        read_dataset(jsonl([{"system": "Be brief.", **ROWS[0]}]), chat, max_length=99)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"prompt": "a", "completion": "B"', "not valid JSON"),
        ("{'prompt': 'a'}", "double quotes at line 2, column 2"),
        ('{"prompt": "a", "completion": "B", "prompt": "c"}', "'prompt' occurs twice"),
        ('{"prompt": "a", "Prompt": "b", "completion": "B"}', '"prompt" twice'),
        ('{"prompt": "a", "completion": true}', '"completion" is true or false'),
        ("```json", "near '```json"),
        ('{"messages": "a"}', "is text, not a list"),
        ('{"messages": ["a"]}', "Message 1 is text, not an object"),
        ('{"messages": [{"who": "human"}]}', 'no "role"'),
        ('{"messages": [], "completion": "B"}', "Keep one"),
        ('{"ask": "a"}', "'ask'"),
        ('"text"', "is text, not an object"),
        pytest.param('{"a":' * 200_000, "more than 64 levels deep", id="deep"),
    ],
)
def test_a_malformed_row_refuses_the_file(smollm2_chat, line, reason):
    data = f"{GOOD}\n{line}\n{GOOD}\n".encode()
    with pytest.raises(TunetabError, match=rf"(?s)mine\.jsonl.*line 2: .*(?:{reason})"):
        read_dataset(data, smollm2_chat, max_length=99, name="mine.jsonl")


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "no rows"),
        (b"\xef\xbb\xbf\r\n[]", "no rows"),
        (f"[{GOOD},".encode(), "cut short"),
        (f"[{GOOD}, 5]".encode(), "line 1: Row 2: The row is a number"),
        (json.dumps({"train": ROWS, "test": ROWS}).encode(), "columns are 'train', 'test'"),
        (GOOD.encode("utf-16"), "not UTF-8"),
        (f'{GOOD}\n{{"prompt": "é"}}'.encode("cp1252"), "line 2: The file is not UTF-8"),
    ],
)
def test_an_unreadable_file_is_refused(smollm2_chat, data, reason):
    with pytest.raises(TunetabError, match=reason):
        read_dataset(data, smollm2_chat, max_length=99)


def test_surprising_rows_are_kept_with_a_warning(smollm2_chat):
    rows = [
        {"messages": turns(assistant="Welcome", user="a", assistant_="B")},
        {"messages": turns(user="a", assistant="B", user_="Thanks")},
        {"prompt": "a", "completion": "B<|im_end|>"},
    ]
    dataset = read_dataset(jsonl(rows), smollm2_chat, max_length=99)
    assert dataset.report.whole == 3
    assert [note.line for note in dataset.report.warnings] == [1, 2, 3]
    greeted = [i for i in dataset.examples[0].labels if i != NO_LOSS]
    assert smollm2_chat.tokenizer.decode(greeted) == "B<|im_end|>"


def test_only_a_system_prompt_that_most_rows_share_is_offered_to_chat_and_exports(smollm2_chat):
    keyed = {"system": "Be brief.", "prompt": "a", "completion": "B"}
    listed = {"messages": turns(system="Be brief.", user="a", assistant="B")}
    dataset = read_dataset(jsonl([ROWS[0], keyed, listed]), smollm2_chat, max_length=99)
    assert ids_of(dataset)[1] == ids_of(dataset)[2]
    assert dataset.system_prompt == "Be brief."
    assert read_dataset(jsonl([keyed, *ROWS]), smollm2_chat, max_length=99).system_prompt is None
    own = [keyed | {"system": f"The patient is {name}."} for name in "AABC"]
    assert read_dataset(jsonl(own), smollm2_chat, max_length=99).system_prompt is None


def test_a_blank_system_message_is_trained_as_chat_would_ask(smollm2_chat):
    rows = [
        {"messages": turns(**system, user="a", assistant="B")} for system in ({}, {"system": " "})
    ]
    plain, blank = (read_dataset(jsonl([row]), smollm2_chat, max_length=99) for row in rows)
    assert (ids_of(blank), blank.system_prompt) == (ids_of(plain), None)


def test_fingerprint_follows_what_is_trained(bare_chat, smollm2_chat):
    def fingerprint(rows, chat=bare_chat, max_length=99):
        return read_dataset(jsonl(rows), chat, max_length=max_length).fingerprint

    rows = [sized(2, 9), sized(3, 3)]
    assert fingerprint(rows) == fingerprint(rows, max_length=50)
    changed = [
        fingerprint(rows),
        fingerprint(rows[::-1]),
        fingerprint([sized(2, 9), sized(3, 4)]),
        fingerprint(rows, max_length=8),
        fingerprint(rows, max_length=9),
        fingerprint(rows, chat=smollm2_chat),
    ]
    assert len(set(changed)) == len(changed)


def test_fingerprint_survives_a_template_that_writes_the_date(monkeypatch):
    def read():
        chat = family_chat("llama3", published_template("llama3_2"))
        return read_dataset(jsonl(ROWS), chat, max_length=256)

    class LongAgo(datetime):
        @classmethod
        def now(cls):
            return cls(2001, 2, 3)

    today = read()
    monkeypatch.setattr(template, "datetime", LongAgo)
    long_ago = read()
    assert ids_of(long_ago) != ids_of(today)
    assert long_ago.fingerprint == today.fingerprint


def test_progress_rises_to_the_row_count_and_the_report_keeps_every_note(bare_chat):
    calls = []
    report = read_dataset(
        jsonl([sized(2, 2), sized(20, 2)] * 250),
        bare_chat,
        max_length=8,
        on_progress=lambda *call: calls.append(call),
    ).report
    assert len(calls) > 2
    assert calls == sorted(calls)
    assert calls[-1] == (500, 500)
    assert "and 240 more" in report.summary()
    assert report.summary(notes_shown=None).count("  line ") == len(report.dropped) == 250


def test_reading_in_steps_gives_the_same_and_can_be_cancelled(bare_chat, monkeypatch):
    monkeypatch.setattr("tunetab.text.steps._SECONDS_BETWEEN_PAUSES", -1)
    data, done = jsonl([sized(2, 2)] * 500), []

    def read(on_progress=None):
        return read_dataset_in_steps(data, bare_chat, max_length=8, on_progress=on_progress)

    def cancel(rows, _):
        done.append(rows)
        asyncio.current_task().cancel()

    with ThreadPoolExecutor() as pool:  # Playwright may have a loop on this thread
        whole, cancelled = (pool.submit(asyncio.run, read(each)) for each in (None, cancel))
    assert whole.result() == read_dataset(data, bare_chat, max_length=8)
    assert isinstance(cancelled.exception(), asyncio.CancelledError)
    assert done == [0]


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_examples_are_clean_and_hold_out_their_prompts(smollm2_chat, name):
    example = BUNDLED[name]
    report = read_dataset(example.read(), smollm2_chat, max_length=96).report
    assert report.whole == report.rows >= 150
    assert not report.warnings
    assert report.pairs == (report.rows if example.pairs else 0)
    assert f"{report.rows} " in example.description
    prompts = [json.loads(line)["prompt"] for line in example.read().splitlines()]
    assert len({*prompts, *example.try_prompts}) == len(prompts) + len(example.try_prompts)
    assert "model-labelled" in example.description
