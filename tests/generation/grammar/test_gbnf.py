import itertools
import random
import re

import pytest

from grammar_oracles import as_gbnf, language, random_tree, vocabulary_of
from tunetab.errors import TunetabError
from tunetab.generation.grammar import Grammar, automaton
from tunetab.generation.grammar.gbnf import compile_gbnf


def test_random_grammars_allow_exactly_the_prefixes_of_their_language():
    rng, length, names = random.Random(0), 4, ["root", "x", "y"]
    texts = ["".join(t) for n in range(length + 1) for t in itertools.product("abé", repeat=n)]
    vocabulary = vocabulary_of([text.encode() for text in texts])
    compared = 0
    for _ in range(300):
        rules = {name: random_tree(rng, names) for name in names}
        source = "\n".join(f"{name} ::= {as_gbnf(tree)}" for name, tree in rules.items())
        try:
            grammar = Grammar.from_gbnf(source)
        except TunetabError as error:
            if "left recursion" in str(error):
                continue
            grammar = None
        expected = language(rules, length + 1)
        assert bool(grammar) == bool(expected), source
        if grammar:
            prefixes = {text[:end] for text in expected for end in range(1, length + 1)} - {""}
            mask = grammar.matcher(vocabulary).mask()
            assert set(itertools.compress(texts, mask)) == prefixes, source
            whole = {t for t in texts if t in prefixes | {""} and grammar.matches(t)}
            assert whole == expected & set(texts), source
            compared += 1
    assert compared > 120


@pytest.mark.parametrize(
    ("source", "accepted", "rejected"),
    [
        (r'root ::= "\t\r\n\\\"\[\]\x41\u00e9\U0001F600"', ['\t\r\n\\"[]Aé😀'], [""]),
        (r"root ::= [-a-c\]x-] [\^\-]", ["-^", "b-", "]^", "x-"], ["d^", "y-", "a]"]),
        ('root ::= [^"é]', ["e", "è", "\n", "\U0010ffff"], ['"', "é", "ee", "\ud800"]),
        ('root ::= "#" [#] . # "x"', ["##\n", "##日"], ["##", "##ax"]),
        ('root ::= "ab"{2} "c"{ 1, 2 } "d"{2,} "e"{,1}', ["ababcdd", "ababccddde"], ["abbcdd"]),
        ('root ::= "a"+? | "b"{0}', ["", "aaa"], ["b"]),
        ('root ::=\n  "a" |\n  "b"\n  | x-1_y\n\n# note\nx-1_y ::= | "c"', ["a", "", "c"], ["ab"]),
        ('\ufeffroot ::= a # note\r\na ::= "x" # note\rb ::= "y"\r\n', ["x"], ["xy"]),
        ('root ::= root "+" "1" | root "!" | "0"', ["0", "0+1!+1"], ["", "+1", "0+"]),
    ],
)
def test_notation(source, accepted, rejected):
    grammar = Grammar.from_gbnf(source)
    assert [text for text in accepted + rejected if grammar.matches(text)] == accepted


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "no rule named root"),
        (b"root", "must be GBNF text"),
        ('root = "a"', "line 1, column 1: expected name ::="),
        ('root ::= "a"\r\nb ::= c', "line 2, column 7: the rule c is not defined"),
        ('root ::= "a"\nroot ::= "b"', "line 2, column 1: the rule root is defined twice"),
        ('root ::= "a', 'column 10: this " is never closed'),
        ("root ::= [a-", "column 10: this [ is never closed"),
        ('root ::= ("a"\nb ::= "c"', "line 1, column 10: this ( is never closed"),
        ('root ::= "a")', "column 13: this ) closes nothing"),
        ("root ::= [z-a]", "column 11: the range 'z' to 'a' runs backwards"),
        ("root ::= []", "class is empty"),
        (r"root ::= [\d]", r"column 11: \d is not one of the escapes"),
        (r'root ::= "\uD800"', "U+D800 is not a Unicode character"),
        (r'root ::= "\U00110000"', "U+110000 is not a Unicode character"),
        ("root ::= *", "nothing before this to repeat"),
        ('root ::= "a"{3,2}', "column 13: the repeat count {3,2} runs backwards"),
        ('root ::= "a"{x}', "is written {m}"),
        ('root ::= "a"{99999999999}', "at most 4,294,967,296"),
        ("root ::= 'a'", "unexpected"),
        ("root ::= <think>", "angle brackets"),
        ('root ::= "a" b\nb ::= "(" b ")"', "can never finish: root, b"),
        ('root ::= b "x" | "y"\nb ::= " "? root', "root -> b -> root"),
        pytest.param("root ::= " + "(" * 5000, "nested more than 64 deep", id="deep"),
        pytest.param('root ::= "' + "a" * 300_000, "over 250,000 characters", id="long"),
        pytest.param('root ::= "' + "a" * 101_000 + '"', "over 100,000 parts", id="large"),
    ],
)
def test_a_bad_grammar_is_refused_with_its_place(source, message):
    with pytest.raises(TunetabError, match=re.escape(message)):
        Grammar.from_gbnf(source)


DOUBLING = "\n".join(f'r{n} ::= r{n + 1} "x" | r{n + 1} "y"' for n in range(60))


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ('root ::= root root | "a"', "a" * 500),
        ('root ::= "a" root root | ""', "a" * 500),
        ('root ::= "a" root "b"? | ""', "a" * 250 + "b" * 250),
        ('root ::= (("a"*)*)* ("a" | "aa")+', "a" * 500),
        ('root ::= (("a"{0,1000}){0,1000}){1,1000000000}', "a" * 500),
        ('root ::= ([a-z]+ " "?){300,100000}', "word " * 100),
        ('root ::= "(" root ")" | ""', "(" * 3000 + ")" * 3000),
        (f'root ::= r0\n{DOUBLING}\nr60 ::= "a"', "a" + "xy" * 30),
        ("root ::= " + '"a"? "b"? ' * 1500, "ba" * 2),
    ],
    ids=range(9),
)
def test_states_grow_no_faster_than_grammar_and_text(source, text):
    machine = automaton.Automaton(compile_gbnf(source))
    assert machine.complete[machine.read(machine.start, text.encode())]
    assert len(machine) < 12 * (len(text) + len(source))


def test_a_hopeless_ambiguity_is_an_error_and_leaves_the_matcher_usable(monkeypatch):
    monkeypatch.setattr(automaton, "MAX_WORK", 2000)
    grammar = Grammar.from_gbnf('root ::= [ab]* "a" [ab]{30}')
    matcher = grammar.matcher(vocabulary_of([*map(bytes, itertools.product(b"ab", repeat=10))]))
    with pytest.raises(TunetabError, match="too ambiguous"):
        matcher.mask()
    assert matcher.allows(5)
