"""One message of a conversation, read from the JSON that people and APIs write."""

import re
from typing import Any

import msgspec

from tunetab.errors import TunetabError
from tunetab.text.fields import MalformedError, list_keys, read_fields, read_text
from tunetab.text.tools import read_calls, read_result

ROLES = ("system", "user", "assistant", "tool")
# As ShareGPT, Llama and OpenAI's older API call them.
_OTHER_ROLE_NAMES = {
    "human": "user",
    "gpt": "assistant",
    "function_call": "assistant",
    "observation": "tool",
    "function": "tool",
    "ipython": "tool",
}

# Reasoning written into the content. Models whose prompt opens the block leave out <think>.
_INLINE_REASONING = re.compile(r"(?:<think>\n)?+((?:(?!</?think>).)*?)\n</think>\n\n", re.DOTALL)


class Message(msgspec.Struct, frozen=True):
    role: str
    content: str
    reasoning: str = ""
    trained: bool = True  # False keeps an assistant message as context, without loss
    # Further keys for the template: an answer's tool_calls, a result's name and tool_call_id.
    tool_fields: dict[str, Any] = {}


def read_message(value: object, *, number: int) -> Message:
    subject = f"Message {number}"
    fields = read_fields(value, subject=subject)
    role_key, content_key = ("role", "content") if "role" in fields else ("from", "value")
    if role_key not in fields:
        raise MalformedError(f'{subject} has no "role" (its keys: {list_keys(fields)}).')
    speaker = read_text(fields[role_key], subject=f"{subject}'s role").strip().lower()
    role = _OTHER_ROLE_NAMES.get(speaker, speaker)
    if role not in ROLES:
        raise TunetabError(f"{subject} has the unknown role {role!r} (use {', '.join(ROLES)}).")
    body = fields.get(content_key, fields.get("content", ""))
    calls = fields.get("tool_calls") or fields.get("function_call")
    if speaker == "function_call" and not calls:
        body, calls = "", body
    if calls and role != "assistant":
        raise TunetabError(f"{subject} ({role}) calls a tool, which only the assistant can.")
    if role == "tool":
        names: dict[str, Any] = {
            key: read_text(str(fields[key]), subject=subject)
            for key in ("name", "tool_call_id")
            if key in fields
        }
        return Message(role, read_result(body, subject=f"{subject}'s content"), tool_fields=names)
    content = read_text(body, subject=f"{subject}'s content")
    if role != "assistant":
        return Message(role, content)

    given = fields.get("reasoning_content") or fields.get("thinking") or fields.get("reasoning")
    reasoning = read_text(given or "", subject=f"{subject}'s reasoning").strip("\n")
    if not reasoning and "</think>" in content:
        inline = _INLINE_REASONING.match(content)
        if inline and inline[1].strip():
            reasoning, content = inline[1].strip("\n"), content[inline.end() :]
    weight = fields.get("weight", 1)
    if weight not in (0, 1, "0", "1"):
        raise MalformedError(f"{subject}'s weight is {weight!r}, not 0 or 1.")
    calls = read_calls(calls, subject=subject) if calls else []
    tool_fields = {"tool_calls": calls} if calls else {}
    return Message(role, content, reasoning, trained=int(weight) == 1, tool_fields=tool_fields)


def as_json_message(message: Message) -> dict[str, Any]:
    """What `read_message` reads back, the weight aside."""
    reasoning = {"reasoning_content": message.reasoning} if message.reasoning else {}
    return {"role": message.role, "content": message.content, **reasoning, **message.tool_fields}
