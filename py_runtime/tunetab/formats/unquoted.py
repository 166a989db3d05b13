"""Values as people type them, on a command line or in YAML, read by the type of their setting."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

from msgspec import inspect

from tunetab.errors import TunetabError
from tunetab.formats.nesting import shallow

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_OTHER_SPELLINGS = {
    "float32": "f32",
    "fp32": "f32",
    "float16": "f16",
    "fp16": "f16",
    "bfloat16": "bf16",
}
_GROUPED_DIGITS = re.compile(r"\d{1,3}\.\d{3}")


class Unquoted(str):
    """Text that is read by the type of its setting, as on a command line."""


def read_unquoted(value: object, info: inspect.Type, key: str) -> object:
    members = info.types if isinstance(info, inspect.UnionType) else (info,)
    first = without_words(members[0])
    if isinstance(value, list | tuple):
        item = without_words(getattr(first, "item_type", inspect.AnyType()))
        return [read_unquoted(each, item, key) for each in value]
    if isinstance(value, Mapping):
        item = without_words(getattr(first, "value_type", inspect.AnyType()))
        return {name: read_unquoted(each, item, key) for name, each in value.items()}
    if value is None and isinstance(info, inspect.VarTupleType):  # a heading with no items
        return []
    if value is None and info == inspect.StrType():  # text that may be empty
        return ""
    if not isinstance(value, str):
        return value
    if isinstance(first, inspect.LiteralType):
        spelt = _OTHER_SPELLINGS.get(word := value.strip().lower(), word)
        if spelt in first.values:
            return spelt
    if not isinstance(value, Unquoted):
        return value
    if isinstance(info, inspect.UnionType) and info.includes_none:
        # Where text is a value too, "none" may mean something else, as quantize=none does.
        takes_text = any(isinstance(member, inspect.StrType) for member in members)
        if value.lower() in (["null"] if takes_text else ["null", "none"]):
            return None
    if isinstance(first, inspect.StrType):
        return str(value)
    if isinstance(first, inspect.VarTupleType | inspect.TupleType):
        return _read_list(str(value), first, key)
    if isinstance(first, inspect.IntType) and _GROUPED_DIGITS.fullmatch(value):
        raise TunetabError(f"{key} cannot be {value}: write a whole number without a separator.")
    return read_scalar_or_json(value)


def _read_list(text: str, info: inspect.Type, key: str) -> object:
    if isinstance(listed := read_scalar_or_json(text), list):
        return listed
    # Free text, such as a stop string, may itself hold commas and brackets.
    if isinstance(info, inspect.VarTupleType) and info.item_type == inspect.StrType(min_length=1):
        return [str(text)]
    items = [Unquoted(item.strip(" '\"")) for item in text.strip("[]()").split(",")]
    return read_unquoted(items, info, key)


def read_scalar_or_json(text: str) -> object:
    """What is neither stays text, for the check of its type to accept or to refuse."""
    for read in (int, float, lambda text: json.loads(shallow(text.encode()))):
        with suppress(ValueError):
            return read(text)
    return _TRUTH.get(text.lower(), str(text))


def without_words(info: inspect.Type) -> inspect.Type:
    """Without its title and description."""
    return info.type if isinstance(info, inspect.Metadata) else info
