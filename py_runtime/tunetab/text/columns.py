"""Decides what each column is for: as mapped by hand, or where its name leaves no doubt."""

from collections.abc import Collection, Iterable
from typing import Annotated

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.bounds import Text
from tunetab.formats.settings import Settings, about
from tunetab.text.fields import MalformedError, list_keys, plain_key

MAPPING_ADVICE = (
    'Name the columns "prompt" and "completion" (or "messages", "text", "chosen" and "rejected"), '
    "or map them by hand: for the commands, as in --set 'datasets[0].columns.prompt=NAME'."
)

_NAMES = {
    "messages": ("messages", "conversations", "conversation"),
    "prompt": ("prompt", "instruction", "question"),
    "input": ("input", "context"),
    "completion": ("completion", "output", "answer", "response"),
    "chosen": ("chosen", "chosen_response", "response_chosen", "preferred_output"),
    "rejected": ("rejected", "rejected_response", "response_rejected", "non_preferred_output"),
    "history": ("history",),
    "system": ("system", "system_prompt", "system prompt"),
    "tools": ("tools", "functions"),
    "text": ("text",),
}
_PROMPT_PARTS = {"prompt", "input", "completion", "history"}
# Beside "text", these suggest that it is a prompt rather than a document.
_TARGETS = ("label", "target", "summary")

_Name = Text | None


