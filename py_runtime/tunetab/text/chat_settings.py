"""Gathers a model's chat template and end tokens from the files where models keep them."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from tunetab.errors import TunetabError
from tunetab.text.tokenizer import Tokenizer

FILE_NAMES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
)

_Shape = TypeVar("_Shape")


class ChatSettings(msgspec.Struct, frozen=True, kw_only=True):
    template: str | None
    named_tokens: dict[str, str]  # bos_token, eos_token and so on, for the template
    eos_ids: list[int]  # from every config, the tokenizer's own first


class _NamedTemplate(msgspec.Struct):
    name: str
    template: str


class _Templates(msgspec.Struct):
    chat_template: str | list[_NamedTemplate] | None = None


class _Ends(msgspec.Struct):
    eos_token_id: int | list[int] | None = None
    text_config: "_Ends | None" = None  # where multimodal checkpoints keep it

    def ids(self) -> list[int]:
        own = [self.eos_token_id] if isinstance(self.eos_token_id, int) else self.eos_token_id
        return [*(own or []), *(self.text_config.ids() if self.text_config else [])]


def read_chat_settings(
    files: Mapping[str, bytes], *, config: Mapping[str, Any], tokenizer: Tokenizer
) -> ChatSettings:
    named_tokens = {}
    for name in ("special_tokens_map.json", "tokenizer_config.json"):
        for key, value in _read_json(files, name, dict[str, Any]).items():
            token = value.get("content") if isinstance(value, dict) else value
            if key.endswith("_token") and isinstance(token, str):
                named_tokens[key] = token

    files = {**files, "config.json": msgspec.json.encode(config)}
    eos_ids = [
        tokenizer.token_id(named_tokens["eos_token"]) if "eos_token" in named_tokens else None,
        *_read_json(files, "generation_config.json", _Ends).ids(),
        *_read_json(files, "config.json", _Ends).ids(),
    ]
    return ChatSettings(
        template=_read_template(files) or None,
        named_tokens=named_tokens,
        eos_ids=[i for i in dict.fromkeys(eos_ids) if i is not None and tokenizer.token_bytes(i)],
    )


def _read_json(files: Mapping[str, bytes], name: str, shape: type[_Shape]) -> _Shape:
    try:
        return msgspec.json.decode(files.get(name, b"{}"), type=shape)
    except (ValueError, RecursionError) as error:
        raise TunetabError(f"The model's {name} is damaged: {error}") from error


def _read_template(files: Mapping[str, bytes]) -> str | None:
    if "chat_template.jinja" in files:
        try:
            return files["chat_template.jinja"].decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise TunetabError(f"The model's chat_template.jinja is damaged: {error}") from error
    found = (
        _read_json(files, "tokenizer_config.json", _Templates).chat_template
        or _read_json(files, "chat_template.json", _Templates).chat_template
    )
    if not isinstance(found, list):
        return found
    by_name = {entry.name: entry.template for entry in found}
    if "default" not in by_name:
        raise TunetabError(f"None of the model's chat templates is the default: {list(by_name)}.")
    return by_name["default"]
