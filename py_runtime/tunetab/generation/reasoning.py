"""What a model thinks aloud, apart from what it answers."""

from typing import NamedTuple

from tunetab.text.chat import ChatFormat

_OPEN, _CLOSE = "<think>", "</think>"
_PROBE = [{"role": "user", "content": "Hello"}]


class Parts(NamedTuple):
    reasoning: str
    answer: str


def has_thinking_switch(chat: ChatFormat) -> bool:
    return chat.prompt_text(_PROBE, thinking=True) != chat.prompt_text(_PROBE, thinking=False)


def opens_reasoning(prompt_text: str) -> bool:
    """Qwen3.5's template writes the opening tag itself, and Qwen3's leaves it to the model."""
    return prompt_text.rstrip().endswith(_OPEN)


def split_reasoning(text: str, *, opened: bool = False) -> Parts:
    """`opened`: the prompt ended inside the block. One that is never closed is all reasoning."""
    if not opened:
        if not text.lstrip().startswith(_OPEN):
            return Parts("", text)
        text = text.lstrip().removeprefix(_OPEN)
    reasoning, _, answer = text.partition(_CLOSE)
    return Parts(reasoning.strip(), answer.lstrip())
