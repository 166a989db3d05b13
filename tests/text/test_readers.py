"""The file readers on generated input, and at their limits."""

import csv
import io
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiny_runs import jsonl
from tunetab.errors import TunetabError
from tunetab.text import limits
from tunetab.text.dataset import read_dataset
from tunetab.text.files import read_records
from tunetab.text.steps import at_once
from tunetab.text.strict_json import parse_cell
from tunetab.text.survey import survey_columns

quickly = settings(max_examples=80, derandomize=True, database=None, deadline=None)


def joined(*pieces, **sizes):
    return st.lists(st.sampled_from(pieces), **sizes).map("".join)


cells = joined(*"a7 ,;\t|\"'\n\\[{é🧪\u2028\x85\x0c", "NA", "sep=", max_size=6)
keys = st.sampled_from(
    [
        *["messages", "prompt", "completion", "chosen", "rejected", "input", "history", "system"],
        *["text", "tools", "role", "content", "from", "value", "weight", "tool_calls", "name"],
        *["function", "arguments", "reasoning", "type"],
    ]
)
values = st.recursive(
    st.sampled_from([None, True, 0, 1.5, "", "a", "B", "user", "assistant", "tool", "\ud83c", "["]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4),
    max_leaves=6,
)


@quickly
@given(
    rows=st.lists(st.tuples(cells, cells).filter(lambda row: "".join(row).strip()), max_size=4),
    separator=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_csv_writes_is_read_back_with_its_lines(rows, separator, end, quoting):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting)
    writer.writerow(["question", "answer"])
    expected = []
    for question, answer in rows:
        expected.append((1 + text.getvalue().count("\n"), {"question": question, "answer": answer}))
        writer.writerow([question, answer])
    records, _ = read_records(text.getvalue().encode(), {}, name="a.csv")
    assert [record[:2] for record in records] == expected


@quickly
@given(
    rows=st.lists(st.dictionaries(keys, values | cells, max_size=3), max_size=3),
    indent=st.sampled_from([None, 2]),
    as_array=st.booleans(),
)
def test_what_json_writes_is_read_back(rows, indent, as_array):
    text = "\r\n".join(json.dumps(each, indent=indent) for each in ([rows] if as_array else rows))
    records, _ = read_records(
        text.encode(), {key: key for row in rows for key in row}, name="a.json"
    )
    assert [record.value for record in records] == rows


@quickly
@given(st.lists(st.dictionaries(cells, values | cells | st.just("None} {"), max_size=3)))
def test_what_python_prints_in_a_cell_is_read_back(value):
    assert parse_cell(repr(value)) == parse_cell(json.dumps(value)) == value


def read_or_refuse(chat, data, name):
    with suppress(TunetabError):
        at_once(survey_columns(data, name=name))
    try:
        report = read_dataset(data, chat, max_length=64, name=name).report
    except TunetabError as error:
        assert name in str(error)  # noqa: PT017 (either outcome is right)
    else:
        assert report.whole + len(report.split + report.cut + report.dropped) == report.rows
        assert report.summary().encode()


@quickly
@given(
    text=joined(*',;\t"\n\r[]{}: \ufeff', "sep=", "question", "answer", '"text"', '"a"', "1"),
    name=st.sampled_from(["a.csv", "a.jsonl", "a.txt"]),
    header=st.sampled_from(["", "question,answer\n", "messages\n"]),
)
def test_any_text_is_accounted_for_or_refused(model_named, text, name, header):
    read_or_refuse(model_named("qwen3").chat, (header + text).encode(), name)


@quickly
@given(
    fields=st.dictionaries(keys, values, max_size=2),
    message=st.dictionaries(keys, values, max_size=2),
)
def test_any_row_is_accounted_for_or_refused(model_named, fields, message):
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "B"} | message]
    plain = {"prompt": "a", "completion": "B"}
    for row in (plain, {"messages": turns}, {"chosen": turns, "rejected": "C", "prompt": "a"}):
        read_or_refuse(model_named("qwen3").chat, jsonl([plain, row | fields]), "a.jsonl")


LONG_ROW = b'{"text": "%b"}\n' % (b"a" * 1_000_000)


def test_rows_in_a_wrapper_may_together_exceed_the_limit_on_one():
    records, _ = read_records(b'{"data": [%b]}' % b",".join([LONG_ROW] * 17), {}, name="a.json")
    assert [record.line for record in records] == [*range(1, 18)]


@pytest.mark.parametrize("row", [b'{"text": "a", }', b'{"messages": [{},\n]}'])
def test_a_comma_after_the_last_item_is_named(row):
    with pytest.raises(TunetabError, match=r"line 2: .*comma"):
        list(read_records(b"{}\n" + row, {}, name="a.jsonl")[0])


def nested(depth):
    return b'{"prompt": "a", "completion": "B", "x": %b}' % (b"[" * depth + b"]" * depth)


@pytest.mark.parametrize(
    ("name", "make", "reason"),
    [
        ("a.json", lambda: nested(64), "line 1: .* more than 64 levels deep"),
        ("a.json", lambda: b'\n{"text":"%b"}' % (b"a" * 15_999_990), "line 2: .* 16,000,000 char"),
        ("a.csv", lambda: b"text\n" + b"a" * 16_000_001, "line 2: .* 16,000,000 char"),
        ("a.json", lambda: b'{"text": "a"\n' + LONG_ROW * 17, "line 1: The row is not valid JSON"),
        ("a.json", lambda: b'{"text": "a"\n' * 99, "line 1: The row is not valid JSON"),
        ("a.csv", lambda: b"text" + b"".join(b",%d" % i for i in range(1000)), "1,000 columns"),
        ("a.json", lambda: jsonl([{"messages": [{}] * 2001}]), "more than 2,000 messages"),
        ("a.md", lambda: b"a" * 1_000_001, "run of 1,000,001 characters"),
        ("a", lambda: dict.fromkeys(map(str, range(257)), bytes(2**20)), "257 MiB, and the limit"),
    ],
)
def test_data_beyond_a_limit_is_refused_by_name(smollm2_chat, name, make, reason):
    with pytest.raises(TunetabError, match=reason):
        read_dataset(make(), smollm2_chat, max_length=99, name=name)


def test_limits_on_rows_hold_for_tables_and_json(smollm2_chat, monkeypatch):
    assert read_dataset(nested(63), smollm2_chat, max_length=99).report.whole == 1
    monkeypatch.setattr(limits, "MOST_ROWS", 2)
    for name, data, reason in [
        ("a.csv", b"text\na\nb\nc", "more than 2 rows"),
        ("a.jsonl", b'{"text": "a"}' * 3, "more than 2 rows"),
        ("a.json", b'{"data": [%b' % (b'{"text": "a"},' * 3), "more than 2 rows"),
    ]:
        with pytest.raises(TunetabError, match=reason):
            read_dataset(data, smollm2_chat, max_length=99, name=name)
