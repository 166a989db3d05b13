"""Typed values out of a row's JSON, with messages that name what is wrong."""

from collections.abc import Collection, Mapping
from typing import Any

from tunetab.errors import TunetabError
from tunetab.text import strict_json
from tunetab.text.added_tokens import require_unicode


class MalformedError(TunetabError):
    """The JSON has the wrong shape, as opposed to holding a conversation that cannot be used."""


def kind_of(value: object) -> str:
    """The JSON name of a value's type, for messages."""
    kinds = {str: "text", list: "a list", dict: "an object", bool: "true or false"}
    return "null" if value is None else kinds.get(type(value), "a number")


def list_keys(keys: Collection[str]) -> str:
    more = f" and {len(keys) - 20} more" if len(keys) > 20 else ""
    return (", ".join(repr(key[:40]) for key in list(keys)[:20]) or "none") + more


def plain_key(key: str) -> str:
    """Joining files leaves byte-order marks in front of names."""
    return key.lstrip("\ufeff").strip().lower()


def read_fields(value: object, *, subject: str) -> dict[str, Any]:
    """Keys without case or padding. A null counts as absent, as tables export it."""
    if not isinstance(value, Mapping):
        raise MalformedError(f"{subject} is {kind_of(value)}, not an object.")
    fields = {}
    for key, field in value.items():
        if field is not None:
            name = plain_key(key)
            if name in fields:
                raise MalformedError(f'{subject} has "{name}" twice.')
            fields[name] = field
    return fields


def read_text(value: object, *, subject: str) -> str:
    """A string, or a list of {"type": "text", "text": ...} parts."""
    if isinstance(value, list):
        parts = [read_fields(part, subject=f"{subject} has a part that") for part in value]
        for part in parts:
            if "text" not in part:
                raise TunetabError(f"{subject} has a part that is not text ({part.get('type')}).")
        return "".join(read_text(part["text"], subject=subject) for part in parts)
    if not isinstance(value, str):
        raise MalformedError(f"{subject} is {kind_of(value)}, not text in quotes.")
    require_unicode(value)
    return value


def read_list(value: object, *, subject: str) -> list[Any]:
    """A list, or its JSON as text, which is how a table's cell holds one."""
    if isinstance(value, str) and not value.strip():
        return []
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = read_json_text(value, subject=subject)
    if not isinstance(value, list):
        raise MalformedError(f"{subject} is {kind_of(value)}, not a list.")
    return value


def read_json_text(text: str, *, subject: str) -> object:
    try:
        return strict_json.parse_cell(text)
    except ValueError as error:
        raise MalformedError(f"{subject} is text that is not valid JSON ({error}).") from error
