import datetime as dt
import ipaddress
import itertools
import json
import random
import re
import uuid
from decimal import Decimal

import numpy as np
import pytest
from pydantic import TypeAdapter

from grammar_cases import SCHEMAS, Owner, Site, record, string
from grammar_oracles import is_valid, sample, vocabulary_of
from tunetab.errors import TunetabError
from tunetab.generation.grammar import Grammar

BYTES = vocabulary_of([bytes([byte]) for byte in range(256)])


def assert_agrees(schema, texts):
    grammar = Grammar.from_json_schema(schema)
    assert list(filter(grammar.matches, texts)) == [t for t in texts if is_valid(schema, t)], schema


def test_integer_bounds_are_exact():
    rng = random.Random(0)
    for _ in range(15):
        low, high = sorted(rng.randint(-(10**n), 10**n) for n in rng.choices([1, 2, 4, 18], k=2))
        near = [edge + step for edge in (low, high, 0, 100, -1000) for step in range(-2, 3)]
        texts = [str(n) for n in near + [rng.randint(low, high) for _ in range(10)]]
        assert_agrees({"type": "integer", "minimum": low, "maximum": high}, texts)
        assert_agrees({"type": "integer", "exclusiveMinimum": low + 0.5}, texts)
        assert_agrees({"type": "integer", "exclusiveMaximum": high}, texts)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-2.5, -0.125), (-0.1, 0.3), (9.99, 1200.07)])
def test_number_bounds_hold_after_rounding_to_a_float(low, high):
    steps = [0, *(sign * Decimal(10) ** -n for n in (0, 1, 3, 9) for sign in (1, -1))]
    texts = [f"{Decimal(str(edge)) + step:f}" for edge in (low, high) for step in steps]
    assert_agrees({"type": "number", "minimum": low, "maximum": high}, texts)
    hair = Decimal("1e-20")
    texts += [f"{Decimal(str(high)) - hair:f}", f"{Decimal(str(low)) + hair:f}"]
    assert_agrees({"type": "number", "exclusiveMinimum": low, "exclusiveMaximum": high}, texts)


@pytest.mark.parametrize(
    "keywords",
    [
        {"minLength": 2, "maxLength": 3},
        {"pattern": r"a1|^😀|\n\"$"},
        {"pattern": r"^(?:a|é1)+?(?P<x>\n.)?$"},
        {"pattern": r"^[^a\d][\x22\u00e9-\u00ff]{1,2}"},
        {"pattern": r"^a[^a]*$", "minLength": 2, "maxLength": 3},
        {"pattern": r"^(a1)*$|^.$", "minLength": 1, "maxLength": 3},
        {"enum": ["a", "aa", "é1", "😀😀😀", 1], "minLength": 2, "pattern": "^[^é]*$"},
    ],
)
def test_strings_agree_with_the_validator(keywords):
    values = ["".join(t) for n in range(4) for t in itertools.product('a1é😀"\n', repeat=n)]
    # Python alone lets $ match before a final newline.
    values = [value for value in [*values, "a1a1", "aé11"] if not value.endswith("\n")]
    for escaped in [False] if "enum" in keywords else [False, True]:
        assert_agrees(string(**keywords), [json.dumps(v, ensure_ascii=escaped) for v in values])


def test_dates_follow_the_calendar():
    days = itertools.product([0, 1900, 2000, 2023, 2024], range(14), [0, 1, 28, 29, 30, 31, 32])
    assert_agrees(string(format="date"), [f'"{y:04}-{m:02}-{d:02}"' for y, m, d in days])


def test_formats_and_models_parse_with_their_own_libraries():
    parsers = {
        "duration": TypeAdapter(dt.timedelta).validate_python,
        "uuid4": lambda text: uuid.UUID(text).version == 4,
        "ipv6": ipaddress.IPv6Address,
        "hostname": lambda text: text.encode("idna"),
    }
    rng = np.random.default_rng(0)
    for _ in range(3):
        for name, parse in parsers.items():
            text = sample(Grammar.from_json_schema(string(format=name)), BYTES, rng)
            assert parse(json.loads(text)) is not False
        for model in (Owner, Site):
            text = sample(Grammar.from_json_schema(model.model_json_schema()), BYTES, rng)
            assert isinstance(model.model_validate_json(text), model)


def test_containers_agree_with_the_validator():
    arrays = [json.dumps(a) for n in range(5) for a in itertools.product([None, 1], repeat=n)]
    for low, high, leading in itertools.product([0, 1, 3], [3, 9], range(5)):
        prefix = {"prefixItems": [{"type": "null"}] * leading} if leading else {}
        assert_agrees({**prefix, "items": {"const": 1}, "minItems": low, "maxItems": high}, arrays)
    assert_agrees({"maxItems": 0}, arrays)

    keys = ["a", "ab", "é", "abc"]
    objects = [
        json.dumps({k: v for k, v in zip(keys, values, strict=True) if v}, ensure_ascii=False)
        for values in itertools.product([0, 1, True], repeat=4)
    ]
    properties = {key: {"const": 1} for key in keys[:3]}
    for required, others in itertools.product([[], ["ab"], ["é", "a"]], [False, {"const": True}]):
        schema = {"properties": properties, "required": required, "additionalProperties": others}
        assert_agrees(schema, objects)