class Columns(Settings, frozen=True, kw_only=True):
    """The column that holds each part of a row. Those left out are recognised by name."""

    messages: Annotated[_Name, about("Conversation", "The column with a list of messages.")] = None
    prompt: Annotated[_Name, about("Prompt", "The column with what the user says.")] = None
    input: Annotated[
        _Name, about("Passage", "A column that follows the prompt after an empty line.")
    ] = None
    completion: Annotated[_Name, about("Answer", "The column with the answer to learn.")] = None
    chosen: Annotated[_Name, about("Chosen answer", "The column with a pair's better answer.")] = (
        None
    )
    rejected: Annotated[
        _Name, about("Rejected answer", "The column with a pair's worse answer.")
    ] = None
    history: Annotated[
        _Name, about("History", "The column with earlier prompts and their answers.")
    ] = None
    system: Annotated[
        _Name, about("System prompt", "The column with each row's system prompt.")
    ] = None
    tools: Annotated[_Name, about("Tools", "The column with a list of tool definitions.")] = None
    text: Annotated[
        _Name, about("Raw text", "The column with text to learn without a template.")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        mapped = self.mapped()
        if (
            ("text" in mapped and len(mapped) > 1)
            or ("messages" in mapped and mapped.keys() & _PROMPT_PARTS)
            or {"completion", "chosen"} <= mapped.keys()
        ):
            raise TunetabError(
                f"columns maps {' and '.join(mapped)}, but a row is either messages, or a prompt "
                "with a completion or with a chosen and a rejected answer, or text."
            )
        if len(set(mapped.values())) < len(mapped):
            raise TunetabError("columns maps one column to two parts of a row.")

    def mapped(self) -> dict[str, str]:
        parts = msgspec.structs.asdict(self)
        return {part: plain_key(name) for part, name in parts.items() if name}


def count_known(names: Iterable[str], mapped: dict[str, str]) -> int:
    """How much a row of cells looks like a header."""
    known = {name for names in _NAMES.values() for name in names} | {*mapped.values()}
    return len(known.intersection(map(plain_key, names)))


def assign_columns(keys: Collection[str], mapped: dict[str, str]) -> dict[str, str]:
    """The key for each part. Raises MalformedError in doubt, TunetabError if a part is missing."""
    parts = _Assignment(keys, mapped).parts()
    for part in ("messages", "prompt", "completion", "chosen", "rejected", "text"):
        if part in parts and parts[part] not in keys:
            raise TunetabError(f'The row has no "{parts[part]}" (its keys: {list_keys(keys)}).')
    return {part: key for part, key in parts.items() if key in keys}


def likely_parts(keys: Collection[str], mapped: dict[str, str]) -> dict[str, str]:
    """For columns in doubt: the parts that are mapped, or that only one column's name suggests."""
    free = [key for key in keys if key not in mapped.values()]
    named = {part: [name for name in names if name in free] for part, names in _NAMES.items()}
    return {part: names[0] for part, names in named.items() if len(names) == 1} | mapped


class _Assignment:
    def __init__(self, keys: Collection[str], mapped: dict[str, str]) -> None:
        self._keys, self._mapped = keys, mapped
        self._free = [key for key in keys if key not in mapped.values()]
        # These two names together need no second thought, whatever else the row holds.
        self._is_plain = {"prompt", "completion"} <= {*self._free}

    def parts(self) -> dict[str, str]:
        """A part that the row's shape needs is there even if its key is not."""
        free, mapped = self._free, self._mapped
        if "text" in mapped:
            return self._find("text")
        if self._is_pair():
            return self._pair() | self._find("system", "tools")
        has_prompt = mapped.keys() & _PROMPT_PARTS or (
            self._is_plain and "messages" not in {*free, *mapped}
        )
        if not has_prompt and (parts := self._find("messages")):
            if "completion" in free and "messages" not in mapped:
                raise MalformedError('The row has both "messages" and "completion". Keep one.')
            return parts | self._find("system", "tools")
        if (answer := self._find("completion")) or self._find("prompt") or has_prompt:
            parts = self._prompt() | answer | self._find("system", "tools")
            if "text" in free and len(self._keys) == 2 and not (answer and "prompt" in parts):
                raise _in_doubt(self._keys, "'text' could be a document, a prompt or an answer")
            return {"prompt": "prompt", "completion": "completion"} | parts
        if parts := self._find("text"):
            if target := next((key for key in free if key in (*_TARGETS, "input")), None):
                raise _in_doubt(self._keys, f"'text' could be a document, or go with {target!r}")
            return parts
        raise _in_doubt(self._keys, "none is known as a prompt, an answer, messages or text")

    def _find(self, *parts: str) -> dict[str, str]:
        found = {}
        for part in parts:
            names = [name for name in _NAMES[part] if name in self._free]
            if part in self._mapped:
                names = [self._mapped[part]]
            if len(names) > 1 and not (self._is_plain or names[0] == "messages"):
                raise _in_doubt(self._keys, f"{names[0]!r} or {names[1]!r} could be the {part}")
            if names:
                found[part] = names[0]
        return found

    def _is_pair(self) -> bool:
        mapped = self._mapped
        if mapped.keys() & {"chosen", "rejected"}:
            return True
        if "completion" in mapped:
            return False
        sides = self._find("chosen", "rejected")
        # Beside an answer, a lone "chosen" or "rejected" is more likely a mark that someone made.
        if list(sides.values()) in (["chosen"], ["rejected"]):
            return not self._find("completion", "messages", "text")
        return bool(sides)

    def _pair(self) -> dict[str, str]:
        """Without "chosen", the row's answer or its conversation is the chosen side."""
        parts = {"rejected": "rejected"} | self._find("chosen", "rejected")
        if "chosen" not in parts and (answer := self._find("completion")):
            parts["chosen"] = answer["completion"]
        if not self._mapped.keys() & _PROMPT_PARTS and (messages := self._find("messages")):
            return parts | messages
        return {"chosen": "chosen"} | parts | self._prompt()

    def _prompt(self) -> dict[str, str]:
        mapped, parts = self._mapped, self._find("prompt")
        if not parts and "input" in self._free:
            parts["prompt"] = self._free.pop(self._free.index("input"))
        if parts.get("prompt") == "instruction" or "input" in mapped:
            parts |= self._find("input")
        elif not (self._is_plain or "prompt" in mapped) and (passage := self._find("input")):
            # Leaving out the passage that a question is about would change the task.
            why = f"{passage['input']!r} may belong in the prompt (columns.input)"
            raise _in_doubt(self._keys, why)
        if "history" in mapped or not self._is_plain:
            parts |= self._find("history")
        return parts


def _in_doubt(keys: Collection[str], why: str) -> MalformedError:
    return MalformedError(f"The columns are {list_keys(keys)}, and {why}. {MAPPING_ADVICE}")
