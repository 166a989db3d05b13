"""All that several schemas demand of one value."""

import math
from collections.abc import Hashable, Iterable
from fractions import Fraction
from functools import cached_property
from typing import Any

from tunetab.generation.grammar.expressions import UNBOUNDED
from tunetab.generation.grammar.formats import INTEGER_FORMATS
from tunetab.generation.grammar.json_syntax import SCALE
from tunetab.generation.grammar.schema_document import TYPES, Schema

Fork = tuple[Schema, str]  # A schema and its keyword "anyOf" or "oneOf".

_DISJOINT_DEPTH = 3
_PYTHON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer"}


class Constraints:
    """Schemas that all hold, with those of their `allOf`. `taken` are the forks already decided."""

    def __init__(self, schemas: Iterable[Schema], taken: frozenset[Fork] = frozenset()) -> None:
        found: dict[Schema, None] = {}
        unvisited = list(schemas)[::-1]
        while unvisited:
            schema = unvisited.pop()
            if schema not in found and schema.keywords:
                found[schema] = None
                unvisited += reversed(schema.keywords.get("allOf", []))
        self.schemas, self.taken = tuple(found), taken
        self.key = (frozenset(found), taken)

        # "number" always comes with "integer".
        self.types = set(TYPES)
        for names in self.all("type"):
            self.types &= {*names, *(["integer"] if "number" in names else [])}
        self.required = dict.fromkeys(name for names in self.all("required") for name in names)
        for schema, _ in taken:
            # OpenAPI's tag must be written even where, having a default, it is not `required`.
            tag = schema.keywords.get("discriminator", {}).get("propertyName")
            if isinstance(tag, str):
                self.required[tag] = None

    def all(self, keyword: str) -> list[Any]:
        return [schema.keywords[keyword] for schema in self.schemas if keyword in schema.keywords]

    def next_fork(self) -> Fork | None:
        forks = (
            (s, name) for s in self.schemas for name in ("anyOf", "oneOf") if name in s.keywords
        )
        return next((fork for fork in forks if fork not in self.taken), None)

    def choosing(self, fork: Fork, option: Schema) -> "Constraints":
        return Constraints([*self.schemas, option], self.taken | {fork})

    @cached_property
    def values(self) -> dict[Hashable, Any] | None:
        """Those of the right type that every `enum` and `const` lists, if there is any."""
        lists = [
            {_identity(v): v for v in values} for values in self.all("const") + self.all("enum")
        ]
        if not lists:
            return None
        return {
            key: value
            for key, value in lists[0].items()
            if type_of(value) in self.types and all(key in other for other in lists)
        }

    def counts(self, noun: str) -> tuple[int, int]:
        """The bounds on "Items" or "Length"."""
        return max([0, *self.all(f"min{noun}")]), min([UNBOUNDED, *self.all(f"max{noun}")])

    def property_names(self) -> list[str]:
        listed = [name for properties in self.all("properties") for name in properties]
        return list(dict.fromkeys([*listed, *self.required]))

    def writes_other_properties(self) -> bool:
        """A schema that lists properties gets only those, unless it asks for more."""
        asked = self.all("additionalProperties")
        if any(schema.keywords.get("type") == [] for schema in asked):
            return False
        return bool(asked) or not self.all("properties")

    def of_property(self, name: str | None) -> "Constraints":
        """None stands for any name that no schema lists."""
        inner = (
            s.keywords.get("properties", {}).get(name, s.keywords.get("additionalProperties"))
            for s in self.schemas
        )
        return Constraints(filter(None, inner))

    def of_item(self, index: int) -> "Constraints":
        inner = []
        for schema in self.schemas:
            leading = schema.keywords.get("prefixItems", [])
            inner.append(leading[index] if index < len(leading) else schema.keywords.get("items"))
        return Constraints(filter(None, inner))

    def admits_number(self, value: float) -> bool:
        return all(
            sign * value > sign * bound or (value == bound and not exclusive)
            for sign in (1, -1)
            for bound, exclusive in self._bounds(sign)
        )

    def integer_range(self) -> tuple[int, int]:
        def least(sign: int) -> int:
            edges = [
                math.floor(sign * bound) + 1 if exclusive else math.ceil(sign * bound)
                for bound, exclusive in self._bounds(sign)
            ]
            return max([1 - SCALE, *edges])

        return least(1), -least(-1)

    def decimal_range(self) -> tuple[int, int] | None:
        """In units of 1 / SCALE, such that a number is in bounds even once rounded to a float."""

        def least(sign: int) -> int:
            edges = [1 - SCALE * SCALE]
            for bound, exclusive in self._bounds(sign):
                target = max(min(sign * bound, SCALE), -SCALE)
                edge = float(target)
                if edge < target or (edge == target and exclusive):
                    edge = math.nextafter(edge, math.inf)
                # The short form lets 0.1 be written as 0.1; for a whole number it is not exact.
                edges.append(math.ceil(Fraction(edge if edge.is_integer() else repr(edge)) * SCALE))
            return max(edges)

        return (least(1), -least(-1)) if self._bounds(1) or self._bounds(-1) else None

    def _bounds(self, sign: int) -> list[tuple[float, bool]]:
        """The lower (sign 1) or upper (sign -1) bounds, each with whether it is exclusive."""
        name = "Minimum" if sign == 1 else "Maximum"
        inclusive = self.all(name.lower())
        inclusive += [
            INTEGER_FORMATS[f][sign < 0] for f in self.all("format") if f in INTEGER_FORMATS
        ]
        return [(b, False) for b in inclusive] + [(b, True) for b in self.all(f"exclusive{name}")]

    def excludes(self, other: "Constraints", *, depth: int = 0, final: bool = True) -> bool:
        """Whether it is certain that nothing written for these is valid under `other`.

        `final` is False where a fork further out may still add properties to this value.
        """
        shared = self._possible_types() & other._possible_types()
        if self.values is not None and other.values is not None:
            return not self.values.keys() & other.values.keys()
        for name, noun in (("string", "Length"), ("array", "Items")):
            if name in shared and _apart(self.counts(noun), other.counts(noun)):
                shared.remove(name)
        if shared & {"number", "integer"} and self._numbers_apart(other):
            shared -= {"number", "integer"}
        if shared == {"object"} and self.values is None and depth < _DISJOINT_DEPTH:
            return self._objects_apart(other, depth, final=final and not self.next_fork())
        return not shared

    def _possible_types(self) -> set[str]:
        return self.types if self.values is None else set(map(type_of, self.values.values()))

    def _numbers_apart(self, other: "Constraints") -> bool:
        return any(
            high < low or (high == low and (high_excluded or low_excluded))
            for below, above in ((self, other), (other, self))
            for high, high_excluded in below._bounds(-1)
            for low, low_excluded in above._bounds(1)
        )

    def _objects_apart(self, other: "Constraints", depth: int, *, final: bool) -> bool:
        unlisted = other.required.keys() - set(self.property_names())
        if final and unlisted and not self.writes_other_properties():
            return True
        return any(
            self.of_property(name).excludes(other.of_property(name), depth=depth + 1, final=final)
            for name in self.required | other.required
        )


def type_of(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    return _PYTHON_TYPES.get(type(value), "null")


def _apart(first: tuple[int, int], second: tuple[int, int]) -> bool:
    return first[1] < second[0] or second[1] < first[0]


def _identity(value: Any) -> Hashable:
    """Equal for values that JSON Schema calls equal: 1 is 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    if isinstance(value, list):
        return ("array", *map(_identity, value))
    return (type_of(value), value)
