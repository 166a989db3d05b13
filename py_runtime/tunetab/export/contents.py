"""The files of each format. Nothing is merged until a large one is streamed."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, cast

from tunetab.errors import TunetabError
from tunetab.export.card import CARD_FILE, write_card
from tunetab.export.chat_files import ExportedChat
from tunetab.export.checksums import CHECKSUMS_FILE, checksum_list
from tunetab.export.merged_gguf import MergedGguf, general_keys
from tunetab.export.merged_safetensors import merged_files
from tunetab.export.modelfile import MODELFILE, write_modelfile
from tunetab.export.output import Files
from tunetab.export.request import Export, ExportType
from tunetab.formats.gguf_lora import write_gguf_lora
from tunetab.formats.manifest import Manifest, packed_size
from tunetab.formats.names import loads_nested
from tunetab.formats.peft import write_peft
from tunetab.generation.adapters import gguf_layout


@dataclass(kw_only=True)
class Contents:
    chat: ExportedChat | None = None  # None: an adapter whose base model could not be read
    files: Files = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)  # of the files, by their usual names
    warnings: list[str] = field(default_factory=list)


def _peft_files(export: Export) -> dict[str, bytes]:
    base = export.base.manifest
    dtype = cast(Literal["f32", "f16", "bf16"], export.stored_type)
    return write_peft(
        export.adapter, base_model=base.name, nested=loads_nested(base.config), dtype=dtype
    )


def with_card(files: Mapping[str, bytes], export: Export) -> dict[str, bytes]:
    """For the adapter that a run writes by itself, which needs neither tokenizer nor weights."""
    files = {**files, CARD_FILE: write_card(export, {})}
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    return {**files, CHECKSUMS_FILE: checksum_list(digests)}


async def plan_export(export: Export, *, rename: Callable[[str], str] = str) -> Contents:
    """Refuses a model that the format cannot express. `rename` may change any usual name."""
    contents = Contents()
    files = await (_model_files if export.merges else _adapter_files)(export, contents)
    contents.names = {name: rename(name) for name in [*files, CARD_FILE]}
    files[CARD_FILE] = write_card(export, contents.names)
    contents.files = {contents.names[name]: content for name, content in files.items()}
    system = export.prompting.system_prompt
    if contents.chat and (token := contents.chat.format.control_tokens.search(system)):
        contents.warnings.append(
            f"The system prompt holds {token[0]}. Tunetab reads that as text, and other programs "
            "will read it as a control token."
        )
    return contents


async def _adapter_files(export: Export, contents: Contents) -> Files:
    files: Files = {}
    if export.format == "peft":
        files |= _peft_files(export)
    else:
        layout = gguf_layout(export.config)
        files[export.name] = write_gguf_lora(export.adapter, layout, general_keys(export))
    try:
        contents.chat = await ExportedChat.load(export)
    except TunetabError as error:  # what was trained can be had even when its base model is gone
        contents.warnings.append(f"The chat template and system prompt are left out. {error}")
        return files
    return files | contents.chat.template_file()


async def _model_files(export: Export, contents: Contents) -> Files:
    chat = contents.chat = await ExportedChat.load(export)
    if export.format == "merged":
        return merged_files(export, chat)
    files: Files = {export.name: MergedGguf(export, chat).stream}
    try:
        files[MODELFILE] = write_modelfile(chat, gguf_name=export.name)
    except TunetabError as error:
        contents.warnings.append(
            f"There is no Modelfile, as Ollama cannot follow the chat template: {error}. "
            "llama.cpp reads the template from the GGUF file."
        )
    if (delta_net := export.config.delta_net) and delta_net.key_size != delta_net.value_size:
        contents.warnings.append(
            "llama.cpp will not load this file: it needs DeltaNet's keys and values to have one "
            f"size, and they have {delta_net.key_size} and {delta_net.value_size}."
        )
    return files


def estimate_size(manifest: Manifest, dtype: ExportType) -> int:
    """Of a merged model."""
    values = sum(math.prod(entry.shape) for entry in manifest.tensors.values())
    return packed_size(dtype, values) + sum(blob.size for blob in manifest.files.values())
