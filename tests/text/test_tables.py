import csv
import io
import json

import pytest

from tiny_runs import jsonl
from tunetab.errors import TunetabError
from tunetab.text.dataset import Columns, read_dataset

PAIRS = [
    ("Bond?", "007"),
    ("a; b\tc", "NA"),
    (" Café ", "1.50"),
    ("Say", 'a, "b"\n\nc'),
    ("=1", "2"),
]
HEADER = ("question", "answer")


def table(rows=(HEADER, *PAIRS), *, end="\n", **options):
    text = io.StringIO()
    csv.writer(text, lineterminator=end, **options).writerows(rows)
    return text.getvalue()


def read(chat, text, name="data.csv", **columns):
    return read_dataset(text.encode(), chat, max_length=256, name=name, columns=Columns(**columns))


def ids_of(dataset):
    return [(example.input_ids, example.labels) for example in dataset.examples]


TWIN = jsonl({"prompt": prompt, "completion": answer} for prompt, answer in PAIRS).decode()
INDEXED = [("", *HEADER), *((index, *pair) for index, pair in enumerate(PAIRS))]
SAVED = {
    "plain.csv": table(),
    "indexed.csv": "\ufeff" + table(INDEXED, end="\r\n"),
    "crlf in cells.csv": table().replace("\n", "\r\n"),
    "fenced.csv": f"```csv\n{table()}```",
    "cr.csv": table(end="\r"),
    "semicolons.CSV": table(delimiter=";"),
    "tabs.tsv": table(delimiter="\t"),
    "tabs.txt": table(delimiter="\t"),
    "declared.csv": "sep=^\n" + table(delimiter="^"),
    "quoted.csv": table(quoting=csv.QUOTE_ALL),
    "spaced.csv": table(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "titled.csv": 'Text;\nOur "best", by far\nExported;today\n;\n' + table(delimiter=";"),
    "empty rows.csv": table([(), HEADER, ("", ""), *PAIRS, (" ",), ()]),
    "header case.csv": table([(" QUESTION", "Answer "), *PAIRS]),
    "padded.csv": table((*row, "", "") for row in (HEADER, *PAIRS)),
    "joined.csv": table([HEADER, *PAIRS[:2]]) + "\ufeff" + table([HEADER, *PAIRS[2:]]),
    "messages.csv": table(
        [["messages"]]
        + [
            [json.dumps([{"role": "user", "content": p}, {"role": "assistant", "content": a}])]
            for p, a in PAIRS
        ]
    ),
    "rows.jsonl.txt": jsonl({"question": p, "answer": a} for p, a in PAIRS).decode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_however_a_table_was_saved_it_equals_its_jsonl_twin(smollm2_chat, name):
    twin, dataset = read(smollm2_chat, TWIN, "twin.jsonl"), read(smollm2_chat, SAVED[name], name)
    assert ids_of(dataset) == ids_of(twin)
    assert (dataset.report.rows, dataset.fingerprint) == (len(PAIRS), twin.fingerprint)


def test_cells_reach_each_template_unchanged(model):
    dataset = read(model.chat, SAVED["indexed.csv"])
    assert ids_of(dataset) == ids_of(read(model.chat, TWIN, "twin.jsonl"))
    learnt = [[i for i in example.labels if i >= 0] for example in dataset.examples]
    assert [*map(model.chat.tokenizer.decode, learnt)] == [a + model.end for _, a in PAIRS]


def test_lines_are_those_of_the_file_and_what_is_not_read_is_said(smollm2_chat):
    text = 'sep=;\nSeptember\n\nid;question;answer\n1;a;"B\nC"\n;;\n2;d;\n3;e; F\n4;g\n'
    dataset = read(smollm2_chat, text.replace("\n", "\r\n"))
    assert [example.line for example in dataset.examples] == [5, 9]
    assert [note.line for note in dataset.report.dropped] == [8, 10]
    assert dataset.report.reading_notes == [
        "data.csv: The header is on line 4. What is above it is not read.",
        "data.csv: Spaces at the ends of a cell are kept, in 1 row from line 9 on.",
        "Columns not used: 'id'.",
    ]


def test_tsv_without_quoting_keeps_its_quotes(smollm2_chat):
    rows = [HEADER, ('"Hi," she said', '"B"'), ('"open', "C")]
    dataset = read(smollm2_chat, "\n".join(map("\t".join, rows)), "data.tsv")
    assert ids_of(dataset) == ids_of(read(smollm2_chat, table(rows)))
    assert "quotes are read as text, since line 2" in dataset.report.summary()


def test_mapped_columns_find_the_header(smollm2_chat):
    text = "Liste\n" + table([("Frage", "Antwort"), *PAIRS], delimiter=";")
    dataset = read(smollm2_chat, text, prompt="Frage", completion="Antwort")
    assert ids_of(dataset) == ids_of(read(smollm2_chat, table()))


def test_a_single_column_keeps_its_commas_and_a_cell_may_be_long(smollm2_chat):
    texts = ["a, b; c", "long " * 30_000]
    dataset = read(smollm2_chat, "\n".join(["text", *texts]))
    twin = read(smollm2_chat, jsonl({"text": text} for text in texts).decode(), "twin.jsonl")
    assert ids_of(dataset) == ids_of(twin)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("question,answer\na,B\nc,D, and E\n", "line 3: The row has 3 cells and the header has 2"),
        ('question,answer\n\na,"B\nc,D\n', "line 3: A cell opens with a double quote"),
        ('question\tanswer\na\t"B\nC\n', "line 2: A cell opens with a double quote"),
        ("question,answer,Answer\na,B,C\n", "line 1: The header has 'answer' twice"),
        ("Liste\nFrage;Antwort\na, b;C\nd;text\n", r"'Frage', 'Antwort'.*datasets\[0\].columns"),
        ("question,reply\na,B\n", r"'question', 'reply'.*datasets\[0\].columns"),
        ("question,answer\n", "has no rows"),
        ("\n,\n", "has no rows|no header"),
    ],
)
def test_a_table_in_doubt_is_refused_with_the_cause(smollm2_chat, text, reason):
    with pytest.raises(TunetabError, match=reason):
        read(smollm2_chat, text)


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("a.xlsx", b"PK\x03\x04", "Save it as CSV"),
        ("a.txt", "words".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_what_is_not_text_is_refused(smollm2_chat, name, data, reason):
    with pytest.raises(TunetabError, match=reason):
        read_dataset(data, smollm2_chat, max_length=99, name=name)
