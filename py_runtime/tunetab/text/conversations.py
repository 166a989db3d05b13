"""Turns the parts of a row into a conversation that can be trained on."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.text.fields import MalformedError, read_list, read_text
from tunetab.text.limits import MOST_MESSAGES
from tunetab.text.messages import Message, read_message
from tunetab.text.tools import read_tools


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[dict[str, Any]]
    # For a pair: the same prompt with the rejected answer, where `messages` has the chosen one.
    rejected: list[Message] | None = None


def read_conversation(fields: Mapping[str, Any], *, default_system: str = "") -> Conversation:
    """`fields` are named as in `Columns`.

    Raises MalformedError for the wrong shape, TunetabError for a row with nothing to learn.
    """
    if "messages" in fields:
        messages = read_messages(read_list(fields["messages"], subject='"messages"'))
    else:
        messages = read_prompt(fields)
        messages += read_side(fields, "completion", role="assistant", after=len(messages))
    return Conversation(complete(messages, fields, default_system), read_row_tools(fields))


def complete(
    messages: list[Message], fields: Mapping[str, Any], default_system: str
) -> list[Message]:
    """Adds the row's system prompt, and checks that there is something to learn."""
    system = read_text(fields.get("system", ""), subject='"system"')
    own = messages[0].content if messages and messages[0].role == "system" else None
    if system and own not in (None, system):
        raise MalformedError('The row has both "system" and a different system message.')
    if system and own is None:
        messages = [Message("system", system), *messages]
    _check_trainable(messages)
    # An opening greeting answers nothing, and chat never asks for one.
    if messages[0].role == "assistant":
        messages = [replace(messages[0], trained=False), *messages[1:]]
    if (system or own or "").strip():
        return messages
    # A blank system prompt is none: chat and exports would not repeat it.
    rest = messages[1:] if messages[0].role == "system" else messages
    return [Message("system", default_system), *rest] if default_system.strip() else rest


def read_row_tools(fields: Mapping[str, Any]) -> list[dict[str, Any]]:
    return read_tools(fields["tools"]) if fields.get("tools") else []


def read_prompt(fields: Mapping[str, Any]) -> list[Message]:
    history = _read_history(fields["history"]) if "history" in fields else []
    if passage := read_text(fields.get("input", ""), subject='"input"'):
        texts = read_text(fields["prompt"], subject='"prompt"'), passage
        fields = {**fields, "prompt": "\n\n".join(text for text in texts if text.strip())}
    return history + without_loss(read_side(fields, "prompt", role="user", after=len(history)))


def without_loss(messages: list[Message]) -> list[Message]:
    return [replace(m, trained=False) if m.role == "assistant" else m for m in messages]


def _read_history(value: object) -> list[Message]:
    """Alpaca's earlier exchanges."""
    turns = []
    for pair in read_list(value, subject='"history"'):
        if not isinstance(pair, list) or len(pair) != 2:
            raise MalformedError('"history" is not a list of [prompt, answer] pairs.')
        turns += [{"role": "user", "content": pair[0]}, {"role": "assistant", "content": pair[1]}]
    return read_messages(turns)


def read_messages(value: list[Any], *, after: int = 0) -> list[Message]:
    if after + len(value) > MOST_MESSAGES:
        raise TunetabError(f"The row has more than {MOST_MESSAGES:,} messages, which is the limit.")
    return [read_message(item, number=number) for number, item in enumerate(value, after + 1)]


def read_side(fields: Mapping[str, Any], key: str, *, role: str, after: int) -> list[Message]:
    """A prompt or an answer that follows `after` messages: text, a message or a list of them."""
    value = fields[key]
    if isinstance(value, dict) and value.keys() & {"role", "from"}:
        value = [value]
    if not isinstance(value, list):
        value = [{"role": role, "content": read_text(value, subject=f'"{key}"')}]
    return read_messages(value, after=after)


def _check_trainable(messages: list[Message]) -> None:
    for number, message in enumerate(messages, 1):
        if message.role in ("user", "assistant") and not (
            message.content.strip() or message.tool_fields
        ):
            kind = "answer" if message.role == "assistant" else "prompt"
            raise TunetabError(f"The {kind} is empty (message {number}).")
    if messages and all(message.role == "assistant" for message in messages):
        raise TunetabError("The row has no prompt.")
    if not any(message.role == "assistant" and message.trained for message in messages[1:]):
        raise TunetabError("The row has no answer to train on.")
