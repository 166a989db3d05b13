"""transformers and PEFT load every family's exports whole, and give Tunetab's logits."""

import ast
import json
import warnings

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.numpy import load_file

from exports import FAMILIES, MESSAGES, make_tuned, write
from multimodal import MULTIMODAL_FAMILIES, save_tiny_multimodal
from oracle import relative_error
from tunetab.export.card import usage
from tunetab.export.request import Prompting
from tunetab.generation.context import Context
from tunetab.models.lora import Adapter
from tunetab.models.model import load_model
from tunetab.tab.saving import file_stem

IDS = list(range(300, 340))


async def our_logits(device, tuned):
    model = await load_model(device, tuned.source)
    adapter = await Adapter.create(model, tuned.adapter)
    context = await Context.create(model, adapter=adapter, n_ctx=256)
    try:
        return await context.advance(IDS)
    finally:
        for each in (context, adapter, model):
            each.dispose()


def load_whole(folder):
    model, found = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not found["missing_keys"]
    return model, found


@torch.no_grad()
def logits_of(model):
    return model(torch.tensor([IDS])).logits[0, -1].numpy()


def assert_exports_load(native, model, folder):
    ours = native.run(our_logits, model)
    base, _ = load_whole(model.folder)
    assert relative_error(logits_of(base), ours) > 0.1

    native.run(write, model.export("peft"), folder / "peft")
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # PEFT only warns of missing keys
        adapted = peft.PeftModel.from_pretrained(base, folder / "peft")
    assert relative_error(logits_of(adapted), ours) < 1e-4

    contents = native.run(write, model.export("merged"), folder / "merged")
    merged, found = load_whole(folder / "merged")
    assert not found["unexpected_keys"]
    assert relative_error(logits_of(merged), ours) < 5e-3  # f16 keeps 1 part in 2,000
    assert {x.dtype for x in load_file(folder / "merged/model.safetensors").values()} == {
        np.dtype("f2")
    }
    chat = contents.chat.format
    assert set(merged.generation_config.eos_token_id) == chat.stop_ids
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "merged")
    prompt = tokenizer.apply_chat_template(MESSAGES[1:], add_generation_prompt=True, tokenize=False)
    assert prompt == chat.prompt_text(MESSAGES)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_adapter_and_the_merged_model_give_our_logits(native, tuned, tmp_path, family):
    assert_exports_load(native, tuned(family).with_adapter(rslora=family == "qwen3"), tmp_path)


@pytest.mark.parametrize("layout", MULTIMODAL_FAMILIES)
def test_a_multimodal_base_gives_a_text_model(native, store, tmp_path, layout):
    def save(folder, family, **settings):
        return save_tiny_multimodal(folder, layout, **settings)

    model = make_tuned(store, tmp_path / "base", layout.removesuffix("-resaved"), save=save)
    assert_exports_load(native, model, tmp_path)
    config = json.loads((tmp_path / "merged/config.json").read_text())
    assert not [key for key in config if "mtp" in key or "vision" in key]
    assert config["dtype"] == ("float16" if layout == "qwen3.5" else "float32")


def test_the_way_of_thinking_travels_and_can_be_overridden(native, tuned, tmp_path):
    for number, thinking in enumerate([False, True, None]):
        export = tuned("qwen3").export("merged", prompting=Prompting(thinking=thinking))
        chat = native.run(write, export, tmp_path / str(number)).chat.format
        render = transformers.AutoTokenizer.from_pretrained(
            tmp_path / str(number)
        ).apply_chat_template
        options = {"add_generation_prompt": True, "tokenize": False}
        assert render(MESSAGES, **options) == chat.prompt_text(
            MESSAGES, thinking=thinking is not False
        )
        assert render(MESSAGES, enable_thinking=True, **options) == chat.prompt_text(
            MESSAGES, thinking=True
        )


def test_names_stay_text_in_the_loading_code(tuned):
    folder, base = file_stem('..\\a "b"\n.jsonl'), 'C:\\new "model")'
    code = ast.parse(usage(tuned("llama").export("peft"), {}, at=folder, base=base))
    strings = [node.value for node in ast.walk(code) if isinstance(node, ast.Constant)]
    assert strings == [base, base, "a-b"]
