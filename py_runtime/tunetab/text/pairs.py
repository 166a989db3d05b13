"""Reads a row with a chosen and a rejected answer as two conversations that share a prompt."""

import re
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from tunetab.errors import TunetabError
from tunetab.text.conversations import (
    Conversation,
    complete,
    read_messages,
    read_prompt,
    read_row_tools,
    read_side,
    without_loss,
)
from tunetab.text.fields import MalformedError, read_list
from tunetab.text.messages import Message

# A whole conversation as one text, as Anthropic's HH-RLHF has it.
_TRANSCRIPT_TURN = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")


def read_pair(fields: Mapping[str, Any], *, default_system: str = "") -> Conversation:
    """`fields` are named as in `Columns`. Only what follows the shared messages carries loss."""
    chosen, rejected = (
        _read_whole(fields, side, default_system) for side in ("chosen", "rejected")
    )
    turns = enumerate(zip_longest(without_loss(chosen), without_loss(rejected)))
    shared = next((index for index, (one, other) in turns if one != other), None)
    if shared is None:
        raise TunetabError("The chosen and the rejected answer are the same.")
    if shared in (len(chosen), len(rejected)):
        raise TunetabError("One side only goes on where the other ends, so none is preferred.")
    for side in (chosen, rejected):
        if side[shared].role != "assistant" or not side[shared].trained:
            raise TunetabError(
                f"The two sides differ in their prompt (message {shared + 1}, {side[shared].role})."
            )
    prompt = without_loss(chosen[:shared])
    return Conversation(
        prompt + chosen[shared:], read_row_tools(fields), prompt + rejected[shared:]
    )


def _read_whole(fields: Mapping[str, Any], side: str, default_system: str) -> list[Message]:
    try:
        return complete(_with_prompt(fields, side), fields, default_system)
    except MalformedError:
        raise
    except TunetabError as error:
        raise TunetabError(f'With "{side}": {error}') from error


def _with_prompt(fields: Mapping[str, Any], side: str) -> list[Message]:
    prompt: list[Message] = []
    if "messages" in fields:
        prompt = read_messages(read_list(fields["messages"], subject='"messages"'))
        if side not in fields:
            return prompt
        if prompt and prompt[-1].role == "assistant":
            prompt.pop()  # the chosen answer, which both sides replace
    elif "prompt" in fields:
        prompt = read_prompt(fields)
    elif isinstance(fields[side], str):
        return _read_transcript(fields[side])
    answer = read_side(fields, side, role="assistant", after=len(prompt))
    # A side that does not open with an answer brings its own prompt.
    return answer if answer and answer[0].role != "assistant" else prompt + answer


def _read_transcript(text: str) -> list[Message]:
    before, *turns = _TRANSCRIPT_TURN.split(text)
    if before or not turns:
        raise TunetabError(
            'The row has no prompt. Add a column "prompt", or give each side as a conversation.'
        )
    spoken = zip(turns[::2], turns[1::2], strict=True)
    return read_messages([{"role": role, "content": content} for role, content in spoken])
