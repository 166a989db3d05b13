"""Grammars and schemas, each with a judge of its own."""

import ast
import datetime as dt
import enum
import re
import uuid
from functools import partial
from typing import Annotated, Literal

import pydantic

from grammar_oracles import is_valid

JSON_GBNF = r"""
root   ::= object
value  ::= object | array | string | number | "true" | "false" | "null"
object ::= "{" ws (pair ("," ws pair)*)? "}"
pair   ::= string ":" ws value
array  ::= "[" (value ("," ws value)*)? "]"
string ::= "\"" (
    [^"\\\x00-\x1F]                            # as it is
  | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4})    # escaped
)* "\""
number ::= "-"? ("0" | [1-9] [0-9]{0,5}) ("." [0-9]{1,4})?
ws     ::= [ \n]?
"""


def is_balanced(text):
    while (shorter := re.sub(r"«»|\(\)", "", text)) != text:
        text = shorter
    return not text


GRAMMARS = {
    "json": (JSON_GBNF, partial(is_valid, {"type": "object"})),
    "japanese": (
        'root ::= [ぁ-ゖ]{2,6} ("、" [一-鿿]{1,3}){0,3} "。"',
        re.compile("[ぁ-ゖ]{2,6}(、[一-鿿]{1,3}){0,3}。").fullmatch,
    ),
    "emoji": (
        r'root ::= ([\U0001F600-\U0001F64F] | "\u00e9t\xe9" | [α-ω]){1,5}',
        re.compile("([😀-🙏]|été|[α-ω]){1,5}").fullmatch,
    ),
    "negation": (
        r"root ::= [^\x00-\x7F]{3} . [^a-z]",
        re.compile(r"(?s)[^\0-\x7f]{3}.[^a-z]").fullmatch,
    ),
    "arithmetic": (
        'root ::= root [-+*] term | term\nterm ::= [1-9] [0-9]? | "(" root ")"',
        lambda text: isinstance(ast.parse(text, mode="eval").body, ast.BinOp | ast.Constant),
    ),
    "brackets": ('root ::= ("«" root "»" | "(" root ")")? | "()" root', is_balanced),
    "palindromes": (
        'root ::= "a" root "a" | "ж" root "ж" | "|"',
        lambda text: text == text[::-1] and set(text) <= set("aж|"),
    ),
}


class Colour(enum.StrEnum):
    RED = "rouge"
    GREY = "灰色"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    weight: float = pydantic.Field(gt=0, lt=90.5)


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(pattern=r"^[A-ZÉ][a-zé]*$", min_length=2, max_length=6)
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    colour: Colour = Colour.RED
    born: dt.date | None
    id: uuid.UUID
    at: tuple[int, bool]
    scores: dict[Colour, float]
    friend: "Owner | None" = None


class Site(pydantic.BaseModel):
    address: pydantic.HttpUrl


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def string(**keywords):
    return {"type": "string", **keywords}


SCHEMAS = {
    "anything": {},
    "pydantic": Owner.model_json_schema(),
    "text": record(
        题目=string(minLength=2, maxLength=5),
        word=string(pattern=r"^[^\W\d]{2}\s[😀-😎\"\\]\S$"),
        search=string(pattern=r'[x}]|^["é]'),
    ),
    "formats": record(
        **{name: string(format=name) for name in ("date-time", "time", "email", "ipv4", "ipv6")}
    ),
    "numbers": record(
        small={"type": "integer", "exclusiveMinimum": -13, "maximum": 1207.5},
        share={"type": "number", "exclusiveMinimum": 0.1, "exclusiveMaximum": 0.3},
        wide={"type": "integer", "format": "int32"},
        free={"type": ["number", "null"]},
    ),
    "tuple": {
        "type": "array",
        "prefixItems": [{"const": {"ü": [1, None]}}, {"enum": ["a\n", "日本", 2.5, False]}],
        "items": {"type": "boolean"},
        "minItems": 1,
        "maxItems": 4,
    },
    "old tuple": {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "array",
        "items": [{"type": "null"}, {"$ref": "#/items/0"}],
        "additionalItems": False,
    },
    "tree": {
        "$ref": "#/$defs/a~1b",
        "$defs": {"a/b": record(leaves={"type": "array", "items": {"$ref": "#"}, "maxItems": 2})},
    },
    "others": {
        "type": "object",
        "properties": {"": {"type": "null"}, "a": {"type": "null"}, "é": {"type": "null"}},
        "required": ["z"],
        "additionalProperties": {"type": "boolean"},
    },
    "names": {"type": "object", "propertyNames": {"pattern": "^[а-я]{1,3}$"}},
    "all of": {
        "allOf": [
            record(n={"type": "number", "minimum": 3}),
            {"properties": {"n": {"type": "integer", "maximum": 5}, "s": string(maxLength=1)}},
        ],
        "anyOf": [{"required": ["s"]}, record(t={"enum": [1, 7, "x"], "maximum": 3})],
    },
    "one of": {
        "oneOf": [
            string(maxLength=1),
            string(minLength=2, maxLength=3),
            {"type": "integer", "maximum": 0},
            {"type": "number", "exclusiveMinimum": 0},
            record(a={"type": "null"}),
            record(b={"type": "null"}),
        ]
    },
    "closed": {
        "type": "object",
        "allOf": [
            {"properties": {"a": {"type": "null"}}, "additionalProperties": False},
            {"properties": {"a": {}, "b": {}}},
        ],
    },
}
