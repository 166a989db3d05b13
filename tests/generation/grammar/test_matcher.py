import copy
import json
import random
from functools import partial

import numpy as np
import pytest

from grammar_cases import GRAMMARS, JSON_GBNF, SCHEMAS, record, string
from grammar_oracles import is_valid, sample, vocabulary_of
from portable.grammar_probes import masks_along
from tunetab.errors import TunetabError
from tunetab.generation.grammar import Grammar, Vocabulary, masks
from tunetab.text.tokenizer import Tokenizer

END_OF_TURN = 2
PIECES = ['{"', '":', '": "', '", "', '"}', "}]", "true", "null", "\n  ", "\\u", "12", "日本", "ét"]
FRAGMENTS = [b"\xe3\x81", b"\x81\xe3", b"\xf0\x9f\x98", b'\xa9"', b"\xed\xa0\x80", b"\xc0\xaf"]
# "a" is there twice, as a token and as its byte fallback would be, and one token is empty.
TOKENS = [bytes([b]) for b in range(256)] + [p.encode() for p in PIECES] + FRAGMENTS + [b"a", b""]
SMALL = vocabulary_of(TOKENS)

SCHEMA = record(name=string(maxLength=12), tags={"type": "array", "items": {"enum": ["é", 10]}})
TEXT = '{"name": "Zoë 日本😀", "tags": [10, "é"]}'


@pytest.fixture(scope="module")
def tokenizer_json(smollm2):
    return (smollm2 / "tokenizer.json").read_bytes()


@pytest.fixture(scope="module")
def tokenizer(tokenizer_json):
    return Tokenizer(tokenizer_json)


def brute_force(matcher, vocabulary):
    return np.array([matcher.allows(token) for token in range(vocabulary.size)])


@pytest.mark.parametrize("name", [*GRAMMARS, *SCHEMAS])
def test_sampled_outputs_parse(name):
    if name in GRAMMARS:
        grammar, judge = Grammar.from_gbnf(GRAMMARS[name][0]), GRAMMARS[name][1]
    else:
        grammar, judge = Grammar.from_json_schema(SCHEMAS[name]), partial(is_valid, SCHEMAS[name])
    rng = np.random.default_rng(0)
    texts = [sample(grammar, SMALL, rng) for _ in range(10)]
    assert [text for text in texts if not judge(text)] == []
    assert len(set(texts)) > 2


