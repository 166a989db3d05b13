"""Times constrained decoding natively and in Chromium: grammar_benchmark.py TOKENIZER_JSON."""

import asyncio
import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from browsers import CONFIG
from grammar_cases import JSON_GBNF, record, string
from hosts import ChromiumHost
from portable.grammar_probes import time_grammars
from tunetab_server.store import ModelStore

VOCAB_SIZE = 248_320
TEXT = json.dumps(
    {
        "title": "A café by the river",
        "year": 2019,
        "tags": ["food", "travel", "weekend"],
        "review": "The coffee was strong and the staff were kind, but we waited long for a table.",
    },
    ensure_ascii=False,
)


def review_schema(text):
    tags = {"type": "array", "items": text}
    return record(title=text, year={"type": "integer"}, tags=tags, review=text)


CASES = {
    "JSON in GBNF": (JSON_GBNF, TEXT),
    "schema": (review_schema(string()), TEXT),
    "schema with maxLength": (review_schema(string(maxLength=200)), TEXT),
}

if __name__ == "__main__":
    arguments = Path(sys.argv[1]).read_bytes(), VOCAB_SIZE, CASES
    print("Native", asyncio.run(time_grammars(None, *arguments)), sep="\n", flush=True)
    with (
        tempfile.TemporaryDirectory() as home,
        closing(ChromiumHost(CONFIG, ModelStore(Path(home)))) as host,
    ):
        print("Chromium", host.run(time_grammars, *arguments), sep="\n")
