from functools import cache
from types import SimpleNamespace

import pytest
import tokenizers

from tokenizer_families import NAMED_TOKENS, family_files, published_template
from tunetab.text.chat import ChatFormat

# Template: tokenizer family, end-of-turn token, BOS.
MODELS = {
    "smollm2": (None, "<|im_end|>", None),
    "qwen2_5": ("qwen3", "<|im_end|>", None),
    "qwen3": ("qwen3", "<|im_end|>", None),
    "qwen3_5_nothink": ("qwen3_5", "<|im_end|>", None),
    "qwen3_5_think": ("qwen3_5", "<|im_end|>", None),
    "llama3": ("llama3", "<|eot_id|>", "<|begin_of_text|>"),
    "llama3_2": ("llama3", "<|eot_id|>", "<|begin_of_text|>"),
    "gemma3": ("gemma3", "<end_of_turn>", "<bos>"),
}


@pytest.fixture(scope="session")
def smollm2_files(smollm2):
    names = ["tokenizer.json", "tokenizer_config.json", "generation_config.json"]
    return {name: (smollm2 / name).read_bytes() for name in names}


@pytest.fixture(scope="session")
def smollm2_chat(smollm2_files):
    return ChatFormat(smollm2_files, config={})


@pytest.fixture(scope="session")
def model_named(smollm2_chat, smollm2_files):
    @cache
    def load(name):
        family, end, bos = MODELS[name]
        files = family_files(family, published_template(name)) if family else smollm2_files
        return SimpleNamespace(
            name=name,
            files=files,
            chat=ChatFormat(files, config={}) if family else smollm2_chat,
            end=end,
            bos=bos,
            named_tokens=NAMED_TOKENS.get(family, {}),
            reference=tokenizers.Tokenizer.from_buffer(files["tokenizer.json"]),
        )

    return load


@pytest.fixture(params=MODELS)
def model(request, model_named):
    """Each published template: SmolLM2's on its tokenizer, the others on small look-alikes."""
    return model_named(request.param)