def random_schema(rng, depth):
    def inner():
        return random_schema(rng, depth - 1)

    values = [None, True, 0, 1, 1.0, 2.5, "", "é", "ab"]
    makers = {
        "type": lambda: rng.sample(["object", "array", "string", "number", "integer"], 2),
        "enum": lambda: rng.sample(values, 4),
        "required": lambda: rng.sample("ab", 1),
        **dict.fromkeys(["minimum", "exclusiveMaximum"], lambda: rng.choice([-1, 0, 1, 2.5])),
        **dict.fromkeys(
            ["minLength", "maxLength", "minItems", "maxItems"], lambda: rng.randrange(3)
        ),
    }
    if depth:
        makers["properties"] = lambda: {name: inner() for name in rng.sample("abc", 2)}
        makers |= dict.fromkeys(["items", "additionalProperties"], inner)
        makers |= dict.fromkeys(["prefixItems", "allOf", "anyOf"], lambda: [inner(), inner()])
        makers["oneOf"] = lambda: [
            inner() | {"type": rng.choice(["object", "string"])} for _ in "ab"
        ]
    return {name: makers[name]() for name in rng.sample(list(makers), rng.randint(1, 4))}


def test_whatever_a_random_schema_lets_through_is_valid():
    rng, sampler, sampled = random.Random(0), np.random.default_rng(0), 0
    for _ in range(60):
        schema = random_schema(rng, 2)
        try:
            grammar = Grammar.from_json_schema(schema)
        except TunetabError:
            continue
        for _ in range(3):
            text = sample(grammar, BYTES, sampler, hurry_after=6)
            assert is_valid(schema, text), (schema, text)
            sampled += 1
    assert sampled > 100


def test_no_spelling_of_a_listed_name_passes_as_another_property():
    grammar = Grammar.from_json_schema(SCHEMAS["others"])
    keys = ["a", r"\u0061", "é", r"\u00e9", r"\u00E9", "", "z", r"\u00e8", "aa"]
    assert [k for k in keys if grammar.matches(f'{{"z": true, "{k}": true}}')] == keys[-2:]


def test_only_listed_properties_are_written_unless_more_are_asked_for():
    schema, text = record(a={}), '{"a": 1, "b": 2}'
    assert not Grammar.from_json_schema(schema).matches(text)
    assert Grammar.from_json_schema({**schema, "additionalProperties": True}).matches(text)


def test_whitespace_and_numbers_cannot_go_on():
    grammar = Grammar.from_json_schema(True)
    assert grammar.matches(json.dumps({"a": [[{"b": -1.5e-7}], {}]}, indent=4))
    stalls = [" 1", "1 ", "[  1]", "[\n\n1]", f"[\n{' ' * 41}1]", "1" * 21, "0." + "1" * 21]
    malformed = ["1e999", "01", "[1,]", "NaN", r'"\ud800"', '"\n"', r'"\x"']
    assert not any(map(grammar.matches, stalls + malformed))


def test_a_schema_may_be_json_text():
    assert Grammar.from_json_schema('\ufeff{"const": "é"}\r\n').matches('"é"')


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


OPEN = {"additionalProperties": True}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("{", "not valid JSON"),
        ({"const": float("nan")}, "cannot be written as JSON"),
        ({"const": "\ud800"}, "not valid JSON"),
        ([], "at #: a schema must be an object"),
        (False, "at #: no value can satisfy"),
        (record(a={"type": "str"}), "at #/properties/a: type has a wrong value"),
        ({"minItems": -1}, "minItems has a wrong value"),
        ({"exclusiveMinimum": True}, "exclusiveMinimum has a wrong value"),
        ({"items": {"uniqueItems": True}}, "at #/items: the keyword uniqueItems is not supported"),
        *(({k: 1}, f"keyword {k} is") for k in ["not", "if", "multipleOf", "maxlength"]),
        ({"items": {"$id": "other"}}, "keyword $id"),
        (string(format="iri"), "the format iri is not supported"),
        ({"$ref": "other.json#/a"}, "must point inside this schema"),
        ({"$ref": "#/$defs/a"}, "points to nothing"),
        ({"anyOf": [{"$ref": "#"}, {}]}, "leads back here"),
        (record(a={"$ref": "#"}), "no value can satisfy"),
        (record(a=record(b=string(minLength=2, maxLength=1))), "properties/a/properties/b: no"),
        ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, "both option 0 and option 1"),
        ({"oneOf": [{"enum": [1, 2]}, {"const": 2.0}]}, "oneOf cannot be enforced"),
        ({"oneOf": [record(a={}) | OPEN, record(b={})]}, "oneOf cannot be enforced"),
        ({"oneOf": [record(a={}) | {"anyOf": [record(b={})]}, record(b={})]}, "oneOf cannot"),
        ({"const": [1], "minItems": 2}, "minItems is not supported beside enum or const"),
        (record(a={}) | {"propertyNames": {"maxLength": 1}}, "propertyNames is not supported"),
        (string(pattern="a(?=b)"), "at character 2, lookahead"),
        (string(pattern=r"(a)\1"), r"\1 is not supported"),
        (string(pattern="(^a)"), "^ is supported only at an end"),
        (string(pattern="a{1, 2}"), "without spaces"),
        (string(pattern="[a"), "never closed"),
        (string(pattern="^a+b+$", maxLength=5), "cannot be combined with minLength or maxLength"),
        (string(pattern="a", format="date"), "cannot be combined with another pattern"),
        (nested(200), "nested more than 128 deep"),
        ({"title": "a" * 250_000}, "too large"),
        ({"allOf": [{"anyOf": [{"minimum": n}, {"maximum": n}]} for n in range(40)]}, "too large"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_enforced_is_refused_by_name(schema, message):
    with pytest.raises(TunetabError, match=re.escape(message)):
        Grammar.from_json_schema(schema)
