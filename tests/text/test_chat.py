import asyncio
import json
from itertools import groupby
from types import SimpleNamespace

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from tokenizer_families import (
    family_chat,
    family_files,
    published_template,
)
from tunetab.errors import TunetabError
from tunetab.text.chat import NO_LOSS, ChatFormat
from tunetab.text.conversations import read_conversation


def dialogue(*contents):
    roles = ["user", "assistant"] * len(contents)
    return [{"role": role, "content": text} for role, text in zip(roles, contents, strict=False)]


def label(chat, messages):
    return chat.label(read_conversation({"messages": messages}).messages)


def answers(chat, sequences):
    """For each run of loss: the ids before it, and its text."""
    found = []
    for sequence in sequences:
        assert len(sequence.labels) == len(sequence.input_ids)
        assert sequence.labels[-1] != NO_LOSS
        start = 0
        for has_loss, group in groupby(sequence.labels, lambda label: label != NO_LOSS):
            run = list(group)
            if has_loss:
                assert run == sequence.input_ids[start : start + len(run)]
                found.append((sequence.input_ids[:start], chat.tokenizer.decode(run)))
            start += len(run)
    return found


@pytest.mark.parametrize("thinking", [False, True])
def test_prompt_equals_transformers_rendering_run_by_tokenizers(model, thinking):
    messages = [{"role": "system", "content": "Be brief."}, *dialogue("٣ é?", "Yes. ", " 12345")]
    [text], _ = render_jinja_template(
        [messages],
        chat_template=model.chat.template_source,
        add_generation_prompt=True,
        enable_thinking=thinking,
        **model.named_tokens,
    )
    expected = model.reference.encode(text, add_special_tokens=False).ids
    assert model.chat.prompt_ids(messages, thinking=thinking) == expected


def test_loss_falls_on_each_answer_after_the_ids_that_chat_feeds(model):
    messages = dialogue("a", "B", "c", "D")
    sequences = label(model.chat, messages)
    assert answers(model.chat, sequences) == [
        (model.chat.prompt_ids(messages[:1]), "B" + model.end),
        (model.chat.prompt_ids(messages[:3]), "D" + model.end),
    ]
    assert len(sequences) == (2 if model.name.startswith("qwen3") else 1)


def test_an_answer_never_merges_into_the_prompt(model):
    [(prompt, text)] = answers(model.chat, label(model.chat, dialogue("a", "\n\n  B")))
    assert prompt == model.chat.prompt_ids(dialogue("a"))
    assert text.lstrip() == "B" + model.end


def test_three_spellings_of_reasoning_give_the_same_ids(model):
    spellings = [
        dialogue("a", "r\n</think>\n\nA"),
        dialogue("a", "<think>\nr\n</think>\n\nA"),
        [*dialogue("a"), {"role": "assistant", "content": "A", "reasoning_content": "r"}],
    ]
    first, *others = (label(model.chat, messages) for messages in spellings)
    assert others == [first, first]
    opener = "" if model.name.startswith("qwen3_5") else "<think>\n"
    assert answers(model.chat, first) == [
        (
            model.chat.prompt_ids(dialogue("a"), thinking=True),
            f"{opener}r\n</think>\n\nA{model.end}",
        )
    ]


def reconfigured(model, **settings):
    """Without the generation config, which may name further stop tokens."""
    config = json.loads(model.files["tokenizer_config.json"]) | settings
    files = {"tokenizer_config.json": json.dumps(config).encode()}
    return ChatFormat(files | {"tokenizer.json": model.files["tokenizer.json"]}, config={})


def test_each_answer_trains_one_end_of_turn_that_stops_chat(model):
    end_id = model.reference.token_to_id(model.end)
    [sequence] = label(model.chat, dialogue("a", "B"))
    assert label(reconfigured(model, pad_token=model.end), dialogue("a", "B")) == [sequence]
    assert sequence.labels.count(end_id) == 1
    assert sequence.labels[-1] == end_id
    assert end_id in model.chat.stop_ids
    assert model.chat.format_note is None


def test_bos_occurs_as_often_as_the_model_expects(model):
    start = [model.reference.token_to_id(model.bos)] if model.bos else []
    assert model.chat.raw_ids("the") == model.reference.encode("the").ids
    assert model.chat.raw_ids((model.bos or "") + "the") == model.chat.raw_ids("the")
    for sequence in label(model.chat, dialogue("a", "B", "c", "D")):
        if start:
            assert sequence.input_ids[:1] == start
            assert sequence.input_ids.count(start[0]) == 1
        else:
            assert model.chat.tokenizer.decode(sequence.input_ids[:1]) == "<|im_start|>"


def test_special_token_text_in_content_stays_text(model):
    special = {
        token.id: token.content for token in model.chat.tokenizer.added_tokens if token.special
    }
    text = "x " + "".join(special.values()) + model.end * 2
    [plain] = label(model.chat, dialogue("a", "B"))
    [sequence] = label(model.chat, dialogue(text, text))
    assert [i for i in sequence.input_ids if i in special] == [
        i for i in plain.input_ids if i in special
    ]
    [(prompt, answer)] = answers(model.chat, [sequence])
    assert prompt == model.chat.prompt_ids(dialogue(text))
    assert text in model.chat.tokenizer.decode(prompt)
    assert answer == text + model.end


