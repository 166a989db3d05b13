"""Turns a file under wgsl/ and a set of constants into a kernel.

The files are WGSL with four additions, all resolved here:

    #include "name.wgsl"     pastes a file; {NAME} in the path is a string constant; a
                             following `as x` puts x for each $ in the file
    #if NAME / #endif        keeps the lines between when the constant is true (`#if !NAME`: false)
    @unroll for (var i = 0u; i < COUNT; i++) {
                             repeats the body with `i` a constant, so arrays stay in registers
    var<storage, ...> x      needs no @group or @binding: Python binds it by name

A kernel's scalars, if it has any, are the fields of `struct Args`, read through `args`.
A `var` in a loop needs an initialiser: Naga zeroes it only once. Workgroup memory must be written
before it is read: wgpu does not zero it on every driver.
"""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
WGSL_ROOT = _PACKAGE / "wgsl" if (_PACKAGE / "wgsl").is_dir() else _PACKAGE.parents[1] / "wgsl"

Constant = bool | int | str

_INCLUDE = re.compile(r'^#include "(.+)"(?: as (\w+))?$', re.MULTILINE)
_CONDITION = re.compile(r"^ *#if (!?)(\w+)\n(.*?)^ *#endif\n", re.MULTILINE | re.DOTALL)
_UNROLL = re.compile(
    r"^( *)@unroll for \(var (\w+) = 0u; \2 < (\w+); \2\+\+\) \{\n(.*?)^\1\}\n",
    re.MULTILINE | re.DOTALL,
)
_STORAGE = re.compile(r"^var<storage, (read|read_write)> (\w+):", re.MULTILINE)
_DIRECTIVE = re.compile(r"^(?:enable |diagnostic\().*\n", re.MULTILINE)
_ARGS = re.compile(r"^struct Args \{(.*?)\}", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    source: str
    # Compilers differ on whether this calls for an `enable` directive, so the device adds it.
    uses_subgroups: bool
    # Binding 0 is `args`; these follow in order. Each maps to whether the kernel may write it.
    buffers: dict[str, bool]
    # In the order of the struct, each "u32" or "f32".
    args: dict[str, str]


@cache
def load_kernel(name: str, **constants: Constant) -> Kernel:
    """Equal arguments give the same object, so a device compiles each kernel once."""
    declarations = "".join(
        f"const {key} = {str(value).lower()}{'' if isinstance(value, bool) else 'u'};\n"
        for key, value in constants.items()
        if not isinstance(value, str)
    )
    body = _assemble(f"{name}.wgsl", constants)
    source = "".join(_DIRECTIVE.findall(body)) + declarations + _DIRECTIVE.sub("", body)
    source = _unroll(source, source)

    buffers: dict[str, bool] = {}

    def bind(match: re.Match[str]) -> str:
        buffers[match[2]] = match[1] == "read_write"
        return f"@group(0) @binding({len(buffers)}) {match[0]}"

    source = _STORAGE.sub(bind, source)
    fields = "".join(_ARGS.findall(source))
    if fields:
        source += "@group(0) @binding(0) var<uniform> args: Args;\n"
    return Kernel(
        name,
        source,
        "subgroupShuffle" in source,
        buffers,
        dict(re.findall(r"(\w+): ([uf]32)", fields)),
    )


@cache
def _read(path: str) -> str:
    return re.sub(r" *//.*", "", (WGSL_ROOT / path).read_text(encoding="utf-8"))


def _assemble(path: str, constants: dict[str, Constant]) -> str:
    text = _CONDITION.sub(
        lambda match: match[3] if bool(constants[match[2]]) != bool(match[1]) else "", _read(path)
    )

    def paste(match: re.Match[str]) -> str:
        return _assemble(match[1].format(**constants), constants).replace("$", match[2] or "$")

    return _INCLUDE.sub(paste, text)


def _unroll(text: str, whole: str) -> str:
    def repeat(match: re.Match[str]) -> str:
        indent, variable, count, body = match.groups()
        body = _unroll(body, whole)
        return "".join(
            f"{indent}{{ const {variable} = {index}u;\n{body}{indent}}}\n"
            for index in range(_evaluate(count, whole))
        )

    return _UNROLL.sub(repeat, text)


def _evaluate(expression: str, source: str) -> int:
    """An unsigned constant expression, whose names are `const` declarations of the source."""

    def look_up(name: re.Match[str]) -> str:
        (definition,) = re.findall(rf"^const {name[0]} = (.+);$", source, re.MULTILINE)
        return str(_evaluate(definition, source))

    arithmetic = re.sub(r"\b[A-Z]\w*", look_up, re.sub(r"(?<=\d)u\b", "", expression))
    return int(eval(arithmetic.replace("/", "//"), {"__builtins__": {}}))
