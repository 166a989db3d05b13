"""Recognises the shape of a row, and turns it into a conversation that can be trained on."""

from typing import Any

from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.text.messages import (
    MalformedError,
    Message,
    kind_of,
    list_keys,
    read_fields,
    read_message,
    read_text,
)


def read_conversation(row: object) -> list[Message]:
    """Raises MalformedError for the wrong shape, TunetabError for a row with nothing to learn."""
    fields = read_fields(row, subject="The row")
    if fields.get("tools") or fields.get("functions"):
        raise TunetabError("The row defines tools, which is not supported.")
    if "messages" in fields:
        if "completion" in fields:
            raise MalformedError('The row has both "messages" and "completion". Keep one.')
        messages = _read_messages(fields["messages"], first_number=1)
    elif "prompt" in fields or "completion" in fields:
        for key in ("prompt", "completion"):
            if key not in fields:
                raise TunetabError(f'The row has no "{key}" (its keys: {list_keys(fields)}).')
        prompt = _read_side(fields, "prompt", role="user", first_number=1)
        messages = [
            *(replace(m, trained=False) if m.role == "assistant" else m for m in prompt),
            *_read_side(fields, "completion", role="assistant", first_number=len(prompt) + 1),
        ]
    elif fields:
        raise MalformedError(
            f'The row needs "messages", or "prompt" and "completion" (its keys: '
            f"{list_keys(fields)})."
        )
    else:
        raise TunetabError("The row is empty.")

    if system := read_text(fields.get("system", ""), subject='"system"'):
        if not messages or messages[0].role != "system":
            messages.insert(0, Message("system", system))
        elif messages[0].content != system:
            raise MalformedError('The row has both "system" and a different system message.')
    _check_trainable(messages)
    # An opening greeting answers nothing, and chat never asks for one.
    if messages[0].role == "assistant":
        messages[0] = replace(messages[0], trained=False)
    return messages


def _read_messages(value: object, *, first_number: int) -> list[Message]:
    if not isinstance(value, list):
        raise MalformedError(f'"messages" is {kind_of(value)}, not a list.')
    return [read_message(item, number=number) for number, item in enumerate(value, first_number)]


def _read_side(fields: dict[str, Any], key: str, *, role: str, first_number: int) -> list[Message]:
    """A prompt or a completion: one turn's text, or a list of messages."""
    value = fields[key]
    if not isinstance(value, list):
        value = [{"role": role, "content": read_text(value, subject=f'"{key}"')}]
    return _read_messages(value, first_number=first_number)


def _check_trainable(messages: list[Message]) -> None:
    for number, message in enumerate(messages, 1):
        if message.role != "system" and not message.content.strip():
            kind = "answer" if message.role == "assistant" else "prompt"
            raise TunetabError(f"The {kind} is empty (message {number}).")
    if messages and all(message.role == "assistant" for message in messages):
        raise TunetabError("The row has no prompt.")
    if not any(message.role == "assistant" and message.trained for message in messages[1:]):
        raise TunetabError("The row has no answer to train on.")
