"""Decides what each column is for: as mapped by hand, or where its name leaves no doubt."""

from collections.abc import Collection, Iterable
from typing import Annotated

import msgspec
from msgspec import Meta

from tunetab.errors import TunetabError
from tunetab.formats.settings import Settings
from tunetab.text.fields import MalformedError, list_keys, plain_key

_Name = Annotated[str, Meta(min_length=1)]

MAPPING_ADVICE = (
    'Name the columns "prompt" and "completion" (or "messages", or "text"), or map them for the '
    "commands, as in --set 'datasets[0].columns.prompt=NAME'."
)

_NAMES = {
    "messages": ("messages", "conversations", "conversation"),
    "prompt": ("prompt", "instruction", "question"),
    "input": ("input", "context"),
    "completion": ("completion", "output", "answer", "response"),
    "history": ("history",),
    "system": ("system", "system_prompt", "system prompt"),
    "tools": ("tools", "functions"),
    "text": ("text",),
}
_PAIR_PARTS = {"prompt", "input", "completion", "history"}
# Beside "text", these suggest that it is a prompt rather than a document.
_TARGETS = ("label", "target", "summary")


class Columns(Settings, frozen=True, kw_only=True):
    """The column that holds each part of a row. Those left out are recognised by name."""

    messages: _Name | None = None
    prompt: _Name | None = None
    input: _Name | None = None  # follows the prompt after an empty line
    completion: _Name | None = None
    history: _Name | None = None
    system: _Name | None = None
    tools: _Name | None = None
    text: _Name | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        mapped = self.mapped()
        if ("text" in mapped and len(mapped) > 1) or (
            "messages" in mapped and mapped.keys() & _PAIR_PARTS
        ):
            raise TunetabError(
                f"datasets[0].columns maps {' and '.join(mapped)}, but a row is either messages, "
                "or a prompt and a completion, or text."
            )
        if len(set(mapped.values())) < len(mapped):
            raise TunetabError("datasets[0].columns maps one column to two parts of a row.")

    def mapped(self) -> dict[str, str]:
        parts = msgspec.structs.asdict(self)
        return {part: plain_key(name) for part, name in parts.items() if name}


def count_known(names: Iterable[str], mapped: dict[str, str]) -> int:
    """How much a row of cells looks like a header."""
    known = {name for names in _NAMES.values() for name in names} | {*mapped.values()}
    return len(known.intersection(map(plain_key, names)))


def assign_columns(keys: Collection[str], mapped: dict[str, str]) -> dict[str, str]:
    """The key for each part. Raises MalformedError in doubt, TunetabError if a part is missing."""
    free = [key for key in keys if key not in mapped.values()]

    # These two names together need no second thought, whatever else the row holds.
    is_plain_pair = {"prompt", "completion"} <= {*free}

    def find(*parts: str) -> dict[str, str]:
        found = {}
        for part in parts:
            names = [mapped[part]] if part in mapped else [n for n in _NAMES[part] if n in free]
            if len(names) > 1 and not (is_plain_pair or names[0] == "messages"):
                raise _in_doubt(keys, f"{names[0]!r} or {names[1]!r} could be the {part}")
            if names:
                found[part] = names[0]
        return found

    is_pair = mapped.keys() & _PAIR_PARTS or (is_plain_pair and "messages" not in {*free, *mapped})
    if "text" in mapped:
        parts = find("text")
    elif not is_pair and (parts := find("messages")):
        if "completion" in free and "messages" not in mapped:
            raise MalformedError('The row has both "messages" and "completion". Keep one.')
        parts |= find("system", "tools")
    elif (parts := find("prompt", "completion")) or is_pair:
        if "prompt" not in parts and "input" in free:
            parts["prompt"] = free.pop(free.index("input"))
        if parts.get("prompt") == "instruction" or "input" in mapped:
            parts |= find("input")
        elif not (is_plain_pair or "prompt" in mapped) and (passage := find("input")):
            # Leaving out the passage that a question is about would change the task.
            why = f"{passage['input']!r} may belong in the prompt (datasets[0].columns.input)"
            raise _in_doubt(keys, why)
        if "history" in mapped or not is_plain_pair:
            parts |= find("history")
        parts |= find("system", "tools")
        if "text" in free and not {"prompt", "completion"} <= parts.keys() and len(keys) == 2:
            raise _in_doubt(keys, "'text' could be a document, a prompt or an answer")
        parts = {"prompt": "prompt", "completion": "completion"} | parts
    elif parts := find("text"):
        if target := next((key for key in free if key in (*_TARGETS, "input")), None):
            raise _in_doubt(keys, f"'text' could be a document, or go with {target!r}")
    else:
        raise _in_doubt(keys, "none is known as a prompt, an answer, messages or text")

    for part in ("messages", "prompt", "completion", "text"):
        if part in parts and parts[part] not in keys:
            raise TunetabError(f'The row has no "{parts[part]}" (its keys: {list_keys(keys)}).')
    return {part: key for part, key in parts.items() if key in keys}


def _in_doubt(keys: Collection[str], why: str) -> MalformedError:
    return MalformedError(f"The columns are {list_keys(keys)}, and {why}. {MAPPING_ADVICE}")
