"""Judges and writers of text that share no code with the grammar engine."""

import json
from types import SimpleNamespace

import jsonschema
import numpy as np

from tunetab.generation.grammar import Vocabulary


def is_valid(schema, text):
    validator = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    return validator(schema, format_checker=validator.FORMAT_CHECKER).is_valid(json.loads(text))


def vocabulary_of(texts):
    """These tokens, then a stop token."""
    tokenizer = SimpleNamespace(added_tokens=[], token_bytes=texts.__getitem__)
    return Vocabulary(tokenizer, [len(texts)], len(texts) + 1)


def sample(grammar, vocabulary, rng, *, hurry_after=40):
    """The text of a model that picks at random, and in time prefers to close what is open."""
    matcher, tokens = grammar.matcher(vocabulary), []
    (stop,) = vocabulary.stop_ids
    while len(tokens) < 5000:
        options = np.flatnonzero(matcher.mask())
        if len(tokens) > hurry_after and rng.random() < 0.8:
            closing = [t for t in options if t == stop or vocabulary.text(t) in b'"]}']
            options = closing or options
        token = rng.choice(options)
        matcher.accept(token)
        if token == stop:
            return b"".join(map(vocabulary.text, tokens)).decode()
        tokens.append(token)
    raise AssertionError(f"no end after {b''.join(map(vocabulary.text, tokens[:200]))}")


# A tree is ("text", str), ("class", str), ("rule", name), ("all", trees), ("any", trees) or
# ("repeat", tree, low, high or None).


def random_tree(rng, names, depth=3):
    kind = rng.choice(["text", "text", "class", "rule", *["all", "any", "repeat"] * depth])
    if kind == "text":
        return kind, "".join(rng.choices("abé", k=rng.choice([0, 1, 1, 1, 2])))
    if kind == "class":
        return kind, "".join(rng.sample("abé", 2))
    if kind == "rule":
        return kind, rng.choice(names)
    if kind == "repeat":
        low = rng.choice([0, 0, 1, 2])
        return kind, random_tree(rng, names, depth - 1), low, rng.choice([None, low, low + 1, 3])
    return kind, [random_tree(rng, names, depth - 1) for _ in range(rng.choice([2, 3]))]


def as_gbnf(tree):
    match tree:
        case "text", text:
            return f'"{text}"'
        case "class", members:
            return f"[{members}]"
        case "rule", name:
            return name
        case "repeat", part, low, high:
            return f"{as_gbnf(part)}{{{low},{'' if high is None else high}}}"
        case kind, parts:
            return f"({(' ' if kind == 'all' else ' | ').join(map(as_gbnf, parts))})"


def language(rules, length):
    """Every text of the rule root, cut to `length` characters, as the least fixed point."""

    def joined(heads, tails):
        cut = [{tail[:room] for tail in tails} for room in range(length + 1)]
        return {head + tail for head in heads for tail in cut[length - len(head)]}

    def texts(tree):
        match tree:
            case "text", text:
                return {text}
            case "class", members:
                return set(members)
            case "rule", name:
                return known[name]
            case "any", parts:
                return set().union(*map(texts, parts))
            case "all", parts:
                result = {""}
                for part in parts:
                    result = joined(result, texts(part))
                return result
            case "repeat", part, low, high:
                result, power, once = set(), {""}, texts(part)
                for count in range((low + length if high is None else high) + 1):
                    result |= power if count >= low else set()
                    power = joined(power, once)
                return result

    known = {name: set() for name in rules}
    while (better := {name: texts(tree) for name, tree in rules.items()}) != known:
        known = better
    return known["root"]
