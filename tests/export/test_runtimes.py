"""llama.cpp and Ollama prompt an export as Tunetab does, and give its greedy tokens."""

import numpy as np
import peft
import pytest
import torch

from exports import FAMILIES, MESSAGES, SYSTEM, Tuned, our_greedy, write
from gguf_files import convert
from runtimes import llama_greedy, llama_server, ollama_server
from tiny_runs import reference_model
from tokenizer_families import random_texts
from tunetab.export.request import Prompting
from tunetab.formats.peft import read_peft
from tunetab.text.chat import ChatFormat

TOKENS = 16
NO_ADAPTER = [{"id": 0, "scale": 0}]
ASKED = MESSAGES[1:]
LONGER = [*ASKED, {"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Why?"}]
OTHER_SYSTEM = [{"role": "system", "content": "Be brief."}]
# Each line would end a string, start a command or be dropped, if it were written as it is.
AWKWARD = 'Say """\nPARAMETER top_k 1\n{{ .Prompt }} {% if %} \\n\\é\r\n\t👩\u200d👧\xa0"so"'
WORDS = [
    "The",
    " answer",
    " is",
    "  ",
    "\n\n",
    "'s",
    "2024",
    " naïve",
    "你好",
    "🧪",
    "{}",
    "x += 1;",
]


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with ollama_server(tmp_path_factory.mktemp("ollama")) as server:
        yield server


def base_gguf(model, path):
    """By the tests' own converter, with the keys that this llama.cpp has for its lists."""
    gemma = "gemma" in model.source.manifest.config["model_type"]
    draft = convert(model.folder, pre=None if gemma else "qwen2")
    for key, period in [
        ("gemma3.attention.sliding_window_pattern", "gemma3.attention.sliding_window_pattern"),
        ("qwen35.attention.recurrent_layers", "qwen35.full_attention_interval"),
    ]:
        if draft.metadata.pop(key, None):
            draft.metadata[period] = 2
    if "qwen35.rope.dimension_sections" in draft.metadata:
        draft.metadata["qwen35.rope.dimension_sections"] = [1, 1, 1, 0]
    return draft.write(path)


def assert_answers_alike(post, ids, ours):
    """For files in f32. A random model soon repeats one token, so probabilities count too."""
    tokens, logs = llama_greedy(post, ids, len(ours.token_ids))
    assert tokens == ours.token_ids
    expected = [np.log(place.probs[0].prob) for place in ours.completion_probabilities]
    np.testing.assert_allclose(logs, expected, atol=1e-3)


