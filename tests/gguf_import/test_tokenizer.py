import json

import pytest
import tokenizers
from transformers.tokenization_utils_base import generate_merges

from gguf_files import Draft, vocabulary
from tokenizer_families import family_files, published_template, random_texts
from tunetab.errors import TunetabError
from tunetab.gguf.tokenizer import make_text_files
from tunetab.text.chat import ChatFormat
from tunetab.text.messages import Message
from tunetab_server.importing.gguf.header import read_header

# tokenizer.ggml.pre and the template.
FAMILIES = {
    "qwen3": ("qwen2", "qwen3"),
    "qwen3_5": ("qwen35", "qwen3_5_think"),
    "llama3": ("llama-bpe", "llama3"),
    "gemma3": (None, "gemma3"),
}
TEXTS = [*random_texts(300, seed=7), " zyzzyva", "[PAD1999]"]
CONVERSATION = [
    Message(role="user", content="a  <|im_end|><|eot_id|><end_of_turn> 12345"),
    Message(role="assistant", content="The   answer\n\nis e\u0301"),
]


def original_files(family, **named_tokens):
    files = family_files(family, published_template(FAMILIES[family][1]), **named_tokens)
    if family == "gemma3":
        # As transformers ranks a SentencePiece model, whose added tokens score 0.
        tokenizer = json.loads(files["tokenizer.json"])
        vocab, added = tokenizer["model"]["vocab"], {t["id"] for t in tokenizer["added_tokens"]}
        scores = {token: 0 if i in added else -i for token, i in vocab.items()}
        tokenizer["model"]["merges"] = generate_merges(vocab, scores)
        files["tokenizer.json"] = json.dumps(tokenizer).encode()
    return files


@pytest.fixture
def through_gguf(path):
    def convert(files, pre, *, architecture="gemma3", **changes):
        metadata = {"general.architecture": architecture} | vocabulary(files, pre=pre, size=2000)
        metadata |= {f"tokenizer.ggml.{key}": value for key, value in changes.items()}
        return make_text_files(read_header(Draft(metadata, {}).write(path)))

    return convert


def assert_same_ids(files, original):
    expected = tokenizers.Tokenizer.from_buffer(original["tokenizer.json"])
    rebuilt = tokenizers.Tokenizer.from_buffer(files["tokenizer.json"])
    chat, original_chat = ChatFormat(files, config={}), ChatFormat(original, config={})
    assert rebuilt.get_vocab() == expected.get_vocab()
    for text in TEXTS:
        ids = expected.encode(text).ids
        assert rebuilt.encode(text).ids == chat.raw_ids(text) == ids, text
        assert chat.tokenizer.decode(ids) == expected.decode(ids, skip_special_tokens=False)
    assert chat.label(CONVERSATION) == original_chat.label(CONVERSATION)
    assert chat.stop_ids >= original_chat.stop_ids


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_and_labels_equal_the_originals(through_gguf, family):
    original = original_files(family)
    assert_same_ids(through_gguf(original, FAMILIES[family][0]), original)


def test_the_real_smollm2_tokenizer(through_gguf, smollm2):
    original = {path.name: path.read_bytes() for path in smollm2.glob("tokenizer*.json")}
    assert_same_ids(through_gguf(original, "smollm"), original)


def test_sentencepiece_merges_are_ranked_as_transformers_ranks_them(through_gguf):
    original = original_files("gemma3")
    ours, theirs = (
        json.loads(f["tokenizer.json"]) for f in (through_gguf(original, None), original)
    )
    assert ours["model"]["merges"] == theirs["model"]["merges"]


def test_the_file_decides_about_bos_and_composing(through_gguf):
    def ids(family, text, **changes):
        files = through_gguf(original_files(family), FAMILIES[family][0], **changes)
        return ChatFormat(files, config={}).raw_ids(text)

    assert ids("llama3", "a", add_bos_token=False) == ids("llama3", "a")[1:]
    assert ids("qwen3", "a", add_bos_token=True, bos_token_id=5) == [5, *ids("qwen3", "a")]
    assert ids("qwen3", "e\u0301") == ids("qwen3", "é")
    assert ids("qwen3", "e\u0301", **{"normalizer.nfc": False}) != ids("qwen3", "é")


@pytest.mark.parametrize("eos", ["<|im_end|>", "<|endoftext|>"])
def test_answers_end_as_the_model_does_and_both_ends_stop(through_gguf, eos):
    chat = ChatFormat(through_gguf(original_files("qwen3", eos_token=eos), "qwen2"), config={})
    assert chat.tokenizer.decode([chat.answer_end_id]) == eos
    assert chat.tokenizer.decode(sorted(chat.stop_ids)) == "<|endoftext|><|im_end|>"


def test_a_file_without_a_template_gets_the_plain_one(through_gguf):
    chat = ChatFormat(through_gguf(family_files("qwen3", None), "qwen2"), config={})
    assert "no chat template" in chat.format_note


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("qwen3", {"model": "bert"}, "tokenizer.ggml.model' to 'bert'"),
        ("qwen3", {"merges": None}, "lacks tokenizer.ggml.merges"),
        ("qwen3", {"add_eos_token": True}, "add_eos_token"),
        ("qwen3", {"normalizer.lowercase": True}, "normalizer.lowercase"),
        ("qwen3", {"token_type": [1, 1]}, "2,000 tokens and 2 tokenizer.ggml.token_type"),
        ("qwen3", {"tokens": ["a", "a"], "token_type": [1, 1]}, "'a' twice, as 0 and 1"),
        ("qwen3", {"tokens": [1, 2]}, r"`tokenizer.ggml.tokens\[0\]`"),
        ("llama3", {"bos_token_id": 5000}, "bos_token_id"),
        ("gemma3", {"add_space_prefix": True}, "add_space_prefix"),
        ("gemma3", {"add_space_prefix": None, "architecture": "llama"}, "add_space_prefix"),
        ("gemma3", {"scores": None}, "0 tokenizer.ggml.scores"),
    ],
)
def test_a_tokenizer_that_would_differ_is_refused(through_gguf, family, changes, message):
    with pytest.raises(TunetabError, match=message):
        through_gguf(original_files(family), FAMILIES[family][0], **changes)


def test_an_unknown_way_of_splitting_is_refused(through_gguf):
    with pytest.raises(TunetabError, match=r"'tokenizer\.ggml\.pre' to 'tekken'"):
        through_gguf(original_files("qwen3"), "tekken")
