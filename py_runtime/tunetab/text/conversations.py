"""Turns the parts of a row into a conversation that can be trained on."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.text.fields import MalformedError, read_list, read_text
from tunetab.text.messages import Message, read_message
from tunetab.text.tools import read_tools


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[dict[str, Any]]


def read_conversation(fields: Mapping[str, Any]) -> Conversation:
    """`fields` are named as in `Columns`.

    Raises MalformedError for the wrong shape, TunetabError for a row with nothing to learn.
    """
    if "messages" in fields:
        listed = read_list(fields["messages"], subject='"messages"')
        messages = _read_messages(listed, first_number=1)
    else:
        messages = _read_pair(fields)

    if system := read_text(fields.get("system", ""), subject='"system"'):
        if not messages or messages[0].role != "system":
            messages.insert(0, Message("system", system))
        elif messages[0].content != system:
            raise MalformedError('The row has both "system" and a different system message.')
    _check_trainable(messages)
    # An opening greeting answers nothing, and chat never asks for one.
    if messages[0].role == "assistant":
        messages[0] = replace(messages[0], trained=False)
    return Conversation(messages, read_tools(fields["tools"]) if fields.get("tools") else [])


def _read_pair(fields: Mapping[str, Any]) -> list[Message]:
    history = _read_history(fields["history"]) if "history" in fields else []
    if passage := read_text(fields.get("input", ""), subject='"input"'):
        texts = read_text(fields["prompt"], subject='"prompt"'), passage
        fields = {**fields, "prompt": "\n\n".join(text for text in texts if text.strip())}
    prompt = _read_side(fields, "prompt", role="user", first_number=len(history) + 1)
    before = history + [replace(m, trained=False) if m.role == "assistant" else m for m in prompt]
    return before + _read_side(fields, "completion", role="assistant", first_number=len(before) + 1)


def _read_history(value: object) -> list[Message]:
    """Alpaca's earlier exchanges."""
    turns = []
    for pair in read_list(value, subject='"history"'):
        if not isinstance(pair, list) or len(pair) != 2:
            raise MalformedError('"history" is not a list of [prompt, answer] pairs.')
        turns += [{"role": "user", "content": pair[0]}, {"role": "assistant", "content": pair[1]}]
    return _read_messages(turns, first_number=1)


def _read_messages(value: list[Any], *, first_number: int) -> list[Message]:
    return [read_message(item, number=number) for number, item in enumerate(value, first_number)]


def _read_side(
    fields: Mapping[str, Any], key: str, *, role: str, first_number: int
) -> list[Message]:
    """A prompt or a completion: one turn's text, or a list of messages."""
    value = fields[key]
    if not isinstance(value, list):
        value = [{"role": role, "content": read_text(value, subject=f'"{key}"')}]
    return _read_messages(value, first_number=first_number)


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
