import re

import pytest

from portable.sampling import make_lexicon
from tiny_tokenizer import save_tiny_tokenizer
from tunetab.errors import TunetabError
from tunetab.formats.settings import flatten, with_settings
from tunetab.generation.completion import CompletionParams, read_completion_params
from tunetab.generation.sampling.guidance import negative_ids
from tunetab.generation.sampling.sampler import Sampler
from tunetab.text.chat import ChatFormat


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("stop", "a,b", ("a,b",)),
        ("stop", "[INST]", ("[INST]",)),
        ("stop", "1", ("1",)),
        ("stop", '["\\n", "x"]', ("\n", "x")),
        ("dry_sequence_breakers", "[]", ()),
        ("logit_bias", '[[5, 0], [6, false], ["12", 1]]', ((5, 0.0), (6, False), ("12", 1.0))),
        ("json_schema", '{"type": "null"}', {"type": "null"}),
        ("grammar", 'root ::= "1"', 'root ::= "1"'),
        ("negative_prompt", "12", "12"),
        ("mirostat", "2", 2),
    ],
)
def test_values_typed_on_the_command_line(key, text, value):
    assert repr(getattr(with_settings(CompletionParams(), {key: text}), key)) == repr(value)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"temprature": 1}, "Did you mean temperature"),
        ({"n_threads": 4}, "n_threads has no meaning"),
        ({"temperature": float("nan")}, "temperature cannot be nan"),
        ({"top_k": 1.5}, "top_k cannot be 1.5"),
        ({"top_p": 1.5}, "top_p cannot be 1.5"),
        ({"typical_p": -1}, "typical_p cannot be -1"),
        ({"xtc_probability": 2}, "xtc_probability cannot be 2"),
        ({"n_predict": -2}, "n_predict cannot be -2"),
        ({"n_probs": -1}, "n_probs cannot be -1"),
        ({"penalty_repeat": 0}, "penalty_repeat cannot be 0"),
        ({"penalty_last_n": -2}, "penalty_last_n cannot be -2"),
        ({"dry_base": 0.5}, "dry_base cannot be 0.5"),
        ({"dry_multiplier": -1}, "dry_multiplier cannot be -1"),
        ({"dry_sequence_breakers": [""]}, "dry_sequence_breakers cannot be"),
        ({"mirostat": 3}, "mirostat cannot be 3"),
        ({"stop": [""]}, "stop cannot be"),
        ({"stop": "END"}, "stop cannot be"),
        ({"logit_bias": [5, 1]}, "logit_bias cannot be"),
        ({"logit_bias": [["", 1]]}, "logit_bias cannot be"),
        ({"logit_bias": [[5, True]]}, "logit_bias cannot give 5 the bias True"),
        ({"logit_bias": [[5, float("nan")]]}, "logit_bias cannot give 5 the bias nan"),
        ({"logit_bias": [[331, 1]]}, "logit_bias names the token 331"),
        ({"logit_bias": [[-1, 1]]}, "logit_bias names the token -1"),
        ({"logit_bias": [[n, False] for n in range(331)]}, "bans every token"),
        ({"grammar": "root ::= missing"}, "missing"),
        ({"grammar": 'root ::= "a"', "json_schema": {}}, "cannot both be set"),
    ],
)
def test_bad_parameters_are_named(tokenizer_json, given, message):
    with pytest.raises(TunetabError, match=message):
        Sampler(read_completion_params(given), make_lexicon(tokenizer_json, 331), [7])


def test_the_negative_prompt_replaces_the_last_user_message_or_the_text(tmp_path):
    files = {path.name: path.read_bytes() for path in save_tiny_tokenizer(tmp_path).iterdir()}
    chat = ChatFormat(files, config={})
    guided = CompletionParams(guidance_scale=2, negative_prompt="no")

    def conversation(last):
        turns = [("system", "s"), ("user", "a"), ("assistant", "b"), ("user", last)]
        return [{"role": role, "content": content} for role, content in turns]

    messages = conversation("yes")
    assert negative_ids(messages, [1], guided, chat) == chat.prompt_ids(conversation("no"))
    assert messages == conversation("yes")
    assert negative_ids("yes", [5, 6], guided, chat) == chat.raw_ids("no")
    assert negative_ids([5, 6], [5, 6], CompletionParams(guidance_scale=2), chat) == [6]
    assert negative_ids("yes", [5, 6], CompletionParams(negative_prompt="no"), chat) is None
    with pytest.raises(TunetabError, match="needs a user message"):
        negative_ids(messages[:1], [1], guided, chat)


def test_the_manual_lists_every_parameter(checkout):
    manual = (checkout / "docs" / "sampling.md").read_text(encoding="utf-8")
    keys = [key for key, _ in flatten(CompletionParams())]
    assert [key for key in keys if not re.search(rf"^\| `{key}` \|", manual, re.MULTILINE)] == []
