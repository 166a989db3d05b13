"""The YAML or JSON file that holds settings, as the nested mappings that `read_settings` takes."""

import json
from collections.abc import Iterable
from typing import Any

import yaml

from tunetab.errors import TunetabError
from tunetab.formats.nesting import shallow
from tunetab.formats.unquoted import Unquoted

MAX_VALUES = 100_000

_TAG = "tag:yaml.org,2002:"
_NULL, _MERGE, _TEXT = (f"{_TAG}{name}" for name in ("null", "merge", "str"))
_SIGNS_OF_PASTING = {
    "\N{NO-BREAK SPACE}".encode(): "It holds no-break spaces, which YAML does not count as spaces",
    b"```": "Take away any ``` lines around it",
}


def parse_settings_file(data: bytes, *, name: str) -> object:
    """The file is JSON if its name says so, else YAML."""
    try:
        if _is_json(name):
            text = shallow(data) if data.strip() else b"null"
            given = json.loads(text, object_pairs_hook=_without_repeats)
        else:
            given = yaml.load(data, _Loader)
        json.dumps(given, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        half = ord(error.object[error.start])
        raise TunetabError(f"{name} holds \\u{half:04x}, which is half of a character.") from error
    except yaml.MarkedYAMLError as error:
        hints = [hint for mark, hint in _SIGNS_OF_PASTING.items() if mark in data]
        problem = ". ".join([_describe(error), *hints])
        raise TunetabError(f"{name} cannot be read: {problem}.") from error
    except json.JSONDecodeError as error:
        raise TunetabError(
            f"{name} cannot be read: line {error.lineno}, column {error.colno}: {error.msg}. JSON "
            "takes no comments, no comma after a last item and no ``` around it."
        ) from error
    except (UnicodeError, yaml.YAMLError) as error:
        raise TunetabError(f"{name} is not UTF-8 text. Save it with that encoding.") from error
    except (ValueError, RecursionError) as error:
        raise TunetabError(f"{name} cannot be read: {error}.") from error
    if given is None:
        raise TunetabError(f"{name} is empty.")
    return given


def write_settings_file(tree: object, *, name: str) -> bytes:
    if _is_json(name):
        return (json.dumps(tree, indent=2, ensure_ascii=False) + "\n").encode()
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True).encode()


def _is_json(name: str) -> bool:
    return name.lower().endswith(".json")


def _describe(error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or ""
    if "'\\t'" in problem:
        problem = "YAML takes spaces there, not tabs"
    elif "escape" in problem or "hexadecimal" in problem:
        problem += ". Put text that holds a backslash in single quotes"
    elif problem.startswith("mapping values"):
        problem += ". Check the indentation, and put text that holds ': ' in quotes"
    elif error.context:
        problem = f"{error.context}, {problem}"
    return f"line {error.problem_mark.line + 1}: {problem}" if error.problem_mark else problem


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Both parsers would let the last of two equal keys win, silently."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key} appears twice in one section")
        mapping[key] = value
    return mapping


class _Loader(yaml.SafeLoader):
    """Leaves an unquoted value's type to its setting.

    YAML's own guesses make text of 1e-4, 8 of 010, 90 of 1:30 and false of the prompt "No".
    """

    yaml_constructors = {}  # noqa: RUF012 (PyYAML declares it on the class)

    def resolve(self, kind: type, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        return _TEXT if kind is yaml.ScalarNode and tag not in (_NULL, _MERGE) else tag

    def construct_document(self, node: yaml.Node) -> Any:
        """Counts first, since a few lines of aliases can stand for any number of values."""
        waiting, count = [node], 0
        while waiting:
            match waiting.pop():
                case yaml.MappingNode(value=pairs):
                    children = [child for pair in pairs for child in pair]
                case yaml.SequenceNode(value=items):
                    children = items
                case _:
                    children = []
            waiting += children
            if (count := count + len(children)) > MAX_VALUES:
                raise ValueError(f"it holds over {MAX_VALUES:,} values")
        return super().construct_document(node)

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> Any:
        # Text that was written for JSON has an emoji as two escapes, which PyYAML leaves apart.
        units = super().construct_scalar(node).encode("utf-16", "surrogatepass")
        text = units.decode("utf-16", "surrogatepass")
        return text if getattr(node, "style", None) else Unquoted(text)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        if isinstance(node, yaml.MappingNode):  # PyYAML refuses any other under the tag !!map
            _without_repeats((str(key.value), value) for key, value in node.value)
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


# A tag such as !!float changes nothing, and one for a type that JSON lacks is refused.
for _name in ("str", "int", "float", "bool"):
    _Loader.yaml_constructors[f"{_TAG}{_name}"] = _Loader.construct_yaml_str
for _tag in (_NULL, f"{_TAG}seq", f"{_TAG}map", None):
    _Loader.yaml_constructors[_tag] = yaml.SafeLoader.yaml_constructors[_tag]


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Quotes whatever `_Loader` could take for something else, and keeps code legible."""
        is_word = text.isidentifier() and text.lower() not in ("none", "nan", "inf", "infinity")
        style = "|" if "\n" in text else None if is_word else "'"
        return self.represent_scalar(_TEXT, text, style='"' if "\x85" in text else style)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)