@pytest.mark.parametrize("spelt", [int, str])
def test_an_answer_of_weight_zero_is_only_context(model, spelt):
    messages = dialogue("a", "B", "c", "D")
    messages[1]["weight"], messages[3]["weight"] = spelt(0), spelt(1)
    assert answers(model.chat, label(model.chat, messages)) == [
        (model.chat.prompt_ids(messages[:3]), "D" + model.end)
    ]


BASE_EOS = {
    "smollm2": "<|endoftext|>",
    "qwen3": "<|endoftext|>",
    "qwen3_5_think": "<|endoftext|>",
    "llama3": "<|end_of_text|>",
    "gemma3": "<eos>",
}


@pytest.mark.parametrize(("name", "eos"), BASE_EOS.items())
def test_a_model_without_a_template_learns_to_stop(model_named, name, eos):
    chat = reconfigured(model_named(name), chat_template=None, eos_token=eos)
    messages = dialogue("a", "B", "c", "D")
    [sequence] = label(chat, messages)
    bos = model_named(name).bos or ""
    assert chat.tokenizer.decode(sequence.input_ids) == (
        f"{bos}User:\na\n\nAssistant:\nB{eos}User:\nc\n\nAssistant:\nD{eos}"
    )
    assert answers(chat, [sequence]) == [
        (chat.prompt_ids(messages[:1]), "B" + eos),
        (chat.prompt_ids(messages[:3]), "D" + eos),
    ]
    assert chat.stop_ids == {chat.tokenizer.token_id(eos)}
    assert "no chat template" in chat.format_note


# Gemma's base models have no template.
@pytest.mark.parametrize("name", ["smollm2", "qwen3", "qwen3_5_think", "llama3"])
def test_a_base_model_ends_answers_with_the_token_that_it_knows(model_named, name):
    base = reconfigured(model_named(name), eos_token=BASE_EOS[name])
    [(_, text)] = answers(base, label(base, dialogue("a", "B")))
    assert text == "B" + BASE_EOS[name]
    assert base.tokenizer.token_id(BASE_EOS[name]) in base.stop_ids
    assert "base model" in base.format_note


def test_a_config_that_stops_at_the_end_of_turn_marks_a_tuned_model():
    files = family_files("qwen3", published_template("qwen2_5"), eos_token="<|endoftext|>")
    end_id = ChatFormat(files, config={}).tokenizer.token_id("<|im_end|>")
    tuned = ChatFormat(files, config={"eos_token_id": end_id})
    [(_, text)] = answers(tuned, label(tuned, dialogue("a", "B")))
    assert text == "B<|im_end|>"


def test_a_template_without_an_end_token_gets_the_eos():
    template = (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}\n\n{% endfor %}"
        "{{ 'assistant:' if add_generation_prompt }}"
    )
    chat = family_chat("gemma3", template)
    assert answers(chat, label(chat, dialogue("a", "B"))) == [
        (chat.prompt_ids(dialogue("a")), " B<eos>")
    ]


def test_load_gathers_the_template_and_stop_ids_from_every_file():
    files = family_files("gemma3", "overridden", eos_token={"content": "<eos>"}) | {
        "chat_template.jinja": published_template("gemma3").encode(),
        "generation_config.json": b'{"eos_token_id": [0, 999999]}',
    }

    async def read_file(name):
        return files[name]

    manifest = SimpleNamespace(files=files, config={"text_config": {"eos_token_id": 3}})
    chat = asyncio.run(ChatFormat.load(SimpleNamespace(manifest=manifest, read_file=read_file)))
    stops = {chat.tokenizer.decode([token_id]) for token_id in chat.stop_ids}
    assert stops == {"<end_of_turn>", "<eos>", "<pad>", "<unk>"}


def test_the_default_of_several_named_templates_is_used():
    source = published_template("qwen2_5")
    named = [{"name": "tool_use", "template": "x"}, {"name": "default", "template": source}]
    assert family_chat("qwen3", named).template_source == source


@pytest.mark.parametrize(
    ("replaced", "reason"),
    [
        ({"tokenizer_config.json": b"<html>"}, "tokenizer_config.json is damaged"),
        ({"tokenizer_config.json": b"{}"}, "could never stop"),
        ({"generation_config.json": json.dumps({"eos_token_id": "2"}).encode()}, "eos_token_id"),
        ({"chat_template.jinja": b"{{ messages[0].content }}"}, "leaves out the assistant"),
    ],
)
def test_unusable_model_files_are_refused(replaced, reason):
    with pytest.raises(TunetabError, match=reason):
        ChatFormat(family_files("qwen3", None) | replaced, config={})


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        ([], "no messages"),
        ([{"role": "robot", "content": "a"}], "unknown role 'robot'"),
        ([{"role": "user", "content": 7}], "a number"),
        (dialogue("\ud83c"), "half of a character"),
    ],
)
def test_a_bad_prompt_is_refused(smollm2_chat, messages, reason):
    with pytest.raises(TunetabError, match=reason):
        smollm2_chat.prompt_ids(messages)
