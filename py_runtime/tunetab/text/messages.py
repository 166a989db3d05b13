"""One message of a conversation, read from the JSON that people and APIs write."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from tunetab.errors import TunetabError
from tunetab.text.added_tokens import require_unicode

ROLES = ("system", "user", "assistant")

# Reasoning written into the content. Models whose prompt opens the block leave out <think>.
_INLINE_REASONING = re.compile(r"(?:<think>\n)?+((?:(?!</?think>).)*?)\n</think>\n\n", re.DOTALL)


class MalformedError(TunetabError):
    """The JSON has the wrong shape, as opposed to holding a conversation that cannot be used."""


class Message(msgspec.Struct, frozen=True):
    role: str
    content: str
    reasoning: str = ""
    trained: bool = True  # False keeps an assistant message as context, without loss


def kind_of(value: object) -> str:
    """The JSON name of a value's type, for messages."""
    kinds = {str: "text", list: "a list", dict: "an object", bool: "true or false"}
    return "null" if value is None else kinds.get(type(value), "a number")


def list_keys(fields: Mapping[str, Any]) -> str:
    return ", ".join(repr(key[:40]) for key in list(fields)[:8]) or "none"


def read_fields(value: object, *, subject: str) -> dict[str, Any]:
    """Keys without case or padding. A null counts as absent, as tables export it."""
    if not isinstance(value, Mapping):
        raise MalformedError(f"{subject} is {kind_of(value)}, not an object.")
    fields = {}
    for key, field in value.items():
        if field is not None:
            name = key.strip().lower()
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


def read_message(value: object, *, number: int) -> Message:
    subject = f"Message {number}"
    fields = read_fields(value, subject=subject)
    if "role" not in fields:
        raise MalformedError(f'{subject} has no "role" (its keys: {list_keys(fields)}).')
    role = read_text(fields["role"], subject=f"{subject}'s role").strip().lower()
    if role == "tool" or fields.get("tool_calls") or fields.get("function_call"):
        raise TunetabError(f"{subject} is a tool call or result, which is not supported.")
    if role not in ROLES:
        raise TunetabError(f"{subject} has the unknown role {role!r} (use {', '.join(ROLES)}).")
    content = read_text(fields.get("content", ""), subject=f"{subject}'s content")
    if role != "assistant":
        return Message(role, content)

    given = fields.get("reasoning_content") or fields.get("thinking") or fields.get("reasoning")
    reasoning = read_text(given or "", subject=f"{subject}'s reasoning").strip("\n")
    if not reasoning and "</think>" in content:
        inline = _INLINE_REASONING.match(content)
        if inline and inline[1].strip():
            reasoning, content = inline[1].strip("\n"), content[inline.end() :]
    weight = fields.get("weight", 1)
    if weight not in (0, 1):
        raise MalformedError(f"{subject}'s weight is {weight!r}, not 0 or 1.")
    return Message(role, content, reasoning, trained=weight == 1)