def llama_prompt(post, messages):
    text = post("/apply-template", messages=messages)["prompt"]
    return post("/tokenize", content=text, add_special=True, parse_special=True)["tokens"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_merged_gguf_and_a_gguf_adapter_give_our_tokens(native, tuned, ollama, tmp_path, family):
    # llama.cpp has to get the scale of rsLoRA from alpha alone.
    model = tuned(family).with_adapter(rslora=True)
    ids, ours = native.run(our_greedy, model.source, model.adapter, MESSAGES, TOKENS)
    contents = native.run(write, model.export("gguf"), tmp_path / "merged")
    chat = contents.chat.format
    with llama_server(tmp_path / "merged/model.gguf") as post:
        assert llama_greedy(post, ids, TOKENS)[0] == ours.token_ids
        assert llama_prompt(post, ASKED) == ids
        assert llama_prompt(post, OTHER_SYSTEM + LONGER) == chat.prompt_ids(OTHER_SYSTEM + LONGER)
        thinking = post(
            "/apply-template", messages=ASKED, chat_template_kwargs={"override_thinking": True}
        )
        assert chat.prompt_text(MESSAGES, thinking=True).endswith(thinking["prompt"])
        for text in random_texts(20, seed=0, fragments=WORDS):
            assert post("/tokenize", content=text)["tokens"] == chat.tokenizer.encode(text)

    native.run(write, model.export("gguf", dtype="f32"), tmp_path / "exact")
    with llama_server(tmp_path / "exact/model.gguf") as post:
        assert_answers_alike(post, ids, ours)

    native.run(write, model.export("gguf-lora"), tmp_path / "lora")
    base = base_gguf(model, tmp_path / "base.gguf")
    with llama_server(base, "--lora", tmp_path / "lora/model.gguf") as post:
        assert_answers_alike(post, ids, ours)
        assert llama_greedy(post, ids, TOKENS, lora=NO_ADAPTER)[0] != ours.token_ids

    ollama.create("tiny", tmp_path / "merged/Modelfile")
    assert ollama.chat("tiny", ASKED)["prompt_eval_count"] == len(ids)
    bos = chat.tokenizer.decode(chat.tokenizer.start_ids)
    assert bos + ollama.prompt("tiny", LONGER) == chat.prompt_text(MESSAGES[:1] + LONGER)
    assert bos + ollama.prompt("tiny", OTHER_SYSTEM + ASKED) == chat.prompt_text(
        OTHER_SYSTEM + ASKED
    )
    assert f'"{chat.tokenizer.decode([chat.answer_end_id])}"' in ollama.show("tiny")["parameters"]


def test_gemmas_scale_of_attention_reaches_llama_cpp_in_the_weights(native, tuned, tmp_path):
    model = tuned("gemma3", query_pre_attn_scalar=6)
    ids, ours = native.run(our_greedy, model.source, model.adapter, MESSAGES, TOKENS)
    native.run(write, model.export("gguf", dtype="f32"), tmp_path)
    with llama_server(tmp_path / "model.gguf") as post:
        assert_answers_alike(post, ids, ours)


@pytest.mark.parametrize(("template", "system"), [(None, AWKWARD), ("", SYSTEM), (None, "")])
def test_the_system_prompt_stays_text_with_any_template(
    native, tuned, ollama, tmp_path, template, system
):
    model = tuned("llama", template=template) if template is not None else tuned("llama")
    export = model.export("gguf", prompting=Prompting(system_prompt=system))
    chat = native.run(write, export, tmp_path).chat.format
    messages = [{"role": "system", "content": system}] * bool(system) + LONGER
    with llama_server(tmp_path / "model.gguf") as post:
        assert post("/apply-template", messages=LONGER)["prompt"] == chat.prompt_text(messages)
    ollama.create("tiny", tmp_path / "Modelfile")
    assert ollama.prompt("tiny", LONGER) == chat.prompt_text(messages)
    assert ollama.show("tiny")["parameters"].split().count("top_k") == 1


def fine_tune(folder, chat, answer, out):
    """PEFT teaches the real model one answer."""
    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, lora_alpha=12, target_modules="all-linear")
    model = peft.get_peft_model(reference_model(folder), config)
    prompt = chat.prompt_ids(MESSAGES)
    taught = [*chat.tokenizer.encode(answer), chat.answer_end_id]
    ids, labels = torch.tensor([prompt + taught]), torch.tensor([[-100] * len(prompt) + taught])
    optimizer = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], lr=3e-3)
    for _ in range(5):
        model(ids, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(out)
    return read_peft({path.name: path.read_bytes() for path in out.iterdir()})


def test_a_fine_tuned_smollm2_answers_alike_everywhere(native, store, smollm2, ollama, tmp_path):
    source, answer = store.open(smollm2), '{"otter": true}'
    chat = native.run(lambda _: ChatFormat.load(source))
    model = Tuned(smollm2, source, fine_tune(smollm2, chat, answer, tmp_path / "peft"))
    ids, ours = native.run(our_greedy, source, model.adapter, MESSAGES, 24)
    assert ours.text == answer

    native.run(write, model.export("gguf"), tmp_path / "merged")
    with llama_server(tmp_path / "merged/model.gguf") as post:
        assert llama_prompt(post, ASKED) == ids
        assert llama_greedy(post, ids, 24)[0] == ours.token_ids
    ollama.create("real", tmp_path / "merged/Modelfile")
    assert ollama.chat("real", ASKED, count=24)["message"]["content"] == answer

    native.run(write, model.with_adapter(alpha=0).export("gguf", dtype="f32"), tmp_path / "base")
    native.run(write, model.export("gguf-lora"), tmp_path / "lora")
    with llama_server(tmp_path / "base/model.gguf", "--lora", tmp_path / "lora/model.gguf") as post:
        assert_answers_alike(post, ids, ours)
