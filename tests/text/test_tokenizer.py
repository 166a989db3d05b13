import json
import textwrap
from pathlib import Path

import pytest
import tokenizers
import transformers

from tiny_tokenizer import VOCAB_SIZE, save_tiny_tokenizer
from tokenizer_families import FAMILIES, FRAGMENTS, random_texts, tokenizer_json
from tunetab.errors import TunetabError
from tunetab.text.added_tokens import TokenFinder
from tunetab.text.chat import ChatFormat
from tunetab.text.tokenizer import TextStream, Tokenizer
from unicode_probe import TABLE_PATH, probe_classes

AWKWARD = [
    "",
    " leading",
    "   three leading, two trailing  ",
    "one\r\ntwo\r\n\r\n",
    "WE'RE here, they're not, it'ſ",
    "1234567890 3.14159 x  42",
    "٣٤٥ ²½ Ⅷ",
    "caf\xe9 cafe\u0301",
    "👩\u200d👩\u200d👧\u200d👦 🏳\ufe0f\u200d🌈",
    "a zyzzyva",
    "<|im_start|>user\n<|im_end|><|im_end",
]
LONG = ["a" * 20_001, " " * 5_000 + "x", "\n" * 999, "你好" * 3_000, "12" * 2_000, "the" * 5_000]


@pytest.fixture(scope="module", params=["smollm2", *FAMILIES])
def pair(request, smollm2_files):
    real = request.param == "smollm2"
    data = smollm2_files["tokenizer.json"] if real else tokenizer_json(request.param)
    return Tokenizer(data), tokenizers.Tokenizer.from_buffer(data)


def assert_parity(ours, theirs, texts):
    for text in texts:
        ids = theirs.encode(text, add_special_tokens=False).ids
        assert ours.encode(text) == ids, ascii(text[:200])
        assert ours.decode(ids) == theirs.decode(ids, skip_special_tokens=False), ascii(text[:200])


def edited(family, edit):
    spec = json.loads(tokenizer_json(family))
    edit(spec)
    return json.dumps(spec).encode()


def test_awkward_texts_match_tokenizers(pair):
    assert_parity(*pair, AWKWARD)


def test_tokens_that_only_the_config_lists_are_added_as_in_transformers(tmp_path):
    def chat_format():
        return ChatFormat({x.name: x.read_bytes() for x in tmp_path.iterdir()}, config={})

    path = save_tiny_tokenizer(tmp_path) / "tokenizer_config.json"
    plain = chat_format()
    listed = {2: "<|im_end|>", VOCAB_SIZE + 1: "</think>", VOCAB_SIZE: "<think>"}
    tokens = {i: {"content": x, "normalized": False, "special": i == 2} for i, x in listed.items()}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"added_tokens_decoder": tokens}))
    text, completed = "<think>the cat</think> sat<|im_end|>", chat_format()
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path).encode(text)
    assert completed.tokenizer.encode(text) == ids != plain.tokenizer.encode(text)
    assert completed.tokenizer.decode(ids) == text
    assert completed.fingerprint != plain.fingerprint


def test_random_texts_match_tokenizers(pair):
    assert_parity(*pair, random_texts(1200, seed=2))


def test_code_points_of_every_plane_match_tokenizers(pair):
    codes = [*range(0x3100), *range(0xE000, 0x20000, 7), *range(0x20000, 0x110000, 997)]
    fragments = [*map(chr, codes), *FRAGMENTS * 50]
    assert_parity(*pair, random_texts(600, seed=3, fragments=fragments))


def test_long_texts_and_source_code_match_tokenizers(pair):
    assert_parity(*pair, [*LONG, Path(textwrap.__file__).read_text(encoding="utf-8")])


def test_start_ids_and_size_match_tokenizers(pair):
    ours, theirs = pair
    assert ours.start_ids + ours.encode("the answer") == theirs.encode("the answer").ids
    assert ours.vocab_size == theirs.get_vocab_size()
    assert ours.token_bytes(ours.vocab_size + 5) == b""


def test_quoted_special_text_is_encoded_as_ordinary_text(pair):
    ours, theirs = pair
    theirs = tokenizers.Tokenizer.from_str(theirs.to_str())
    theirs.encode_special_tokens = True
    special = [token for token in ours.added_tokens if token.special]
    finder = TokenFinder(token.content for token in special)
    fragments = [*(token.content for token in special), " ", "a", "<", "\n", "é", "!"]
    for text in random_texts(100, seed=4, fragments=fragments, longest=6):
        ids = ours.encode_quoted(finder.quote(text))
        assert ours.decode(ids) == text
        assert {token.id for token in special}.isdisjoint(ids)
        expected = theirs.encode(text, add_special_tokens=False).ids
        # Where plain merges rebuild a special token, `tokenizers` emits it and we must not.
        rebuilt = any(finder.search(theirs.id_to_token(token_id)) for token_id in expected)
        assert ids == expected or rebuilt


def test_unicode_classes_are_those_of_tokenizers():
    assert json.loads(TABLE_PATH.read_bytes()) == probe_classes()


