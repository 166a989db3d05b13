"""A merged model as transformers loads it: a text-only checkpoint, whatever the base was."""

import math
from collections.abc import AsyncIterator
from typing import Any

from tunetab.export.chat_files import ExportedChat, json_file
from tunetab.export.merging import MergedWeights
from tunetab.export.output import Files, Stream
from tunetab.export.request import Export
from tunetab.formats.safetensors import FLOAT_BYTES, encode_floats, encode_header
from tunetab.generation.adapters import gguf_layout
from tunetab.gguf.config import CLASSES
from tunetab.models.config import text_config

CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"


def merged_files(export: Export, chat: ExportedChat) -> Files:
    return {
        CONFIG_FILE: json_file(_config(export)),
        **chat.tokenizer_files(),
        WEIGHTS_FILE: _weights(export),
    }


def _config(export: Export) -> dict[str, Any]:
    published = text_config(export.base.manifest.config)
    # The head that drafts further tokens is not among our tensors, so it must not be declared.
    dropped = ("mtp_", "_name_or_path", "torch_dtype")
    config = {key: value for key, value in published.items() if not key.startswith(dropped)}
    # transformers computes in this type. Gemma's activations overflow f16, and bf16 would round
    # the update away as the weights load.
    half = export.stored_type == "f16" and export.config.model_type != "gemma3_text"
    return config | {
        "architectures": [CLASSES[gguf_layout(export.config).architecture]],
        "dtype": "float16" if half else "float32",
        "tie_word_embeddings": export.config.tied_embeddings,
    }


def _weights(export: Export) -> Stream:
    dtype, shapes = export.stored_type.upper(), export.config.weight_shapes()
    header = encode_header({name: (dtype, x) for name, x in shapes.items()}, {"format": "pt"})

    async def chunks() -> AsyncIterator[bytes]:
        yield header
        weights = MergedWeights(export.base, export.adapter)
        for name, shape in shapes.items():
            if len(shape) != 2:
                yield encode_floats(await weights.whole(name), dtype, name=name)
                continue
            async for rows in weights.blocks(name):
                yield encode_floats(rows, dtype, name=name)

    return Stream(len(header) + FLOAT_BYTES[dtype] * sum(map(math.prod, shapes.values())), chunks)
