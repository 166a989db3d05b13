"""The keys that hold a tokenizer in a GGUF file: the reverse of `gguf.tokenizer`."""

from typing import Any, NoReturn

import msgspec

from tunetab.errors import TunetabError
from tunetab.export.chat_files import ExportedChat
from tunetab.gguf.tokenizer import (
    FAMILIES,
    PREFIX,
    SPACE,
    SPACE_REPLACER,
    Stage,
    TokenizerKeys,
    TokenType,
)
from tunetab.text.bpe import BpeSpec
from tunetab.text.pipeline import flatten_stages

_BYTE_TOKENS = frozenset(f"<0x{byte:02X}>" for byte in range(256))


class _File(msgspec.Struct):
    model: BpeSpec
    normalizer: Stage | None = None
    pre_tokenizer: Stage | None = None


def _refuse(reason: str) -> NoReturn:
    raise TunetabError(
        f"llama.cpp would turn text into other tokens than this model was trained on: {reason}. "
        "Export it as a merged model for transformers."
    )


def vocabulary_metadata(chat: ExportedChat, size: int) -> dict[str, Any]:
    """`size` is the rows of the embedding, each of which must have a token."""
    file = msgspec.json.decode(chat.files["tokenizer.json"], type=_File)
    tokenizer = chat.format.tokenizer
    if tokenizer.vocab_size > size:
        # As Gemma's <image_soft_token>, for which its smallest models have no row.
        file.model.vocab = {token: i for token, i in file.model.vocab.items() if i < size}
    tokens, types = [f"[PAD{index}]" for index in range(size)], [TokenType.UNUSED] * size
    for token, index in file.model.vocab.items():
        tokens[index], types[index] = token, TokenType.NORMAL
    for added in tokenizer.added_tokens:
        if added.id < size:
            tokens[added.id] = added.content
            control = added.special or added.id in chat.stop_ids
            types[added.id] = TokenType.CONTROL if control else TokenType.USER_DEFINED

    named = {name: tokenizer.token_id(text) for name, text in chat.settings.named_tokens.items()}
    # llama.cpp has three keys for the tokens that end an answer, and Ollama a list.
    ends = chat.stop_ids
    others = sorted(ends[1:], key=lambda token: token != chat.format.answer_end_id)
    keys = TokenizerKeys(
        model="",
        tokens=tokens,
        token_type=list(types),
        bos_token_id=named.get("bos_token") if chat.bos_id is None else chat.bos_id,
        add_bos_token=chat.bos_id is not None,
        eos_token_id=ends[0],
        eot_token_id=others[0] if others else None,
        eom_token_id=others[1] if others[1:] else None,
        eos_token_ids=ends,
        unknown_token_id=named.get("unk_token"),
        padding_token_id=named.get("pad_token"),
    )
    (_as_sentencepiece if file.model.byte_fallback else _as_byte_level)(keys, file)
    fields = ((x.encode_name, getattr(keys, x.name)) for x in msgspec.structs.fields(keys))
    metadata = {PREFIX + key: value for key, value in fields if value not in (None, [])}
    return metadata | {"tokenizer.chat_template": chat.template}


def _splitting(stages: list[Stage]) -> list[Stage]:
    """Without what has no bearing on the ids, and with the default that older files leave out."""
    return [{"use_regex": True} | stage | {"trim_offsets": None} for stage in stages]


def _as_byte_level(keys: TokenizerKeys, file: _File) -> None:
    splitting = _splitting(flatten_stages(file.pre_tokenizer, "pretokenizers"))
    names = (name for name, x in FAMILIES.items() if _splitting(x.splitters) == splitting)
    keys.model, keys.pre = "gpt2", next(names, "")
    if not keys.pre:
        _refuse(f"its tokenizer splits words as none of {', '.join(FAMILIES)} does")
    normalizers = flatten_stages(file.normalizer, "normalizers")
    if normalizers not in ([], [{"type": "NFC"}]):
        _refuse("its tokenizer rewrites text before it splits it")
    if bool(normalizers) != FAMILIES[keys.pre].nfc:
        keys.nfc = bool(normalizers)
    keys.merges = [x if isinstance(x, str) else " ".join(x) for x in file.model.merges]


def _as_sentencepiece(keys: TokenizerKeys, file: _File) -> None:
    """Of two neighbouring pieces, llama.cpp joins first those whose token has the best score."""
    if flatten_stages(file.normalizer, "normalizers") != [SPACE_REPLACER]:
        _refuse("its tokenizer does not treat spaces as Gemma's does")
    keys.model, keys.pre, keys.add_space_prefix = "llama", "default", False
    merges, vocab = file.model.merges, file.model.vocab
    keys.scores = [-float(len(merges))] * len(keys.tokens)
    for rank in reversed(range(len(merges))):
        merge = merges[rank]
        made = merge.replace(" ", "") if isinstance(merge, str) else "".join(merge)
        if made in vocab:
            keys.scores[vocab[made]] = -float(rank)
    _merge_whitespace_runs(keys, vocab)
    for index, token in enumerate(keys.tokens):
        if token in _BYTE_TOKENS:
            keys.token_type[index] = TokenType.BYTE
        elif token == file.model.unk_token:
            keys.token_type[index], keys.unknown_token_id = TokenType.UNKNOWN, index
        elif keys.token_type[index] == TokenType.USER_DEFINED:
            # llama.cpp finds these in the text as typed, before it respells the spaces.
            keys.tokens[index] = token.replace(SPACE, " ")


def _merge_whitespace_runs(keys: TokenizerKeys, vocab: dict[str, int]) -> None:
    """Gemma has an added token for each run of newlines, tabs or spaces. Ollama would cut out the
    shortest first, so they become ordinary tokens wherever merging gives the same ids."""
    added = [i for i, kind in enumerate(keys.token_type) if kind == TokenType.USER_DEFINED]
    for character in "\n\t" + SPACE:
        runs = {keys.tokens[i]: i for i in added if not keys.tokens[i].strip(character)}
        if not runs:
            continue
        shortest, longest = min(runs), max(runs)
        reachable = all(character * count in vocab for count in range(1, len(longest) + 1))
        if reachable and not any(shortest in token for token in vocab.keys() - runs.keys()):
            for token, index in runs.items():
                keys.token_type[index] = TokenType.NORMAL
                if character != SPACE:  # typed spaces are merged in the original too
                    keys.scores[index] = float(len(token))
