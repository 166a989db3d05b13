"""The thinking switch, and reasoning told apart from the answer."""

import pytest
import transformers

from conversations import greedy
from tiny_runs import on_device
from tokenizer_families import family_chat, published_template
from tunetab.generation.generator import Generator
from tunetab.generation.reasoning import has_thinking_switch, opens_reasoning, split_reasoning
from tunetab.text.chat import ChatFormat

MESSAGES = [{"role": "user", "content": "hello"}]


@on_device
async def test_thinking_reaches_the_template(tiny):
    template = published_template("qwen3")
    files = {path.name: path.read_bytes() for path in tiny.folder.glob("tokenizer*.json")}
    chat = ChatFormat(files | {"chat_template.jinja": template.encode()}, config={})
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny.folder)
    generator, prompts = await Generator.create(tiny.model, chat), []
    for on in (False, True):
        await generator.complete(MESSAGES, greedy(0, enable_thinking=on))
        prompts.append(generator.tokens)
        assert prompts[-1] == tokenizer.apply_chat_template(
            MESSAGES, chat_template=template, add_generation_prompt=True, enable_thinking=on
        ).get("input_ids")
    assert prompts[0] != prompts[1]
    await generator.release()


@pytest.mark.parametrize(
    ("template", "switch", "opened"),
    [
        ("qwen2_5", False, [False, False]),
        ("qwen3", True, [False, False]),
        ("qwen3_5_nothink", True, [False, True]),
        ("qwen3_thinking_2507", False, [True, True]),
    ],
)
def test_published_templates_say_whether_they_think(template, switch, opened):
    chat = family_chat("qwen3", published_template(template))
    assert has_thinking_switch(chat) == switch
    prompts = [chat.prompt_text(MESSAGES, thinking=on) for on in (False, True)]
    assert list(map(opens_reasoning, prompts)) == opened


@pytest.mark.parametrize(
    ("text", "opened", "parts"),
    [
        ("<think>\nwhy\n</think>\n\nA", False, ("why", "A")),
        ("why\n</think>\n\nA", True, ("why", "A")),
        ("<|channel>thought\nwhy\n<channel|>A", False, ("why", "A")),
        ("<think>\nstill going", False, ("still going", "")),
        (" The tag <think> is text</think>", False, ("", " The tag <think> is text</think>")),
    ],
)
def test_reasoning_is_split_from_the_answer(text, opened, parts):
    assert split_reasoning(text, opened=opened) == parts
