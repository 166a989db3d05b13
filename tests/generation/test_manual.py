"""docs/generation.md names all of the API, and a test for each row."""

import re

from tunetab.benchmark.generation import GenerationWorkload
from tunetab.generation.completion import CompletionParams, CompletionResult
from tunetab.generation.generator import Generator
from tunetab.generation.options import ContextOptions
from tunetab.generation.pool import GeneratorPool


def test_the_tables_cover_the_api_and_name_real_tests(checkout):
    manual = (checkout / "docs" / "generation.md").read_text(encoding="utf-8")
    reference, benchmark = manual.partition("## Reference")[2].split("## Benchmark")
    methods = [name for kind in (Generator, GeneratorPool) for name in dir(kind) if name[0] != "_"]
    assert [name for name in methods if f".{name}" not in reference] == []
    structs = CompletionParams, CompletionResult, ContextOptions
    fields = [name for struct in structs for name in struct.__struct_fields__]
    assert [
        name for name in [*fields, *ContextOptions.refused_keys] if f"`{name}`" not in reference
    ] == []
    assert [
        name for name in GenerationWorkload.__struct_fields__ if f"`{name}`" not in benchmark
    ] == []

    sources = "".join(path.read_text("utf-8") for path in (checkout / "tests").rglob("test_*.py"))
    cells = re.findall(r"\| ([^|\n]*) \|$", reference, re.MULTILINE)
    named = [cell.strip("`") for cell in cells if cell != "Test"]
    assert len(named) > 50
    assert [name for name in named if f"def test_{name}" not in sources] == []
