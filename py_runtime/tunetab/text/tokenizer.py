"""Text to ids and back, as Hugging Face `tokenizers` runs a tokenizer.json."""

import codecs
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec

from tunetab.errors import TunetabError
from tunetab.text import pipeline
from tunetab.text.added_tokens import TokenFinder, require_unicode, unquote
from tunetab.text.bpe import Bpe, BpeSpec
from tunetab.text.limits import LONGEST_WORD
from tunetab.text.patterns import UnsupportedTokenizerError

_CACHED_WORDS = 1 << 19
# A passage is the text between two added tokens. System prompts and earlier turns repeat.
_CACHED_PASSAGES = 1 << 12


class AddedToken(msgspec.Struct, frozen=True):
    id: int
    content: str
    special: bool = False
    normalized: bool = False
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False


class _File(msgspec.Struct):
    """Padding and truncation are not read: they are settings of whoever last used the file."""

    model: msgspec.Raw
    added_tokens: list[AddedToken] = []
    normalizer: dict[str, Any] | None = None
    pre_tokenizer: dict[str, Any] | None = None
    post_processor: dict[str, Any] | None = None
    decoder: dict[str, Any] | None = None


class _Config(msgspec.Struct):
    added_tokens_decoder: dict[int, dict[str, Any]] | None = None


def _configured_tokens(tokenizer_config: bytes) -> list[AddedToken]:
    try:
        listed = msgspec.json.decode(tokenizer_config, type=_Config).added_tokens_decoder or {}
        return [msgspec.convert(listed[i] | {"id": i}, AddedToken) for i in sorted(listed)]
    except (ValueError, RecursionError) as error:
        raise TunetabError(f"The model's tokenizer_config.json is damaged: {error}") from error


class _ModelKind(msgspec.Struct):
    type: str = "BPE"


class _Memo(dict[str, tuple[int, ...]]):
    """Looked up once a word, where lru_cache's bookkeeping would cost as much as the rest."""

    def __init__(self, encode: Callable[[str], tuple[int, ...]]) -> None:
        self._encode = encode

    def __missing__(self, word: str) -> tuple[int, ...]:
        if len(self) >= _CACHED_WORDS:
            self.clear()
        ids = self[word] = self._encode(word)
        return ids


class Tokenizer:
    """Gives the ids that `tokenizers` gives, or refuses the file and names the feature."""

    def __init__(self, tokenizer_json: bytes, tokenizer_config: bytes | None = None) -> None:
        """As transformers does, it adds the tokens that only tokenizer_config.json lists."""
        configured = _configured_tokens(tokenizer_config or b"{}")
        try:
            file = msgspec.json.decode(tokenizer_json, type=_File)
            known = {token.content for token in file.added_tokens}
            self.tokens_from_config = [token for token in configured if token.content not in known]
            file.added_tokens = file.added_tokens + self.tokens_from_config
            self._read(file)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise TunetabError(f"The model's tokenizer.json is damaged: {error}") from error
        except LookupError as error:
            raise TunetabError(f"The model's tokenizer.json lacks an entry: {error}") from error
        self._word_ids = _Memo(self._encode_word).__getitem__
        self._passage_ids = lru_cache(_CACHED_PASSAGES)(self._encode_passage)

    def _read(self, file: _File) -> None:
        kind = msgspec.json.decode(file.model, type=_ModelKind).type
        if kind != "BPE":
            raise UnsupportedTokenizerError(f"a {kind} model")
        self._normalizers = pipeline.read_normalizers(file.normalizer)
        self._splitters, self._byte_level = pipeline.read_splitters(file.pre_tokenizer)
        self._decode_token = pipeline.read_decoder(file.decoder)
        self.start_ids = pipeline.read_start_ids(file.post_processor)

        spec = msgspec.json.decode(file.model, type=BpeSpec)
        added = self.added_tokens = [token for token in file.added_tokens if token.content]
        _check_added_tokens(added, spec.vocab)
        self._bpe = Bpe(spec, special_ids={token.id for token in added if token.special})
        if self._bpe.word_starts and not self._byte_level:
            self._splitters.append(self._bpe.word_starts.split)

        # Added tokens are cut out of the text as given, or once it is normalised.
        self._early_ids = {t.content: t.id for t in added if not t.normalized}
        self._late_ids = {self._normalize(t.content): t.id for t in added if t.normalized}
        self._early, self._late = TokenFinder(self._early_ids), TokenFinder(self._late_ids)

        self._ids = spec.vocab | self._early_ids | self._late_ids
        self._tokens = dict(zip(self._ids.values(), self._ids, strict=True))
        self.vocab_size = max(self._tokens) + 1

    def encode(self, text: str) -> list[int]:
        """Special-token text becomes that token. No BOS is added: that is `start_ids`."""
        require_unicode(text)
        return self.encode_quoted(text)

    def encode_quoted(self, text: str) -> list[int]:
        """As `encode`, but what `TokenFinder.quote` hid is encoded as ordinary text."""
        pieces = self._early.split(text)
        ids = list(self._passage_ids(pieces[0]))
        for index in range(1, len(pieces), 2):
            ids.append(self._early_ids[pieces[index]])
            ids += self._passage_ids(pieces[index + 1])
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        """Special tokens are written out, and bytes that form no character become U+FFFD."""
        return b"".join(map(self.token_bytes, ids)).decode(errors="replace")

    def token_bytes(self, token_id: int) -> bytes:
        """Empty for an id without a token: models pad their embedding beyond the vocabulary."""
        return self._decode_token(self._tokens.get(token_id, ""))

    def token_id(self, token: str) -> int | None:
        return self._ids.get(token)

    def _normalize(self, text: str) -> str:
        for normalize in self._normalizers:
            text = normalize(text)
        return text

    def _encode_passage(self, passage: str) -> tuple[int, ...]:
        ids: list[int] = []
        for index, piece in enumerate(self._late.split(self._normalize(passage))):
            if index % 2:
                ids.append(self._late_ids[piece])
                continue
            words: Iterable[str] = [unquote(piece)]
            for split in self._splitters:
                words = filter(None, chain.from_iterable(map(split, words)))
            ids += chain.from_iterable(map(self._word_ids, words))
        return tuple(ids)

    def _encode_word(self, word: str) -> tuple[int, ...]:
        if len(word) > LONGEST_WORD:
            raise TunetabError(
                f"The text has a run of {len(word):,} characters without a break between words, "
                f"and the limit is {LONGEST_WORD:,}."
            )
        if self._byte_level:
            word = word.encode().decode("latin-1").translate(pipeline.BYTE_ALPHABET)
        return self._bpe.encode(word)


def _check_added_tokens(added: list[AddedToken], vocab: dict[str, int]) -> None:
    next_id = len(vocab)
    for token in added:
        for option in ("single_word", "lstrip", "rstrip"):
            if getattr(token, option):
                raise UnsupportedTokenizerError(f"{option} on the added token {token.content!r}")
        # `tokenizers` numbers added tokens itself, whatever the file says.
        if token.id != vocab.get(token.content, next_id):
            raise UnsupportedTokenizerError(f"an id out of sequence for {token.content!r}")
        next_id = max(next_id, token.id + 1)


class TextStream:
    """Turns ids into text as they arrive, holding back the bytes of an unfinished character."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def push(self, token_id: int) -> str:
        return self._decoder.decode(self._tokenizer.token_bytes(token_id))

    def flush(self) -> str:
        """Ends the text: a character left unfinished comes out as U+FFFD."""
        return self._decoder.decode(b"", final=True)
