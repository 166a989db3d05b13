"""Small trained tokenizers with the structure of each model family, and real chat templates."""

import json
import random
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from tunetab.text.chat import ChatFormat

FAMILIES = ("qwen3", "qwen3_5", "llama3", "gemma3")

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?"
_SPACES = r"[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_WORDS = {
    "qwen3": _CONTRACTIONS + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+" + _SPACES,
    "qwen3_5": _CONTRACTIONS + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+" + _SPACES,
    "llama3": _CONTRACTIONS + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+" + _SPACES,
}

FRAGMENTS = [
    *"the The answer is user assistant model system unmergeable naïve Straße İstanbul".split(" "),  # noqa: SIM905
    *["'s", "'S", "'RE", "'re", "'Ll", "'ſ", "’t", "'", "''", "'d"],
    *[" ", " ", " ", " ", "  ", "    ", " " * 17, "\t", "\n", "\n\n", "\r\n", "\r", " \n"],
    *["\x0b", "\x0c", "\x1c", "\x1f", "\x85", "\xa0", "\u2003", "\u2028", "\u3000", "\u180e"],
    *["\x00", "\x04", "\x7f", "\xad", "\ufeff", "\u200b", "\ufffd", "▁", "Ġ", "\U0010ffff"],
    *["0", "7", "42", "2024", "1234567", "3.14", "٣٤٥", "²½", "Ⅷ", "१२३", "一二三", "𝟘𝟙"],
    *["def f(x):", "return", "x += 1;", "{}", "</div>", "> </", "->", "...", "a_b", "\\n", "#!/"],
    *["é", "e\u0301", "\u0301", "a\u0323\u0307", "a\u0307\u0323", "\u212b", "ﬁ", "\u0338"],
    *["Привет", "γειά", "שָׁלוֹם", "مَرْحَبًا", "नमस्ते", "क़", "สวัสดี", "வணக்கம்", "你好", "。"],
    *["こんにちは", "か\u3099", "한국어", "\u1112\u1161\u11ab", "\u11a8", "𠮷", "ꙮ"],
    # Younger than the Unicode tables of one library or another.
    *["\u1df9", "\u0d3b", "\U00011935\U00011930", "\U000105d2\u0307", "\U00010d41", "\u1c89"],
    *["😀", "🧪", "👩\u200d👩\u200d👧", "👍🏽", "🇯🇵", "❤\ufe0f", "1\ufe0f\u20e3"],
    *["<|im_end|>", "<|eot_id|>", "<end_of_turn>", "<think>", "</think>", "<|", "|>", "<0x41>"],
]


def random_texts(count, *, seed, fragments=FRAGMENTS, longest=24):
    rng = random.Random(seed)
    return ["".join(rng.choices(fragments, k=rng.randint(0, longest))) for _ in range(count)]


def _train(tokenizer, corpus, **options):
    trainer = trainers.BpeTrainer(vocab_size=1500, show_progress=False, **options)
    tokenizer.train_from_iterator(corpus, trainer)


def _add_bos(tokenizer, bos):
    special = [(bos, tokenizer.token_to_id(bos))]
    return processors.TemplateProcessing(single=f"{bos} $A", special_tokens=special)


def _byte_level(family):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_WORDS[family]), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    _train(tokenizer, random_texts(400, seed=1), initial_alphabet=alphabet)
    return tokenizer


def _qwen(family):
    tokenizer = _byte_level(family)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in ("<think>", "</think>")])
    return tokenizer


def _with_every_split(vocab):
    """Vocabularies converted from tiktoken or SentencePiece list each way to make a token."""
    return [
        (token[:cut], token[cut:])
        for token in sorted(vocab, key=vocab.get)
        for cut in range(1, len(token))
        if token[:cut] in vocab and token[cut:] in vocab
    ]


def _llama():
    tokenizer = _byte_level("llama3")
    vocab = tokenizer.get_vocab()
    merges = _with_every_split(vocab)
    vocab["Ġzyzzyva"] = len(vocab)  # no merge leads here: only ignore_merges finds it
    tokenizer.model = models.BPE(vocab, merges, ignore_merges=True)
    names = ["begin_of_text", "end_of_text", "start_header_id", "end_header_id", "eot_id"]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(), _add_bos(tokenizer, "<|begin_of_text|>")]
    )
    return tokenizer


def _gemma():
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<start_of_turn>", "<end_of_turn>"]
    runs = [character * count for character in "\n▁" for count in range(2, 9)]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    corpus = random_texts(600, seed=1, fragments=[f for f in FRAGMENTS if "<0x" not in f])
    _train(tokenizer, corpus, limit_alphabet=120, max_token_length=16)
    learnt = tokenizer.get_vocab()
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    tokens = dict.fromkeys([*special, "\n", *runs, *fallback, *sorted(learnt, key=learnt.get)])
    vocab = {token: index for index, token in enumerate(tokens)}
    tokenizer.model = models.BPE(
        vocab, _with_every_split(vocab), unk_token="<unk>", fuse_unk=True, byte_fallback=True
    )
    tokenizer.add_special_tokens(special)
    tokenizer.add_tokens([AddedToken(run, normalized=False) for run in ["\n", *runs]])
    tokenizer.post_processor = _add_bos(tokenizer, "<bos>")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    return tokenizer


@cache
def tokenizer_json(family):
    builders = {"llama3": _llama, "gemma3": _gemma}
    return (builders[family]() if family in builders else _qwen(family)).to_str().encode()


def published_template(name):
    """Read from the installed trl package, which is not imported."""
    path = distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja")
    return Path(path).read_text(encoding="utf-8")


_QWEN_TOKENS = {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
NAMED_TOKENS = {
    "qwen3": _QWEN_TOKENS,
    "qwen3_5": _QWEN_TOKENS,
    "llama3": {"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>"},
    "gemma3": {"bos_token": "<bos>", "eos_token": "<eos>"},
}


def family_files(family, template, **named_tokens):
    config = {"chat_template": template, **NAMED_TOKENS[family], **named_tokens}
    return {
        "tokenizer.json": tokenizer_json(family),
        "tokenizer_config.json": json.dumps(config).encode(),
    }


def family_chat(family, template, **named_tokens):
    return ChatFormat(family_files(family, template, **named_tokens), config={})
