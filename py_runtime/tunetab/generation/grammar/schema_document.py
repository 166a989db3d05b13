"""Reads a JSON Schema, checks every keyword that can apply, and resolves its references."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, get_args
from urllib.parse import unquote

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.bounds import Count
from tunetab.formats.nesting import shallow
from tunetab.generation.grammar.expressions import MAX_NESTING
from tunetab.generation.grammar.formats import (
    DESCRIPTIVE_FORMATS,
    INTEGER_FORMATS,
    STRING_FORMATS,
)

MAX_CHARACTERS = 250_000

_Type = Literal["object", "array", "string", "number", "integer", "boolean", "null"]
TYPES = frozenset(get_args(_Type))

_Options = Annotated[list[Any], msgspec.Meta(min_length=1)]
_KEYWORDS: dict[str, Any] = {
    "$ref": str,
    "type": _Type | list[_Type],
    "const": Any,
    "enum": list[Any],
    "properties": dict[str, Any],
    "required": list[str],
    "pattern": str,
    "format": str,
    "discriminator": dict[str, Any],
    **dict.fromkeys(["items", "additionalItems", "additionalProperties", "propertyNames"], Any),
    **dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], _Options),
    **dict.fromkeys(["minItems", "maxItems", "minLength", "maxLength"], Count),
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], int | float),
}
_ANNOTATIONS = {
    *("$schema", "$comment", "$defs", "definitions", "title", "description", "default"),
    *("example", "examples", "deprecated", "readOnly", "writeOnly"),
}
_WITHOUT_EFFECT = {"uniqueItems": False, "minProperties": 0, "nullable": False}


@dataclass(eq=False)
class Schema:
    """One schema of the document. In `keywords`, the schemas inside it are Schemas too.

    `false` becomes an empty list of types, `const` a list of one value, `$ref` a member of `allOf`,
    and the older way to write a tuple `prefixItems`.
    """

    place: str
    keywords: dict[str, Any] = field(default_factory=dict)

    def error(self, cause: str) -> TunetabError:
        return TunetabError(f"JSON Schema at {self.place}: {cause}.")


def schema_text(schema: Mapping[str, Any] | bool | str) -> str:
    if isinstance(schema, str):
        return schema.removeprefix("\ufeff")
    try:
        return json.dumps(
            dict(schema) if isinstance(schema, Mapping) else schema,
            ensure_ascii=False,
            allow_nan=False,
        )
    except (TypeError, ValueError, RecursionError) as error:
        raise TunetabError(f"The JSON Schema cannot be written as JSON: {error}.") from error


def read_schema(text: str) -> Schema:
    if len(text) > MAX_CHARACTERS:
        raise TunetabError(f"The JSON Schema is too large: over {MAX_CHARACTERS:,} characters.")
    try:
        document = msgspec.json.decode(shallow(text.encode()))
    except ValueError as error:
        raise TunetabError(f"The JSON Schema is not valid JSON: {error}.") from error
    return _Reader(document).read()


class _Reader:
    def __init__(self, document: Any) -> None:
        self._document = document
        self._schemas: dict[str, Schema] = {}
        self._unread: list[tuple[Schema, Any]] = []

    def read(self) -> Schema:
        root = self._schema("#", self._document)
        while self._unread:
            self._fill(*self._unread.pop())
        depths: dict[Schema, int] = {}
        for schema in self._schemas.values():
            _check_progress(schema, [], depths)
        return root

    def _schema(self, place: str, source: Any) -> Schema:
        if place not in self._schemas:
            self._schemas[place] = Schema(place)
            self._unread.append((self._schemas[place], source))
        return self._schemas[place]

    def _fill(self, schema: Schema, source: Any) -> None:
        if isinstance(source, bool):
            source = {} if source else {"type": []}
        if not isinstance(source, dict):
            raise schema.error("a schema must be an object, true or false")
        keywords = schema.keywords
        for name, value in _checked_keywords(schema, source):
            place = f"{schema.place}/{name}"
            if name == "properties":
                keywords[name] = {k: self._schema(_inside(place, k), v) for k, v in value.items()}
            elif _KEYWORDS[name] is _Options or (name == "items" and isinstance(value, list)):
                keywords[name] = [self._schema(f"{place}/{i}", v) for i, v in enumerate(value)]
            elif name == "const":
                keywords[name] = [value]
            elif _KEYWORDS[name] is Any:
                keywords[name] = self._schema(place, value)
            else:
                keywords[name] = [value] if name == "type" and isinstance(value, str) else value
        if "$ref" in keywords:
            keywords["allOf"] = [self._target(schema), *keywords.get("allOf", [])]
        if isinstance(keywords.get("items"), list):
            if "prefixItems" in keywords:
                raise schema.error("items cannot be a list beside prefixItems")
            keywords["prefixItems"] = keywords.pop("items")
            if "additionalItems" in keywords:
                keywords["items"] = keywords["additionalItems"]

    def _target(self, schema: Schema) -> Schema:
        reference = schema.keywords["$ref"]
        start, *steps = unquote(reference).split("/")
        if start != "#":
            raise schema.error(
                f"$ref {reference!r} must point inside this schema, as #/$defs/a does"
            )
        place, source = "#", self._document
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            if isinstance(source, list):
                source = {str(index): item for index, item in enumerate(source)}
            if not isinstance(source, dict) or key not in source:
                raise schema.error(f"$ref {reference!r} points to nothing")
            place, source = _inside(place, key), source[key]
        return self._schema(place, source)


def _inside(place: str, key: str) -> str:
    return f"{place}/{key.replace('~', '~0').replace('/', '~1')}"


def _checked_keywords(schema: Schema, source: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in source.items():
        if name in _ANNOTATIONS or name.startswith("x-") or (name, schema.place) == ("$id", "#"):
            continue
        if (name, value) in _WITHOUT_EFFECT.items():
            continue
        if name not in _KEYWORDS:
            raise schema.error(f"the keyword {name} is not supported")
        try:
            msgspec.convert(value, _KEYWORDS[name])
        except msgspec.ValidationError as error:
            raise schema.error(f"{name} has a wrong value ({error})") from error
        if name == "format" and value not in {*STRING_FORMATS, *INTEGER_FORMATS}:
            if value in DESCRIPTIVE_FORMATS:
                continue
            raise schema.error(f"the format {value} is not supported")
        yield name, value


def _check_progress(schema: Schema, path: list[Schema], depths: dict[Schema, int]) -> int:
    """Returns how deep the schemas that describe this same value are nested."""
    if schema in path:
        raise schema.error("$ref leads back here without entering a property or an item")
    if len(path) + depths.get(schema, 0) > MAX_NESTING:
        raise schema.error(f"$ref, allOf, anyOf and oneOf are nested more than {MAX_NESTING} deep")
    if schema not in depths:
        inner = [s for name in ("allOf", "anyOf", "oneOf") for s in schema.keywords.get(name, [])]
        depths[schema] = max(
            (1 + _check_progress(s, [*path, schema], depths) for s in inner), default=0
        )
    return depths[schema]
