"""Pyodide has another Python, with other Unicode tables, and must still give the same ids."""

import asyncio

import pytest
import tokenizers

from portable.text_pipeline import encode_all, read_bundled
from tokenizer_families import (
    FAMILIES,
    family_files,
    published_template,
    random_texts,
    tokenizer_json,
)


@pytest.mark.parametrize("family", ["smollm2", *FAMILIES])
def test_ids_match_tokenizers_on_each_host(host, smollm2_files, family):
    data = smollm2_files["tokenizer.json"] if family == "smollm2" else tokenizer_json(family)
    reference = tokenizers.Tokenizer.from_buffer(data)
    texts = ["٣٤٥ ²½ Ⅷ", *random_texts(300, seed=9)]
    expected = [reference.encode(text, add_special_tokens=False).ids for text in texts]
    assert host.run(encode_all, data, texts) == expected


def test_a_dataset_is_the_same_on_each_host(host):
    files = family_files("qwen3_5", published_template("qwen3_5_nothink"))
    examples, fingerprint = host.run(read_bundled, files, "cafe-orders")
    assert (examples, fingerprint) == asyncio.run(read_bundled(None, files, "cafe-orders"))
