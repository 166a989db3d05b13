"""Inputs far past each stated limit. As a program it tries them all, under caps on its own memory
and processor time, and prints what each one was told."""

import io
import json
import resource
import struct
import zipfile
import zlib
from pathlib import Path

from tunetab.benchmark.shapes import SHAPES
from tunetab.errors import TunetabError
from tunetab.export.backup import read_backup
from tunetab.formats.gguf_header import parse_header
from tunetab.formats.manifest import read_manifest
from tunetab.formats.peft import CONFIG_FILE, WEIGHTS_FILE, read_peft
from tunetab.formats.safetensors import header_size
from tunetab.generation.grammar import Grammar
from tunetab.generation.options import check_options
from tunetab.models.config import read_config
from tunetab.models.lora import initial_lora
from tunetab.text.columns import Columns
from tunetab.text.rows import Rows
from tunetab.text.steps import at_once
from tunetab.text.template import ChatTemplate
from tunetab.text.tokenizer import Tokenizer
from tunetab.training.job import read_job

MEMORY_CAP_BYTES = 1 << 30
PROCESSOR_CAP_SECONDS = 60

_SHAPE = SHAPES["qwen3.5-0.8b"]
_CONFIG = read_config(_SHAPE)
_DEEP = b'{"a":' * 40_000 + b"1" + b"}" * 40_000
# Each list holds the one before it ten times.
_ALIASES = "\n".join(f"  a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]" for n in range(12))
_MERGES = "\n".join(f"  a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 10}]}}" for n in range(12))


def _gguf(*fields):
    start = b"GGUF" + struct.pack("<IQ", 3, 0)
    return parse_header(io.BytesIO(start + b"".join(fields)), path=Path("a.gguf"), blocks={})


def _job(text):
    return read_job(text.encode(), name="job.yaml")


def _data(name, *parts):
    """Each part is some bytes, and how many MiB they are repeated to fill, or 0 for once."""
    data = b"".join(part * max(1, (mib << 20) // len(part)) for part, mib in parts)
    rows = Rows(data, Columns(), name=name)
    return list(rows.read(at_once(rows.find())))


def _inflating_backup(declared):
    """2 GiB of zeros in 2 MiB, under a directory that declares this size."""
    packer, file = zlib.compressobj(wbits=-15), io.BytesIO()
    mebibyte = packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("tunetab-backup.json", mebibyte * 2048 + packer.flush())
        [entry] = archive.infolist()
        entry.compress_type, entry.file_size = zipfile.ZIP_DEFLATED, declared
    return read_backup(file, name="a.tunetab")


_TOO_DEEP = "more than 128 deep"
_LONG_ROW = "more than 16,000,000 characters"

# By name: the attempt, and words of its refusal.
CASES = {
    "rank": (lambda: initial_lora(_CONFIG, rank=10**7, alpha=1), "from 1 to 1,024"),
    "layers": (lambda: read_config(_SHAPE | {"num_hidden_layers": 10**9}), "<= 1024"),
    "context": (lambda: check_options({"n_ctx": 10**10}, _CONFIG), "this model takes 1 to"),
    "sequences": (lambda: check_options({"n_parallel": 10**9}, _CONFIG), "n_parallel"),
    "prompt chunk": (lambda: check_options({"n_batch": 10**10}, _CONFIG), "n_batch"),
    "safetensors header": (
        lambda: header_size(struct.pack("<Q", 1 << 32), file_size=1 << 40),
        "the format allows 100,000,000",
    ),
    "GGUF keys": (lambda: _gguf(struct.pack("<Q", 1 << 40)), "claims 0 tensors and 1,099,511"),
    "GGUF array": (lambda: _gguf(struct.pack("<QQcIIQ", 1, 1, b"a", 9, 8, 1 << 40)), "items"),
    "grammar size": (lambda: Grammar.from_gbnf('root ::= "' + "a" * 10**7 + '"'), "250,000"),
    "grammar nesting": (lambda: Grammar.from_gbnf("root ::= " + "(" * 10**5), "64"),
    "schema nesting": (lambda: Grammar.from_json_schema(_DEEP.decode()), _TOO_DEEP),
    "manifest nesting": (lambda: read_manifest(b'{"config":' + _DEEP + b"}"), _TOO_DEEP),
    "adapter nesting": (lambda: read_peft({CONFIG_FILE: _DEEP, WEIGHTS_FILE: b""}), _TOO_DEEP),
    "tokenizer nesting": (lambda: Tokenizer(b'{"decoder":' + _DEEP + b"}"), "recursion"),
    "template nesting": (
        lambda: ChatTemplate("{{" + "(" * 5000 + ")" * 5000 + "}}", named_tokens={}),
        "nested too deeply",
    ),
    "job nesting": (lambda: _job("[" * 1000), "recursion"),
    "job aliases": (lambda: _job(f"meta:\n  a0: &a0 x\n{_ALIASES}\njob: *a12"), "values"),
    "job merges": (lambda: _job(f"meta:\n  a0: &a0 {{x: 1}}\n{_MERGES}"), "values"),
    "JSON job nesting": (lambda: read_job(_DEEP, name="job.json"), _TOO_DEEP),
    "data size": (lambda: Rows(bytes(500 << 20), Columns(), name="a.csv"), "the limit is 256 MiB"),
    "data nesting": (lambda: _data("a.jsonl", (b'{"a":', 20)), "more than 64 levels deep"),
    "JSON row": (lambda: _data("a.json", (b'{"a":[', 0), (b'"abcde",', 120)), _LONG_ROW),
    "table row": (lambda: _data("a.csv", (b"text\n", 0), (b"ab,", 60)), _LONG_ROW),
    "table header": (lambda: _data("a.csv", (b"ab,", 60)), _LONG_ROW),
    "table cell": (lambda: _data("a.csv", (b'text\n"', 0), (b"a" * 999 + b"\n", 150)), _LONG_ROW),
    "table columns": (lambda: _data("a.csv", (b"text", 0), (b",abcdefg", 1)), "1,000 columns"),
    "backup size": (lambda: _inflating_backup(2 << 30), "unpacks to far more"),
    "backup with a false size": (lambda: _inflating_backup(1000), "is damaged"),
}

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (PROCESSOR_CAP_SECONDS, PROCESSOR_CAP_SECONDS))
    for name, (attempt, _) in CASES.items():
        try:
            attempt()
        except TunetabError as error:
            print(json.dumps([name, str(error)]), flush=True)
