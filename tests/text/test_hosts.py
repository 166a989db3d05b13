"""Pyodide has another Python, with other Unicode tables, and must still give the same ids."""

import pytest
import tokenizers

from portable.text_pipeline import encode_all, read_folder, refusals_of_json
from tokenizer_families import FAMILIES, random_texts, tokenizer_json
from tunetab.errors import TunetabError
from tunetab.examples import BUNDLED
from tunetab.text.dataset import read_dataset


@pytest.mark.parametrize("family", ["smollm2", *FAMILIES])
def test_ids_match_tokenizers_on_each_host(host, smollm2_files, family):
    data = smollm2_files["tokenizer.json"] if family == "smollm2" else tokenizer_json(family)
    reference = tokenizers.Tokenizer.from_buffer(data)
    texts = ["٣٤٥ ²½ Ⅷ", *random_texts(300, seed=9)]
    expected = [reference.encode(text, add_special_tokens=False).ids for text in texts]
    assert host.run(encode_all, data, texts) == expected


def test_a_folder_is_the_same_on_each_host(host, model_named):
    model = model_named("qwen3_5_nothink")
    data = {"z.csv": b'question;answer\r\na;"B\nC"', "a/notes.md": "Grüße".encode()}
    data |= {example.file_name: example.read() for example in BUNDLED.values()}
    expected = read_dataset(dict(sorted(data.items())), model.chat, max_length=512)
    assert host.run(read_folder, model.files, data) == expected


@pytest.mark.parametrize(
    "row",
    [
        b'{"a":' + b"[" * 200_000,
        b'{"messages": "%b"}' % (b"[" * 200_000),
        b'{"messages": "[%b1]"}' % (b"1+" * 200_000),
        b'{"messages": "[%b1]"}' % (b"-" * 200_000),
    ],
    ids=["json", "json in text", "sum in text", "signs in text"],
)
def test_deep_nesting_is_refused_and_does_not_overflow_a_stack(host, model_named, row):
    with pytest.raises(TunetabError, match="line 1"):
        host.run(read_folder, model_named("qwen3").files, row)


def test_deep_nesting_in_other_files_does_not_overflow_a_stack_either(host):
    refusals = host.run(refusals_of_json, b'{"a":' * 200_000)
    assert ["more than 128 deep" in refusal for refusal in refusals] == [True] * 4
