"""The model card, and the lines that load an export. Neither holds any text of the data."""

import json
import re
import shlex

import yaml

from tunetab.export.chat_files import TEMPLATE_FILE
from tunetab.export.modelfile import MODELFILE
from tunetab.export.request import Export, short_name
from tunetab.formats.peft import layer_and_module

CARD_FILE = "README.md"

_KINDS = {
    "peft": "A LoRA adapter for PEFT",
    "merged": "A fine-tuned model for transformers",
    "gguf": "A fine-tuned model for llama.cpp and Ollama",
    "gguf-lora": "A LoRA adapter for llama.cpp",
}
_LIBRARIES = {"peft": "peft", "merged": "transformers", "gguf": "gguf", "gguf-lora": "gguf"}


def _python_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # a JSON string is also a Python one


def usage(export: Export, paths: dict[str, str], *, at: str, base: str) -> str:
    """`at` is the export's folder or GGUF file. `paths` has its files, by their usual names."""
    template = paths.get(TEMPLATE_FILE)
    if export.format == "gguf":
        lines = [f"llama-cli --model {shlex.quote(at)}"]
        if MODELFILE in paths:
            tag = re.sub("[^a-z0-9]+", "-", export.name.lower().removesuffix(".gguf"))
            tag = tag[:60].strip("-") or "model"
            create = f"ollama create {tag} --file {shlex.quote(paths[MODELFILE])}"
            lines += ["", create, f"ollama run {tag}"]
        return "\n".join(lines)
    if export.format == "gguf-lora":
        prompting = f" --chat-template-file {shlex.quote(template)}" if template else ""
        return f"llama-cli --model BASE.gguf --lora {shlex.quote(at)}{prompting}"

    source = _python_string(at if export.merges else base)
    if not export.merges and (revision := export.base.manifest.revision):
        source += f", revision={_python_string(revision)}"
    lines = [
        "from transformers import AutoModelForCausalLM, AutoTokenizer",
        "",
        f"tokenizer = AutoTokenizer.from_pretrained({source})",
        f"model = AutoModelForCausalLM.from_pretrained({source})",
    ]
    if not export.merges:
        lines.insert(0, "from peft import PeftModel")
        lines.append(f"model = PeftModel.from_pretrained(model, {_python_string(at)})")
        if template:
            opened = f'open({_python_string(template)}, encoding="utf-8")'
            lines.append(f"tokenizer.chat_template = {opened}.read()")
    return "\n".join(lines)


def _text(text: str) -> str:
    """Markdown shows it as it is, on one line."""
    return re.sub(r"[\\`*\[\]<>|#&~!]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def _table(heading: str, rows: dict[str, str]) -> list[str]:
    lines = [f"| {_text(key)} | {_text(value)} |" for key, value in rows.items()]
    return [f"## {heading}", "\n".join(["| | |", "|---|---|", *lines])] if rows else []


def write_card(export: Export, names: dict[str, str]) -> bytes:
    """`names` are those of the export's files, by their usual names."""
    base, adapter = export.base.manifest, export.adapter
    facts: dict[str, object] = {
        "library_name": _LIBRARIES[export.format],
        "pipeline_tag": "text-generation",
        "tags": ["lora", "tunetab"],
    }
    about = {"Base model": short_name(base)}
    if base.revision:  # only a Hub id may stand under base_model
        relation = "finetune" if export.merges else "adapter"
        facts |= {"base_model": base.name, "base_model_relation": relation}
        about["Base revision"] = base.revision
    places = [layer_and_module(path) for path in adapter.pairs]
    about |= {
        "Stored as": export.stored_type,
        "Rank": str(adapter.rank),
        "Alpha": f"{adapter.alpha:g}{' (rsLoRA)' if adapter.rslora else ''}",
        "Scale": f"{adapter.scale:g}",
        "Modules": ", ".join(dict.fromkeys(module for _, module in places)),
        "Layers": f"{len({layer for layer, _ in places})} of {export.config.layers}",
    }
    folder = "" if export.format.startswith("gguf") else f"{export.name}/"
    paths = {usual: folder + name for usual, name in names.items()}
    code = usage(export, paths, at=export.name, base=short_name(base))
    parts = [
        f"---\n{yaml.safe_dump(facts)}---",
        f"# {_text(export.name.removesuffix('.gguf'))}",
        f"{_KINDS[export.format]}, exported by Tunetab. {_text(export.base_note)}",
        *_table("Model", about),
        "## Use",
        "\n".join(f"    {line}".rstrip() for line in code.splitlines()),
    ]
    if export.training:
        parts += _table("Scores", export.training.scores)
        parts += _table("Settings", export.training.settings)
    return ("\n\n".join(parts) + "\n").encode()