@pytest.mark.parametrize("escaped", [False, True])
def test_a_valid_document_is_accepted_however_it_is_cut(escaped):
    rng = random.Random(0)
    document = {"é\n": [1.5, {"日本": '😀"\\'}, None, []], "b": -20}
    data = json.dumps(document, ensure_ascii=escaped).encode()
    for grammar in (Grammar.from_gbnf(JSON_GBNF), Grammar.from_json_schema({"type": "object"})):
        for _ in range(10):
            cuts = sorted(rng.sample(range(1, len(data)), rng.randrange(len(data))))
            pieces = [data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
            matcher = grammar.matcher(vocabulary_of(pieces))
            for token in range(len(pieces) + 1):
                assert matcher.mask()[[token, -1]].tolist() == [True, token == len(pieces)]
                matcher.accept(token)


def test_any_character_means_exactly_well_formed_utf8():
    pairs = [bytes([first, second]) for first in range(128, 256) for second in range(256)]
    codes = [*range(128, 0xD800), *range(0xE000, 0x10000), *range(0x10000, 0x110000, 64)]
    possible = {chr(code).encode()[:2] for code in codes}
    mask = Grammar.from_gbnf("root ::= .").matcher(vocabulary_of(pairs)).mask()
    assert mask[:-1].tolist() == [pair in possible for pair in pairs]


def test_masks_equal_brute_force_even_as_caches_overflow(monkeypatch):
    monkeypatch.setattr(masks, "_CACHED_MASKS", 3)
    monkeypatch.setattr(masks, "_CACHED_ROWS", 20)
    vocabulary = vocabulary_of(TOKENS)
    for grammar in (Grammar.from_gbnf(JSON_GBNF), Grammar.from_json_schema(SCHEMA)):
        matcher = grammar.matcher(vocabulary)
        for byte in TEXT.encode():
            matcher.mask().fill(False)  # The caller's copy is not the cache's.
            assert np.array_equal(matcher.mask(), brute_force(matcher, vocabulary))
            matcher.accept(byte)


@pytest.mark.parametrize(
    "rule",
    [".*", ".{0,23}", ".{24}", ".{25}", '[^"]{3} [a-z]*', "[^日]*", '. . | "aaa" .', '"\\n" .'],
)
def test_masks_are_exact_where_most_tokens_fit(rule):
    runs = [symbol * count for symbol in "a日" for count in (1, 2, 3, 4, 5, 23, 24, 25, 26)]
    vocabulary = vocabulary_of([*TOKENS, *map(str.encode, runs)])
    matcher = Grammar.from_gbnf(f"root ::= {rule}").matcher(vocabulary)
    assert np.array_equal(matcher.mask(), brute_force(matcher, vocabulary))


def test_masks_of_a_real_vocabulary(tokenizer):
    vocabulary = Vocabulary(tokenizer, [END_OF_TURN], tokenizer.vocab_size + 64)
    matcher = Grammar.from_json_schema(SCHEMA).matcher(vocabulary)
    for step, token in enumerate(tokenizer.encode(TEXT)):
        if step % 4 == 0:
            assert np.array_equal(matcher.mask(), brute_force(matcher, vocabulary))
        matcher.accept(token)
    assert np.flatnonzero(matcher.mask()).tolist() == [END_OF_TURN]


def test_special_tokens_are_not_text(tokenizer):
    vocabulary = Vocabulary(tokenizer, [END_OF_TURN], tokenizer.vocab_size + 64)
    matcher = Grammar.from_gbnf("root ::= .+").matcher(vocabulary)
    special = [token.id for token in tokenizer.added_tokens if token.special]
    assert not matcher.mask()[[*special, tokenizer.vocab_size]].any()
    assert not any(map(matcher.allows, [*special, -1, vocabulary.size]))
    matcher.accept(tokenizer.encode("a")[0])
    assert list(filter(matcher.allows, special)) == [END_OF_TURN]


def test_chromium_gives_the_same_masks(chromium, native, tokenizer_json):
    arguments = masks_along, tokenizer_json, END_OF_TURN, SCHEMA, TEXT
    found = chromium.run(*arguments)
    assert found == native.run(*arguments)
    assert len(set(found)) > 10


def test_a_refused_token_changes_nothing_and_matchers_are_independent():
    grammar = Grammar.from_gbnf('root ::= "ab"')
    matcher = grammar.matcher(SMALL)
    matcher.accept(ord("a"))
    fork = copy.copy(matcher)
    with pytest.raises(TunetabError, match="does not allow token 97"):
        matcher.accept(ord("a"))
    matcher.accept(np.uint32(ord("b")))
    assert (matcher.complete, fork.complete) == (True, False)
    assert grammar.matcher(SMALL).allows(ord("a"))


def test_a_vocabulary_that_cannot_spell_the_text_is_an_error():
    with pytest.raises(TunetabError, match="no token for what the grammar needs"):
        Grammar.from_gbnf('root ::= "b"').matcher(vocabulary_of([b"a"])).mask()


def test_a_mask_is_cheap_at_once_where_few_bytes_can_follow_and_elsewhere_when_it_recurs():
    vocabulary = vocabulary_of(TOKENS)
    matcher = Grammar.from_gbnf("root ::= [0-9] [0-9] [a-z]+").matcher(vocabulary)
    assert matcher.cheap_mask() is None  # the vocabulary has no index yet
    matcher.mask()
    matcher.accept(ord("1"))
    assert matcher.cheap_mask() == np.packbits(brute_force(matcher, vocabulary)).tobytes()
    matcher.accept(ord("2"))
    assert [matcher.cheap_mask() is None for _ in range(3)] == [True, True, False]
