"""Constrained decoding: which tokens a GBNF grammar or a JSON Schema lets come next."""

from tunetab.generation.grammar.matcher import Grammar, Matcher
from tunetab.generation.grammar.vocabulary import Vocabulary

__all__ = ["Grammar", "Matcher", "Vocabulary"]
