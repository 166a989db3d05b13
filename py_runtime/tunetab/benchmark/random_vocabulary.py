"""A made-up tokenizer of a real model's size, so that a grammar has as many tokens to judge."""

import string

import msgspec
import numpy as np

from tunetab.text.chat import ChatFormat
from tunetab.text.pipeline import BYTE_ALPHABET

_END = "<|endoftext|>"
# Each kind of token: its characters, its most characters, and its share of the vocabulary.
_KINDS = [
    (string.ascii_lowercase, 11, 0.7),
    (string.ascii_letters, 8, 0.1),
    ("".join(map(chr, range(0x4E00, 0x5E00))), 3, 0.15),
    (string.digits, 3, 0.01),
    (string.punctuation + " \n", 3, 0.04),
]


def random_chat_format(vocab_size: int) -> ChatFormat:
    """Every byte, then random words, half of them after a space, and one end token."""
    random = np.random.default_rng(0)
    tokens = dict.fromkeys(bytes([byte]) for byte in range(256))
    while len(tokens) < vocab_size:
        words = []
        for characters, longest, share in _KINDS:
            count = int(share * vocab_size) + 1
            letters = random.choice(list(characters), (count, longest)).view(f"U{longest}")
            lengths, spaces = random.integers((1, 0), (longest + 1, 2), (count, 2)).T.tolist()
            drawn = zip(letters.ravel().tolist(), lengths, spaces, strict=True)
            words += [(" " * space + word[:length]).encode() for word, length, space in drawn]
        tokens |= dict.fromkeys(words[index] for index in random.permutation(len(words)))
    spelt = (token.decode("latin-1").translate(BYTE_ALPHABET) for token in tokens)
    end_id = vocab_size - 1
    tokenizer = {
        "model": {"vocab": dict(zip(spelt, range(end_id), strict=False)), "merges": []},
        "added_tokens": [{"id": end_id, "content": _END, "special": True}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "decoder": {"type": "ByteLevel"},
    }
    files = {"tokenizer.json": msgspec.json.encode(tokenizer)}
    return ChatFormat(files, config={"eos_token_id": end_id})
