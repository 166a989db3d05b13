"""The stages of a tokenizer.json around its model: normalising, splitting, BOS and decoding."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

from tunetab.text.patterns import Pattern, UnsupportedTokenizerError, class_members, read_regex

Stage = dict[str, Any]
Normalizer = Callable[[str], str]
Splitter = Callable[[str], list[str]]  # may return empty pieces

# What a ByteLevel stage splits by. It is built into `tokenizers`, not stored in the file.
_BYTE_LEVEL_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_COMPOSING = Pattern(lambda highest: f"[{class_members('composing', highest)}]+")
_BYTE_TOKEN = re.compile("<0x([0-9A-Fa-f]{2})>")


def _byte_alphabet() -> str:
    """A byte-level vocabulary spells visible bytes as themselves and the rest from U+0100 on."""
    hidden = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return "".join(chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256))


BYTE_ALPHABET = _byte_alphabet()
_BYTE_OF = {character: byte for byte, character in enumerate(BYTE_ALPHABET)}


def flatten_stages(stage: Stage | None, children: str) -> list[Stage]:
    if stage is None:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    return [leaf for child in stage[children] for leaf in flatten_stages(child, children)]


def _compose(text: str) -> str:
    """NFC as in `tokenizers`, whose tables are older than Python's: newer characters stay put."""
    if unicodedata.is_normalized("NFC", text):
        return text
    return _COMPOSING.compiled_for(text).sub(lambda run: unicodedata.normalize("NFC", run[0]), text)


def _replacer(stage: Stage) -> Normalizer:
    old, new = stage["pattern"].get("String"), stage["content"]
    if not old:
        raise UnsupportedTokenizerError(f"a Replace stage with the pattern {stage['pattern']}")
    return lambda text: text.replace(old, new)


def read_normalizers(normalizer: Stage | None) -> list[Normalizer]:
    steps: list[Normalizer] = []
    for stage in flatten_stages(normalizer, "normalizers"):
        if stage["type"] not in ("NFC", "Replace"):
            raise UnsupportedTokenizerError(f"the normalizer {stage['type']}")
        steps.append(_compose if stage["type"] == "NFC" else _replacer(stage))
    return steps


def _isolating(pattern: Pattern) -> Splitter:
    return lambda text: pattern.compiled_for(text).split(text)


def _read_split(stage: Stage) -> Splitter:
    behavior, literal = stage["behavior"], stage["pattern"].get("String")
    if behavior not in ("Isolated", "MergedWithPrevious") or stage["invert"] or literal == "":
        inverted = "an inverted" if stage["invert"] else "a"
        raise UnsupportedTokenizerError(f"{inverted} Split on {stage['pattern']} as {behavior}")
    isolate = _isolating(
        Pattern(lambda _: f"({re.escape(literal)})")
        if literal
        else read_regex(stage["pattern"]["Regex"])
    )

    def merge_with_previous(text: str) -> list[str]:
        pieces = isolate(text)  # text, match, text, ..., text
        return [*map(str.__add__, pieces[::2], pieces[1::2]), pieces[-1]]

    return isolate if behavior == "Isolated" else merge_with_previous


def _read_digits(stage: Stage) -> Splitter:
    repeat = "" if stage["individual_digits"] else "+"
    return _isolating(Pattern(lambda highest: f"([{class_members('digits', highest)}]{repeat})"))


def read_splitters(pre_tokenizer: Stage | None) -> tuple[list[Splitter], bool]:
    """The splitters in order, and whether words are then spelt in `BYTE_ALPHABET`."""
    splitters, byte_level = [], False
    for stage in flatten_stages(pre_tokenizer, "pretokenizers"):
        if byte_level:
            raise UnsupportedTokenizerError(f"the pre-tokenizer {stage['type']} after ByteLevel")
        match stage["type"]:
            case "Split":
                splitters.append(_read_split(stage))
            case "Digits":
                splitters.append(_read_digits(stage))
            case "ByteLevel":
                if stage["add_prefix_space"]:
                    raise UnsupportedTokenizerError("ByteLevel with add_prefix_space")
                if stage.get("use_regex", True):
                    splitters.append(_isolating(read_regex(_BYTE_LEVEL_WORDS)))
                byte_level = True
            case other:
                raise UnsupportedTokenizerError(f"the pre-tokenizer {other}")
    return splitters, byte_level


def read_start_ids(post_processor: Stage | None) -> list[int]:
    """The ids that go before a text: the BOS, if the model has one."""
    ids: list[int] = []
    for stage in flatten_stages(post_processor, "processors"):
        if stage["type"] == "ByteLevel":  # only adjusts offsets
            continue
        if stage["type"] != "TemplateProcessing":
            raise UnsupportedTokenizerError(f"the post-processor {stage['type']}")
        *before, last = stage["single"]
        if "Sequence" not in last:
            raise UnsupportedTokenizerError("a TemplateProcessing that adds tokens after the text")
        names = [piece["SpecialToken"]["id"] for piece in before]
        ids[:0] = [token_id for name in names for token_id in stage["special_tokens"][name]["ids"]]
    return ids


def _decode_byte_level(token: str) -> bytes:
    try:
        return bytes(map(_BYTE_OF.__getitem__, token))
    except KeyError:  # an added token, which is stored as plain text
        return token.encode()


def read_decoder(decoder: Stage | None) -> Callable[[str], bytes]:
    """From a token as the vocabulary spells it to the bytes that it stands for."""
    stages = flatten_stages(decoder, "decoders")
    kinds = [stage["type"] for stage in stages]
    if kinds == ["ByteLevel"]:
        return _decode_byte_level
    if kinds != ["Replace", "ByteFallback", "Fuse"]:
        raise UnsupportedTokenizerError(f"the decoder {' + '.join(kinds) or 'null'}")
    replace = _replacer(stages[0])

    def decode_with_fallback(token: str) -> bytes:
        byte = _BYTE_TOKEN.fullmatch(token)
        return bytes.fromhex(byte[1]) if byte else replace(token).encode()

    return decode_with_fallback
