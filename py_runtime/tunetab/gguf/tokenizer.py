"""The tokenizer files that a GGUF file's vocabulary and template were taken from."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Any

import msgspec
from msgspec import field

from tunetab.errors import TunetabError
from tunetab.gguf.config import Header, refuse


class TokenType(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


PREFIX = "tokenizer.ggml."
SPACE = "\u2581"  # how SentencePiece spells a space
SPACE_REPLACER = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}

# A file names one end token, where generation_config.json listed several. These end a text in
# every model that has them; the end of a turn is found in the template.
_ENDS = ("<|endoftext|>", "<|end_of_text|>", "<|eom_id|>", "<eos>")
# Converters have marked these as ordinary tokens.
_GEMMA_TURNS = ("<start_of_turn>", "<end_of_turn>")
_SPECIAL = (TokenType.CONTROL, TokenType.UNKNOWN)

Stage = dict[str, Any]
TokenId = Annotated[int, msgspec.Meta(ge=0)] | None


@dataclass(frozen=True, kw_only=True)
class _Family:
    """What the name in tokenizer.ggml.pre stands for."""

    splitters: list[Stage]
    nfc: bool = False
    whole_words: bool = False
    adds_bos: bool = False  # where the file does not say


def _words(*, marks: str = "", digits: str = "") -> list[Stage]:
    letters = rf"[\p{{L}}{marks}]" if marks else r"\p{L}"
    alternatives = [
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)",
        rf"[^\r\n\p{{L}}\p{{N}}]?{letters}+",
        rf"\p{{N}}{digits}",
        rf" ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*",
        r"\s*[\r\n]+|\s+(?!\S)|\s+",
    ]
    split = {"type": "Split", "behavior": "Isolated", "invert": False}
    return [
        split | {"pattern": {"Regex": "|".join(alternatives)}},
        _BYTE_LEVEL | {"use_regex": False},
    ]


_GPT2_WORDS = _BYTE_LEVEL | {"use_regex": True}
_LLAMA3 = _Family(splitters=_words(digits="{1,3}"), whole_words=True, adds_bos=True)
_QWEN2 = _Family(splitters=_words(), nfc=True)
FAMILIES = {
    "gpt-2": _Family(splitters=[_GPT2_WORDS]),
    "smollm": _Family(splitters=[{"type": "Digits", "individual_digits": True}, _GPT2_WORDS]),
    "llama-bpe": _LLAMA3,
    "llama3": _LLAMA3,
    "llama-v3": _LLAMA3,
    "qwen2": _QWEN2,
    "deepseek-r1-qwen": _QWEN2,
    "qwen35": _Family(splitters=_words(marks=r"\p{M}"), nfc=True),
}


class TokenizerKeys(msgspec.Struct, kw_only=True):
    model: str
    pre: str = ""
    tokens: list[str]
    token_type: list[int]
    scores: list[float] = []
    merges: list[str] = []
    bos_token_id: TokenId = None
    eos_token_id: TokenId = None
    eot_token_id: TokenId = None
    eom_token_id: TokenId = None
    eos_token_ids: list[Annotated[int, msgspec.Meta(ge=0)]] = []  # Ollama's key for all of them
    unknown_token_id: TokenId = None
    padding_token_id: TokenId = None
    add_bos_token: bool | None = None
    add_space_prefix: bool | None = None
    nfc: bool | None = field(name="normalizer.nfc", default=None)

    def named_ids(self) -> dict[str, int]:
        """By their names in tokenizer_config.json. llama.cpp, too, ignores an id out of range."""
        ids = {
            "bos_token": self.bos_token_id,
            "eos_token": self.eos_token_id,
            "unk_token": self.unknown_token_id,
            "pad_token": self.padding_token_id,
        }
        return {name: i for name, i in ids.items() if i is not None and i < len(self.tokens)}


# Each changes the ids of a text unless it is absent, false or empty.
_UNSUPPORTED = (
    "add_eos_token",
    "add_space_prefix",
    "remove_extra_whitespaces",
    "precompiled_charsmap",
    "normalizer.lowercase",
    "normalizer.strip_accents",
)


def make_text_files(header: Header) -> dict[str, bytes]:
    keys = _read_keys(header)
    if keys.model == "gpt2":
        family = FAMILIES[keys.pre]
        vocab = _vocabulary(header, keys)
        tokenizer, adds_bos = _byte_level(keys, family, vocab), family.adds_bos
    else:
        _restore_sentencepiece(keys)
        vocab = _vocabulary(header, keys)
        tokenizer, adds_bos = _sentencepiece(keys, vocab), True

    named = {name: keys.tokens[i] for name, i in keys.named_ids().items()}
    added = _added_tokens(keys)
    tokenizer |= {"version": "1.0", "added_tokens": added, "post_processor": None}
    if adds_bos if keys.add_bos_token is None else keys.add_bos_token:
        if named.get("bos_token") not in vocab:
            refuse(header, f"{PREFIX}bos_token_id", "though its texts start with that token")
        tokenizer["post_processor"] = _starting_with(named["bos_token"], vocab[named["bos_token"]])
    ends = [keys.eos_token_id, keys.eot_token_id, keys.eom_token_id, *keys.eos_token_ids]
    ends += [token["id"] for token in added if token["special"] and token["content"] in _ENDS]
    end_ids = [i for i in dict.fromkeys(ends) if i is not None and i < len(keys.tokens)]

    contents = {
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", **named},
        "generation_config.json": {"eos_token_id": end_ids},
    }
    files = {name: msgspec.json.encode(content) for name, content in contents.items()}
    if template := header.metadata.get("tokenizer.chat_template"):
        if not isinstance(template, str):
            refuse(header, "tokenizer.chat_template", "which is not text")
        files["chat_template.jinja"] = template.encode()
    return files


def check_tokenizer(header: Header) -> None:
    """Refuses a kind of tokenizer as `make_text_files` would, without building it."""
    _read_keys(header)


def _read_keys(header: Header) -> TokenizerKeys:
    own = {k.removeprefix(PREFIX): v for k, v in header.metadata.items() if k.startswith(PREFIX)}
    if own.get("model") not in ("gpt2", "llama"):
        refuse(header, f"{PREFIX}model", "and Tunetab reads gpt2 and llama")
    for key in _UNSUPPORTED:
        if own.get(key):
            refuse(header, PREFIX + key)
    try:
        keys = msgspec.convert(own, TokenizerKeys)
    except msgspec.ValidationError as error:
        reason = str(error).replace("`$.", f"`{PREFIX}")
        raise TunetabError(f"The tokenizer of {header.path} cannot be used: {reason}") from error
    for key in ("token_type", *(["scores"] if keys.model == "llama" else [])):
        if (count := len(getattr(keys, key))) != len(keys.tokens):
            raise TunetabError(
                f"{header.path} has {len(keys.tokens):,} tokens and {count:,} {PREFIX}{key}."
            )
    if keys.model == "gpt2" and keys.pre not in FAMILIES:
        refuse(header, f"{PREFIX}pre", f"and Tunetab splits text for {', '.join(FAMILIES)}")
    if keys.model == "gpt2" and not keys.merges:
        raise TunetabError(f"{header.path} lacks {PREFIX}merges.")
    is_gemma = header.metadata.get("general.architecture") == "gemma3"
    if keys.model == "llama" and keys.add_space_prefix is None and not is_gemma:
        raise TunetabError(
            f"{header.path} has a SentencePiece tokenizer that puts a space before each text "
            f"({PREFIX}add_space_prefix is not false), which is not supported."
        )
    return keys


def _vocabulary(header: Header, keys: TokenizerKeys) -> dict[str, int]:
    """With the added tokens, because `tokenizers` renumbers any that are not in it."""
    vocab: dict[str, int] = {}
    for index, (token, kind) in enumerate(zip(keys.tokens, keys.token_type, strict=True)):
        # The converter invents a token for each spare row of the embedding.
        if kind != TokenType.NORMAL and token == f"[PAD{index}]":
            continue
        if vocab.setdefault(token, index) != index:
            raise TunetabError(
                f"{header.path} has the token {token[:100]!r} twice, as {vocab[token]} and {index}."
            )
    return vocab


def _added_tokens(keys: TokenizerKeys) -> list[dict[str, Any]]:
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return [
        plain | {"id": index, "content": token, "special": kind in _SPECIAL}
        for index, (token, kind) in enumerate(zip(keys.tokens, keys.token_type, strict=True))
        if kind in (*_SPECIAL, TokenType.USER_DEFINED) and token != f"[PAD{index}]"
    ]


def _starting_with(bos: str, bos_id: int) -> Stage:
    def part(text: str, type_id: int) -> list[Stage]:
        return [
            {"SpecialToken": {"id": bos, "type_id": type_id}},
            {"Sequence": {"id": text, "type_id": type_id}},
        ]

    return {
        "type": "TemplateProcessing",
        "single": part("A", 0),
        "pair": part("A", 0) + part("B", 1),
        "special_tokens": {bos: {"id": bos, "ids": [bos_id], "tokens": [bos]}},
    }


def _byte_level(keys: TokenizerKeys, family: _Family, vocab: dict[str, int]) -> Stage:
    nfc = family.nfc if keys.nfc is None else keys.nfc
    model = {"type": "BPE", "ignore_merges": family.whole_words}
    return {
        "normalizer": {"type": "NFC"} if nfc else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": family.splitters},
        "decoder": _GPT2_WORDS,
        "model": model | {"vocab": vocab, "merges": keys.merges},
    }


def _restore_sentencepiece(keys: TokenizerKeys) -> None:
    """The converter respells the spaces of added tokens and overwrites their score of 0."""
    for index, token in enumerate(keys.tokens):
        if token in _GEMMA_TURNS:
            keys.token_type[index] = TokenType.CONTROL
        if keys.token_type[index] in (*_SPECIAL, TokenType.USER_DEFINED):
            keys.tokens[index], keys.scores[index] = token.replace(" ", SPACE), 0.0


def _sentencepiece(keys: TokenizerKeys, vocab: dict[str, int]) -> Stage:
    """As transformers converts Gemma's: every way to make a token is a merge, the best first."""
    lengths = set(map(len, vocab))  # keeps one very long token from taking quadratic time
    ranked = [
        (-keys.scores[index], -cut, cut - len(token), index, token[:cut], token[cut:])
        for token, index in vocab.items()
        for cut in range(1, len(token))
        if cut in lengths and token[:cut] in vocab and token[cut:] in vocab
    ]
    ranked.sort()
    unknown = keys.named_ids().get("unk_token")
    model = {"type": "BPE", "byte_fallback": True, "fuse_unk": True}
    return {
        "normalizer": SPACE_REPLACER,
        "pre_tokenizer": None,
        "decoder": {
            "type": "Sequence",
            "decoders": [
                {"type": "Replace", "pattern": {"String": SPACE}, "content": " "},
                {"type": "ByteFallback"},
                {"type": "Fuse"},
            ],
        },
        "model": model
        | {
            "unk_token": None if unknown is None else keys.tokens[unknown],
            "vocab": vocab,
            "merges": [merge[-2:] for merge in ranked],
        },
    }