def _merges_as_strings(spec):
    spec["model"]["merges"] = [" ".join(merge) for merge in spec["model"]["merges"]]


def _normalized_added_tokens(spec):
    for token in spec["added_tokens"]:
        token["normalized"] = not token["special"]


def _digit_runs(spec):
    spec["pre_tokenizer"]["pretokenizers"][0] = {"type": "Digits", "individual_digits": False}


@pytest.mark.parametrize(
    ("family", "edit"),
    [
        ("qwen3", _merges_as_strings),
        ("qwen3", _digit_runs),
        ("gemma3", _normalized_added_tokens),
        ("llama3", lambda spec: spec["model"].update(ignore_merges=False)),
        ("gemma3", lambda spec: spec["model"].update(byte_fallback=False)),
        ("gemma3", lambda spec: spec["model"].update(byte_fallback=False, fuse_unk=False)),
        ("gemma3", lambda spec: spec["model"].update(byte_fallback=False, unk_token=None)),
        ("gemma3", lambda spec: spec["pre_tokenizer"].update(pattern={"String": "▁"})),
        ("gemma3", lambda spec: spec["pre_tokenizer"].update(pattern={"Regex": r"(e|\p{M})+"})),
    ],
)
def test_other_supported_settings_match_tokenizers(family, edit):
    data = edited(family, edit)
    theirs = tokenizers.Tokenizer.from_buffer(data)
    assert_parity(Tokenizer(data), theirs, [*AWKWARD, *random_texts(200, seed=5)])


def _splitting(**settings):
    return lambda spec: spec["pre_tokenizer"]["pretokenizers"][0].update(settings)


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda spec: spec["model"].update(type="Unigram"), "Unigram"),
        (lambda spec: spec["model"].update(dropout=0.1), "dropout"),
        (lambda spec: spec["model"].update(end_of_word_suffix="</w>"), "end_of_word_suffix"),
        (lambda spec: spec["model"].update(byte_fallback=True), "byte_fallback without"),
        (lambda spec: spec.update(normalizer={"type": "NFKC"}), "NFKC"),
        (lambda spec: spec.update(pre_tokenizer={"type": "Metaspace"}), "Metaspace"),
        (lambda spec: spec.update(post_processor={"type": "BertProcessing"}), "BertProcessing"),
        (lambda spec: spec.update(decoder={"type": "WordPiece"}), "WordPiece"),
        (lambda spec: spec["added_tokens"][0].update(rstrip=True), "rstrip"),
        (lambda spec: spec["added_tokens"][0].update(id=9000), "out of sequence"),
        (lambda spec: spec["pre_tokenizer"]["pretokenizers"].reverse(), "after ByteLevel"),
        (_splitting(behavior="Removed"), "Removed"),
        (_splitting(invert=True), "inverted"),
        (_splitting(pattern={"Regex": r"\p{Han}+"}), "Han"),
        (_splitting(pattern={"Regex": r"\w+"}), r"\\w"),
        (_splitting(pattern={"Regex": r"[a-z&&b]"}), "&&"),
        (_splitting(pattern={"Regex": r"a{1,3}+"}), "1,3"),
        (_splitting(pattern={"Regex": r"(?i:ss)"}), "i:ss"),
        (_splitting(pattern={"Regex": r"a*"}), "empty text"),
        (lambda spec: spec["model"]["merges"].append(["no", "such"]), "lacks an entry: 'nosuch'"),
        (lambda spec: spec.pop("model"), "damaged"),
    ],
)
def test_what_is_not_reproduced_is_refused_by_name(edit, named):
    with pytest.raises(TunetabError, match=named):
        Tokenizer(edited("qwen3", edit))


def test_half_a_character_is_refused(smollm2_chat):
    with pytest.raises(TunetabError, match=r"U\+D83E"):
        smollm2_chat.tokenizer.encode("cut \ud83e")


def test_stream_holds_back_an_unfinished_character():
    spelling = ["ĠðŁ", "§", "ª!"]  # the bytes 20 F0 9F, A7, AA 21
    reference = tokenizers.Tokenizer(
        tokenizers.models.BPE({token: index for index, token in enumerate(spelling)}, [])
    )
    reference.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = Tokenizer(reference.to_str().encode())
    assert [tokenizer.token_bytes(i).hex() for i in range(3)] == ["20f09f", "a7", "aa21"]

    stream = TextStream(tokenizer)
    assert [*map(stream.push, range(3)), stream.flush()] == [" ", "", "\U0001f9ea!", ""]
    assert [stream.push(0), stream.flush(), stream.flush()] == [" ", "\ufffd", ""]


def test_streamed_text_equals_decoded_text(pair):
    ours, theirs = pair
    for text in random_texts(50, seed=6):
        ids, stream = ours.encode(text), TextStream(ours)
        streamed = "".join(map(stream.push, ids)) + stream.flush()
        assert streamed == theirs.decode(ids, skip_special_tokens=False)
