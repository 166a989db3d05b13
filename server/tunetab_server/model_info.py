"""What a model is, from its config and the headers of its files. No weight is read or fetched."""

import math
import os
from collections.abc import Collection, Iterable
from typing import Any, Literal

import msgspec

from tunetab.errors import TunetabError
from tunetab.models.architecture import Attention, ModelConfig
from tunetab.models.config import read_config, text_config
from tunetab_server.importing.gguf.origin import GgufOrigin
from tunetab_server.importing.locate import locate
from tunetab_server.importing.origin import CONFIG_FILE, ModelFiles, read_json
from tunetab_server.importing.safetensors_source import (
    INDEX_FILE,
    SINGLE_FILE,
    SafetensorsSource,
    read_file_header,
    weight_files,
)

# Each has an item for every token.
VOCABULARY_KEYS = frozenset(
    f"tokenizer.ggml.{name}" for name in ("tokens", "token_type", "scores", "merges")
)


class Shape(msgspec.Struct, kw_only=True):
    layers: int
    attention_layers: int  # the others are DeltaNet
    hidden_size: int
    intermediate_size: int
    vocab_size: int
    heads: int | None
    kv_heads: int | None
    head_size: int | None
    tied_embeddings: bool


class TypeTotal(msgspec.Struct):
    tensors: int = 0
    parameters: int = 0
    size: int = 0  # bytes


class ModelInfo(msgspec.Struct, kw_only=True):
    name: str
    revision: str | None = None
    format: Literal["safetensors", "gguf"] | None  # None: it has no weights that Tunetab opens
    architecture: str | None  # as the model spells it
    refusal: str | None = None  # why an import would fail
    shape: Shape | None = None
    # Those that Tunetab loads or, if it does not know the architecture, all that are stored.
    parameters: int | None
    context_length: int | None
    size: int | None  # bytes of all stored tensors
    tensor_types: dict[str, TypeTotal]  # as stored, the largest first
    metadata: dict[str, Any]  # a GGUF file's own, or config.json


def model_info(
    name_or_path: str | os.PathLike[str], *, skip: Collection[str] = VOCABULARY_KEYS
) -> ModelInfo:
    """A Hugging Face id, a folder or a GGUF file. `skip` names metadata keys to leave out."""
    if isinstance(skip, str):
        raise TunetabError(f"skip takes a list of keys, such as [{skip!r}].")
    origin = locate(name_or_path)
    info = _describe_gguf(origin) if isinstance(origin, GgufOrigin) else _describe(origin.files())
    info.metadata = {key: value for key, value in info.metadata.items() if key not in skip}
    return info


def _describe_gguf(origin: GgufOrigin) -> ModelInfo:
    from tunetab.gguf.config import make_config
    from tunetab.gguf.tokenizer import check_tokenizer
    from tunetab_server.importing.gguf.header import read_header
    from tunetab_server.importing.gguf.tensors import GgufSource, read_floats

    header = read_header(origin.path)
    architecture = header.metadata.get("general.architecture")
    info = _from_headers(
        origin.name,
        "gguf",
        architecture=architecture,
        context_length=header.metadata.get(f"{architecture}.context_length"),
        tensors=[(t.type.name, t.shape, t.size) for t in header.tensors.values()],
        metadata=header.metadata,
    )
    try:
        published = make_config(header, read_floats)
        config = read_config(published)
        _add_config(info, config)
        GgufSource(header, published, config.weight_shapes())
        check_tokenizer(header)
    except TunetabError as error:
        info.refusal = str(error)
    return info


def _describe(files: ModelFiles) -> ModelInfo:
    if CONFIG_FILE not in files.names:
        raise TunetabError(f"{files.name} is not a model: it has no {CONFIG_FILE}.")
    published = read_json(files, CONFIG_FILE, dict[str, Any])
    has_weights = not files.names.isdisjoint((SINGLE_FILE, INDEX_FILE))
    info = _from_headers(
        files.name,
        "safetensors" if has_weights else None,
        architecture=published.get("model_type"),
        context_length=text_config(published).get("max_position_embeddings"),
        tensors=[
            (tensor.dtype, tensor.shape, tensor.data_offsets[1] - tensor.data_offsets[0])
            for name in (weight_files(files) if has_weights else ())
            for tensor in read_file_header(files, name).tensors.values()
        ],
        metadata=published,
    )
    info.revision = files.revision
    try:
        config = read_config(published)
        _add_config(info, config)
        SafetensorsSource(files, config.weight_shapes())
    except TunetabError as error:
        info.refusal = str(error)
    return info


def _from_headers(
    name: str,
    weight_format: Literal["safetensors", "gguf"] | None,
    *,
    architecture: object,
    context_length: object,
    tensors: Iterable[tuple[str, tuple[int, ...], int]],
    metadata: dict[str, Any],
) -> ModelInfo:
    """What can be told of any architecture. `tensors` gives each one's type, shape and bytes."""
    totals: dict[str, TypeTotal] = {}
    for kind, shape, size in tensors:
        total = totals.setdefault(kind, TypeTotal())
        total.tensors += 1
        total.parameters += math.prod(shape)
        total.size += size
    return ModelInfo(
        name=name,
        format=weight_format,
        architecture=architecture if isinstance(architecture, str) else None,
        parameters=sum(total.parameters for total in totals.values()) or None,
        context_length=context_length if isinstance(context_length, int) else None,
        size=sum(total.size for total in totals.values()) or None,
        tensor_types=dict(sorted(totals.items(), key=lambda item: -item[1].size)),
        metadata=metadata,
    )


def _add_config(info: ModelInfo, config: ModelConfig) -> None:
    attending = [mixer for mixer in config.mixers if isinstance(mixer, Attention)]
    info.parameters = config.parameters
    info.context_length = config.max_positions
    info.shape = Shape(
        layers=config.layers,
        attention_layers=len(attending),
        hidden_size=config.hidden_size,
        intermediate_size=config.intermediate_size,
        vocab_size=config.vocab_size,
        heads=attending[0].heads if attending else None,
        kv_heads=attending[0].kv_heads if attending else None,
        head_size=attending[0].head_size if attending else None,
        tied_embeddings=config.tied_embeddings,
    )
