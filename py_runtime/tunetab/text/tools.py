"""Tool definitions and calls, in the one form that chat templates expect."""

import json
from typing import Any

from tunetab.errors import TunetabError
from tunetab.text import strict_json
from tunetab.text.added_tokens import require_unicode
from tunetab.text.fields import MalformedError, kind_of, read_fields, read_list, read_text


def read_tools(value: object) -> list[dict[str, Any]]:
    """Each as {"type": "function", "function": {"name": ...}}, with its own keys in order."""
    tools = []
    for tool in read_list(value, subject='"tools"'):
        function = tool.get("function", tool) if isinstance(tool, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise MalformedError('A tool is not an object with a "name".')
        tools.append({"type": "function", "function": tool} if function is tool else tool)
    require_unicode(as_json(tools))
    return tools


def read_calls(value: object, *, subject: str) -> list[dict[str, Any]]:
    """One call or a list of them, or either as JSON text."""
    value = _parsed(value, subject=f"{subject}'s tool call")
    return [
        _read_call(call, subject=f"{subject}'s tool call")
        for call in (value if isinstance(value, list) else [value])
    ]


def read_result(value: object, *, subject: str) -> str:
    """A result that is not text reaches the model as JSON."""
    is_parts = isinstance(value, list) and value and all(map(_is_text_part, value))
    return read_text(
        value if isinstance(value, str) or is_parts else as_json(value), subject=subject
    )


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _is_text_part(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "text"


def _read_call(value: object, *, subject: str) -> dict[str, Any]:
    call = read_fields(value, subject=subject)
    function = read_fields(call.get("function", call), subject=subject)
    name = read_text(function.get("name", ""), subject=f"{subject}'s name")
    if not name.strip():
        raise MalformedError(f'{subject} has no "name".')
    # Templates differ on arguments given as text: they copy it, quote it again, or fail.
    given = function.get("arguments") or function.get("parameters") or function.get("args") or {}
    arguments = _parsed(given, subject=f"{subject}'s arguments")
    if not isinstance(arguments, dict):
        raise TunetabError(f"{subject}'s arguments are {kind_of(arguments)}, not an object.")
    read = {"type": "function", "function": {"name": name, "arguments": arguments}}
    if "id" in call:
        read["id"] = str(call["id"])
    require_unicode(as_json(read))
    return read


def _parsed(value: object, *, subject: str) -> object:
    try:
        return strict_json.parse(value) if isinstance(value, str) else value
    except ValueError as error:
        raise TunetabError(f"{subject} cannot be read as JSON ({error}).") from error
