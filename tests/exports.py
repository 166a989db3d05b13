"""Tiny models with each family's own kind of tokenizer and template, and their exports."""

import json
import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load, save_file

from portable.exporting import loaded
from tiny_models import save_tiny_model
from tiny_runs import random_lora, write_files
from tokenizer_families import family_files, published_template
from tunetab.export.check import check_export
from tunetab.export.contents import plan_export
from tunetab.export.output import FolderOutput
from tunetab.export.output import write_files as write_export
from tunetab.export.request import Export, Prompting
from tunetab.formats.peft import LoraWeights
from tunetab.generation.generator import Generator
from tunetab.models.config import read_config
from tunetab.models.model import load_model
from tunetab.text.chat import ChatFormat
from tunetab.text.tokenizer import Tokenizer

SYSTEM = "Answer in JSON."
QUESTION = "What's the answer, 42?"
MESSAGES = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]

# Rows are whole Q8_0 blocks, and every tokenizer is smaller than the embedding.
_SHAPE = {"vocab_size": 1800, "hidden_size": 64, "intermediate_size": 96, "head_dim": 24}
# Tokenizer, template, and what else llama.cpp needs of the family.
FAMILIES = {
    "llama": ("qwen3", "smollm2", {"head_dim": 8}),
    "llama3": ("llama3", "llama3_2", {}),
    "qwen2": ("qwen3", "qwen2_5", {"head_dim": 16}),
    "qwen3": ("qwen3", "qwen3", {}),
    "qwen3.5": (
        "qwen3_5",
        "qwen3_5_think",
        {"linear_key_head_dim": 16, "linear_value_head_dim": 16},
    ),
    "gemma3": ("gemma3", "gemma3", {"query_pre_attn_scalar": 24}),
}


@dataclass
class Tuned:
    folder: Path
    source: object
    adapter: LoraWeights

    def export(self, kind, **changes):
        name = "model.gguf" if kind.startswith("gguf") else "model"
        prompting = Prompting(system_prompt=SYSTEM, thinking=False)
        given = {"base": self.source, "adapter": self.adapter, "name": name, "prompting": prompting}
        return Export(format=kind, **given | changes)

    def with_adapter(self, **changes):
        return replace(self, adapter=replace(self.adapter, **changes))


def make_tuned(store, folder, family, *, save=save_tiny_model, template=None, **settings):
    """The adapter's B is not zero, and its alpha is not its rank."""
    tokenizer, published, own = FAMILIES[family]
    save(folder, family, dtype=torch.float32, **_SHAPE | own | settings)
    files = family_files(tokenizer, published_template(published) if template is None else template)
    if tokenizer == "gemma3":
        files["tokenizer.json"] = _with_runs_apart(files["tokenizer.json"])
    config = json.loads(files["tokenizer_config.json"]) | {
        "tokenizer_class": "PreTrainedTokenizerFast"
    }
    write_files(folder, files | {"tokenizer_config.json": json.dumps(config).encode()})
    _silence_partial_characters(folder)
    source = store.open(folder)
    return Tuned(folder, source, random_lora(read_config(source.manifest.config)))


def _with_runs_apart(tokenizer_json):
    """As in Gemma's own vocabulary, no learnt token holds a newline or two spaces."""
    tokenizer = json.loads(tokenizer_json)
    model, added = tokenizer["model"], {token["content"] for token in tokenizer["added_tokens"]}
    vocab = model["vocab"] = {
        f"<gone{index}>" if token not in added and re.search("\n|▁▁", token) else token: index
        for token, index in model["vocab"].items()
    }
    model["merges"] = [pair for pair in model["merges"] if {*pair, "".join(pair)} <= vocab.keys()]
    return json.dumps(tokenizer).encode()


def _silence_partial_characters(folder):
    """llama-server refuses an answer that is not UTF-8. A small row never has the top logit."""
    tokenizer = Tokenizer((folder / "tokenizer.json").read_bytes())
    texts = [tokenizer.decode([token]) for token in range(_SHAPE["vocab_size"])]
    silent = [token for token, text in enumerate(texts) if not text or "\ufffd" in text]
    for file in folder.glob("*.safetensors"):
        tensors = load(file.read_bytes())
        tables = [
            name for name in tensors if name.endswith(("lm_head.weight", "embed_tokens.weight"))
        ]
        for name in tables:
            tensors[name][silent] *= 0.1
        save_file(tensors, file, {"format": "pt"})


async def write(device, export, folder):
    contents = await plan_export(export)
    folder.mkdir(exist_ok=True)
    await write_export(contents.files, FolderOutput(folder))
    return contents


async def check(device, export, contents, folder, *, live=None):
    opener = partial(loaded, device, live or export.base)
    return await check_export(export, contents, FolderOutput(folder), opener)


async def our_greedy(device, source, adapter, messages, count):
    """The prompt's ids, and Tunetab's answer."""
    model, chat = await load_model(device, source), await ChatFormat.load(source)
    generator = await Generator.create(model, chat, adapter, n_ctx=256)
    try:
        result = await generator.complete(
            messages,
            {"temperature": 0, "n_predict": count, "n_probs": 1, "post_sampling_probs": False},
        )
        return chat.prompt_ids(messages), result
    finally:
        await generator.release()
        model.dispose()
