"""What samplers need to know of a model's tokens."""

from tunetab.generation.completion import CompletionParams
from tunetab.generation.grammar import Grammar, Matcher, Vocabulary
from tunetab.text.chat import ChatFormat


class Lexicon:
    """Make one for a model: it keeps what grammars have learnt of the vocabulary."""

    def __init__(self, chat: ChatFormat, vocab_size: int) -> None:
        self.tokenizer = chat.tokenizer
        self.vocab_size = vocab_size
        self.end_ids = frozenset(end for end in chat.stop_ids if end < vocab_size)
        self._vocabulary = Vocabulary(self.tokenizer, self.end_ids, vocab_size)

    def matcher(self, params: CompletionParams) -> Matcher | None:
        if params.json_schema is not None:
            return Grammar.from_json_schema(params.json_schema).matcher(self._vocabulary)
        if params.grammar:
            return Grammar.from_gbnf(params.grammar).matcher(self._vocabulary)
        return None
