"""What a model thinks aloud, apart from what it answers."""

from collections.abc import Mapping
from typing import NamedTuple

from tunetab.text.chat import ChatFormat

# What opens a block of reasoning, and what closes it: in Qwen, and in Gemma 4.
_TAGS = {"<think>": "</think>", "<|channel>thought": "<channel|>"}
_PROBE = [{"role": "user", "content": "Hello"}]


class Parts(NamedTuple):
    reasoning: str
    answer: str


def has_thinking_switch(chat: ChatFormat) -> bool:
    return chat.prompt_text(_PROBE, thinking=True) != chat.prompt_text(_PROBE, thinking=False)


def opens_reasoning(prompt_text: str) -> bool:
    """Qwen3.5's template writes the opening tag itself, and Qwen3's leaves it to the model."""
    return prompt_text.rstrip().endswith(tuple(_TAGS))


def split_reasoning(text: str, *, opened: bool = False) -> Parts:
    """`opened`: the prompt ended inside the block. One that is never closed is all reasoning."""
    opening = next((tag for tag in _TAGS if text.lstrip().startswith(tag)), "")
    if not (opened or opening):
        return Parts("", text)
    inside = text.lstrip().removeprefix(opening)
    closing = next((tag for tag in _TAGS.values() if tag in inside), "</think>")
    reasoning, _, answer = inside.partition(closing)
    return Parts(reasoning.strip(), answer.lstrip())


def with_thinking(params: Mapping[str, object], *, trained: bool) -> dict[str, object]:
    """As in training, unless `params` say otherwise. A constraint leaves no room for thinking."""
    constrained = params.get("grammar") or params.get("json_schema") is not None
    return {"enable_thinking": True, **params} if trained and not constrained else dict(params)
