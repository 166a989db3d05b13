"""Imports point one way, and the runtime uses only what a tab has."""

import ast
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

RUNTIME = Path(__file__).parents[1] / "py_runtime"

# A part may import those of later rows.
LAYERS = [
    {"tuner"},
    {"tab"},
    {"benchmark", "evaluation", "export"},
    {"training"},
    {"generation", "gguf"},
    {"text", "models"},
    {"ops"},
    {"graph"},
    {"gpu"},
    {"formats", "examples"},
    {"errors", "progress"},
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}
LIBRARIES = {"numpy", "msgspec", "jinja2", "xlsxwriter", "yaml"}
HOST_ADAPTERS = {
    "js": ("tunetab/gpu/browser.py", "tunetab/tab/"),
    "pyodide": ("tunetab/gpu/browser.py", "tunetab/tab/"),
    "pyodide_js": ("tunetab/gpu/browser.py",),
    "wgpu": ("tunetab/gpu/native.py",),
}


def imported_names(path, source):
    package = ".".join(Path(path).parent.parts)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def is_allowed(path, name):
    top, *inner = name.split(".")
    if top in HOST_ADAPTERS:
        return path.startswith(HOST_ADAPTERS[top])
    if top != "tunetab":
        return top in LIBRARIES or top in sys.stdlib_module_names
    part = path.split("/")[1].removesuffix(".py")
    return not inner or part in (inner[0], "__init__") or DEPTH[inner[0]] > DEPTH[part]


def violations(path, source):
    return [name for name in imported_names(path, source) if not is_allowed(path, name)]


def test_the_runtime_keeps_to_its_layers():
    sources = {
        path.relative_to(RUNTIME).as_posix(): path.read_text(encoding="utf-8")
        for path in RUNTIME.rglob("*.py")
    }
    assert "tunetab/gpu/native.py" in sources
    found = {path: violations(path, source) for path, source in sources.items()}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("tunetab/ops/a.py", "from tunetab.models.config import ModelConfig"),
        ("tunetab/ops/a.py", "from .. import models"),
        ("tunetab/text/a.py", "import tunetab.models"),
        ("tunetab/formats/a.py", "from tunetab import gpu"),
        ("tunetab/gpu/device.py", "def f():\n    import wgpu"),
        ("tunetab/training/a.py", "from pyodide.ffi import to_js"),
        ("tunetab/tab/a.py", "import tunetab_server"),
        ("tunetab/text/a.py", "import tokenizers"),
    ],
)
def test_a_wrong_import_is_noticed(path, source):
    assert len(violations(path, source)) == 1
