"""A prompt in any of its forms, as token ids."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from tunetab.errors import TunetabError
from tunetab.models.config import ModelConfig
from tunetab.text.chat import ChatFormat

Messages = Sequence[Mapping[str, Any]]
# The mapping is a request, {"messages": [...]}.
Prompt = str | Sequence[int] | Messages | Mapping[str, Messages]


def first_turn(question: str, *, system: str | None) -> list[dict[str, Any]]:
    """A blank system prompt is none, as in the data."""
    opening = [{"role": "system", "content": system}] if system and system.strip() else []
    return [*opening, {"role": "user", "content": question}]


def unwrapped(prompt: Prompt) -> str | Sequence[int] | Messages:
    if not isinstance(prompt, Mapping):
        return prompt
    if list(prompt) != ["messages"]:
        raise TunetabError(f'A request has the one key "messages", not {list(prompt)}.')
    return prompt["messages"]


def prompt_ids(
    prompt: Prompt,
    chat: ChatFormat,
    config: ModelConfig,
    *,
    n_ctx: int,
    after: Sequence[int] = (),
    thinking: bool = False,
) -> list[int]:
    """Text and ids are taken as they are, and follow `after`. Messages are a whole conversation."""
    prompt = unwrapped(prompt)
    if isinstance(prompt, str):
        ids = [*after, *chat.tokenizer.encode(prompt)] if after else chat.raw_ids(prompt)
    elif isinstance(prompt, bytes) or not isinstance(prompt, Iterable):
        raise TunetabError(f"A prompt is text, messages or token ids, not {type(prompt).__name__}.")
    elif messages := [dict(item) for item in prompt if isinstance(item, Mapping)]:
        if len(messages) != len(prompt):
            raise TunetabError("A prompt is text, messages or token ids, and not a mixture.")
        ids = chat.prompt_ids(messages, thinking=thinking)
    else:
        ids = [*after, *token_ids(prompt, config.vocab_size)]
    if not ids:
        raise TunetabError("The prompt is empty.")
    if len(ids) > n_ctx:
        raise TunetabError(
            f"The prompt has {len(ids):,} tokens and the context holds {n_ctx:,} (the model "
            f"allows {config.max_positions:,}). Shorten the prompt or the conversation."
        )
    return ids


def token_ids(items: object, vocab_size: int) -> list[int]:
    """One id, or any number of them."""
    ids = []
    for item in items if isinstance(items, Iterable) else [items]:
        if not isinstance(item, Integral) or not 0 <= int(item) < vocab_size:
            raise TunetabError(f"{item!r} is not a token id from 0 to {vocab_size - 1}.")
        ids.append(int(item))
    return ids
