"""The second prompt of classifier-free guidance."""

from collections.abc import Mapping, Sequence

from tunetab.errors import TunetabError
from tunetab.generation.completion import CompletionParams
from tunetab.text.chat import ChatFormat


def negative_ids(
    prompt: str | Sequence[object], ids: Sequence[int], params: CompletionParams, chat: ChatFormat
) -> list[int] | None:
    """What to steer away from, or None without guidance. `ids` are those of `prompt`.

    In a conversation the negative prompt stands in for the last user message, so that the two
    sequences differ in nothing else. Otherwise it is raw text.
    """
    if params.guidance_scale == 1:
        return None
    messages = [dict(item) for item in prompt if isinstance(item, Mapping)]
    if not messages:
        # A model needs some token to continue from, and not every one has a BOS.
        return chat.raw_ids(params.negative_prompt) or list(ids[-1:])
    asked = [message for message in messages if message.get("role") == "user"]
    if not asked:
        raise TunetabError("guidance_scale needs a user message for negative_prompt to replace.")
    asked[-1]["content"] = params.negative_prompt
    return chat.prompt_ids(messages, thinking=params.enable_thinking)
