"""Compiles a JSON Schema to a grammar whose every text is valid under it."""

import json
from collections.abc import Hashable
from itertools import combinations
from typing import Any

from tunetab.errors import TunetabError
from tunetab.generation.grammar.analysis import Analysis
from tunetab.generation.grammar.automaton import Automaton
from tunetab.generation.grammar.constraints import Constraints, Fork, type_of
from tunetab.generation.grammar.expressions import NOTHING, Expressions
from tunetab.generation.grammar.formats import STRING_FORMATS
from tunetab.generation.grammar.json_syntax import JsonSyntax
from tunetab.generation.grammar.pattern import PatternError, compile_pattern
from tunetab.generation.grammar.schema_document import Schema, read_schema

MAX_VISITS = 100_000  # Each time that a schema or a listed value is applied to a value.
MAX_ONE_OF = 100

_ANY_STRING = Schema("a property name", {"type": ["string"]})
_STRUCTURE = {
    "object": ("properties", "required", "additionalProperties", "propertyNames"),
    "array": ("items", "prefixItems", "minItems", "maxItems"),
}


def compile_schema(text: str) -> Analysis:
    return _Compiler().compile(Constraints([read_schema(text)]))


class _Compiler:
    """Each distinct set of constraints on a value becomes one rule, which also ends recursion."""

    def __init__(self) -> None:
        self._build = Expressions()
        self._syntax = JsonSyntax(self._build)
        self._rules: dict[Hashable, tuple[int, Constraints]] = {}
        self._undefined: list[tuple[int, Constraints]] = []
        self._visits = 0

    def compile(self, constraints: Constraints) -> Analysis:
        root = self._rule(constraints)
        while self._undefined:
            rule, demands = self._undefined.pop()
            self._build.define(rule, self._value(demands))
        analysis = Analysis(self._build, root)
        if not analysis.productive[root]:
            raise self._blame(constraints, analysis).schemas[0].error("no value can satisfy this")
        return analysis

    def _blame(self, constraints: Constraints, analysis: Analysis) -> Constraints:
        """Follows impossible required properties down to the innermost."""
        seen = {constraints.key}
        while True:
            for inner in map(constraints.of_property, constraints.required):
                known = self._rules.get(inner.key)
                if known and not analysis.productive[known[0]] and inner.key not in seen:
                    seen.add(inner.key)
                    constraints = inner
                    break
            else:
                return constraints

    def _rule(self, constraints: Constraints) -> int:
        self._visit(len(constraints.schemas))
        if constraints.key not in self._rules:
            self._visit(sum(map(len, constraints.all("enum"))))
            place = constraints.schemas[-1].place if constraints.schemas else "any value"
            self._rules[constraints.key] = (self._build.declare(place), constraints)
            self._undefined.append(self._rules[constraints.key])
        return self._rules[constraints.key][0]

    def _visit(self, count: int) -> None:
        self._visits += count
        if self._visits > MAX_VISITS:
            raise TunetabError(
                "The JSON Schema is too large: counting each combination of allOf, anyOf and "
                f"oneOf, it applies over {MAX_VISITS:,} schemas and listed values."
            )

    def _value(self, constraints: Constraints) -> int:
        build, syntax = self._build, self._syntax
        if fork := constraints.next_fork():
            return build.choice(*map(self._rule, _options(constraints, fork)))
        if constraints.values is not None:
            return build.choice(*map(syntax.constant, _admitted_values(constraints)))
        types, forms = constraints.types, []
        if "null" in types:
            forms.append(syntax.constant(None))
        if "boolean" in types:
            forms += [syntax.constant(True), syntax.constant(False)]
        if "number" in types:
            bounds = constraints.decimal_range()
            forms.append(syntax.decimal(*bounds) if bounds else syntax.any_number)
        elif "integer" in types:
            forms.append(syntax.integer(*constraints.integer_range()))
        if "string" in types:
            forms.append(_string(syntax, constraints))
        if "array" in types:
            count = max(map(len, constraints.all("prefixItems")), default=0)
            *leading, other = (self._rule(constraints.of_item(i)) for i in range(count + 1))
            forms.append(syntax.array(leading, other, *constraints.counts("Items")))
        if "object" in types:
            forms.append(self._object(constraints))
        return build.choice(*forms)

    def _object(self, constraints: Constraints) -> int:
        syntax, names = self._syntax, constraints.property_names()
        self._visit(len(names) * len(constraints.schemas))
        members = [
            (name, self._rule(constraints.of_property(name)), name in constraints.required)
            for name in names
        ]
        keys = constraints.all("propertyNames")
        if keys and names:
            raise keys[0].error("propertyNames is not supported beside properties or required")
        if not constraints.writes_other_properties():
            return syntax.object(members, NOTHING)
        key = (
            self._rule(Constraints([*keys, _ANY_STRING]))
            if keys
            else syntax.string_other_than(names)
        )
        return syntax.object(members, syntax.member(key, self._rule(constraints.of_property(None))))


def _options(constraints: Constraints, fork: Fork) -> list[Constraints]:
    schema, keyword = fork
    options = [constraints.choosing(fork, option) for option in schema.keywords[keyword]]
    if keyword == "anyOf":
        return options
    listed = [key for option in options for key in option.values or ()]
    if all(option.values is not None for option in options) and len(listed) == len(set(listed)):
        return options
    if len(options) > MAX_ONE_OF:
        raise schema.error(f"oneOf has more than {MAX_ONE_OF} options; use anyOf")
    for (i, first), (j, second) in combinations(enumerate(options), 2):
        if not (first.excludes(second) and second.excludes(first)):
            raise schema.error(
                f"oneOf cannot be enforced, since a value might match both option {i} and option "
                f"{j}; use anyOf, or give each option a required property with its own const"
            )
    return options


def _string(syntax: JsonSyntax, constraints: Constraints) -> int:
    patterns = {}
    for schema in constraints.schemas:
        if "pattern" in schema.keywords:
            patterns[schema.keywords["pattern"]] = (schema, "pattern")
        if (name := schema.keywords.get("format")) in STRING_FORMATS:
            patterns[STRING_FORMATS[name]] = (schema, f"format {name}")
    shortest, longest = constraints.counts("Length")
    if not patterns:
        return syntax.string(syntax.build.repeat(syntax.any_character, shortest, longest))
    pattern, (schema, keyword) = patterns.popitem()
    if patterns:
        raise schema.error(f"{keyword} cannot be combined with another pattern or format")
    try:
        return syntax.string(compile_pattern(syntax, pattern, shortest, longest))
    except PatternError as error:
        raise schema.error(f"{keyword} cannot be enforced: {error}") from error


def _admitted_values(constraints: Constraints) -> list[Any]:
    """The values of `enum` and `const` that pass the other keywords too."""
    strings = None
    if any(map(constraints.all, ("pattern", "format", "minLength", "maxLength"))):
        syntax = JsonSyntax(Expressions())
        strings = Automaton(Analysis(syntax.build, _string(syntax, constraints)))

    def admits(value: Any) -> bool:
        kind = type_of(value)
        for keyword in _STRUCTURE.get(kind, ()):
            if constraints.all(keyword):
                raise constraints.schemas[0].error(
                    f"{keyword} is not supported beside enum or const"
                )
        if kind == "string" and strings is not None:
            text = json.dumps(value, ensure_ascii=False).encode()
            return strings.complete[strings.read(strings.start, text)]
        return kind not in ("integer", "number") or constraints.admits_number(value)

    return list(filter(admits, (constraints.values or {}).values()))
