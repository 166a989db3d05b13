"""A merged export as a model again, from nothing but its files."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

import numpy as np

from tunetab.export.merged_safetensors import CONFIG_FILE
from tunetab.export.merging import Places, pick_rows, row_blocks, row_span
from tunetab.formats import safetensors
from tunetab.formats.arrays import Floats
from tunetab.formats.gguf_header import parse_header
from tunetab.formats.gguf_layout import GgufLayout
from tunetab.formats.gguf_writer import PLAIN_BLOCKS
from tunetab.formats.manifest import Blob, Manifest, TensorEntry, WeightType, packed_size
from tunetab.formats.quantization.dequantize import dequantize
from tunetab.generation.adapters import gguf_layout
from tunetab.gguf.config import make_config
from tunetab.gguf.tokenizer import make_text_files
from tunetab.graph.tensor import round_up
from tunetab.models.config import read_config


def _read(file: IO[bytes], start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)


class WrittenModel:
    """A `ModelSource` whose every shard is one block of rows, read when it is asked for."""

    def __init__(
        self,
        file: IO[bytes],
        *,
        config: dict[str, Any],
        text_files: Mapping[str, bytes],
        stored: Mapping[str, TensorEntry],
        layout: GgufLayout | None = None,
    ) -> None:
        """`stored` says where each tensor lies in `file`, by its Hugging Face name."""
        self._file, self._stored, self._layout = file, stored, layout
        self.text_files = text_files
        self._blocks: list[tuple[str, Places | None]] = []
        tensors, shards, end = {}, [], 0
        for name, shape in read_config(config).weight_shapes().items():
            if len(shape) != 2:
                entry = TensorEntry("f32", shape, end)
                self._blocks.append((name, None))
                sizes = [entry.size]
            else:
                columns = layout.column_blocks(name) if layout else None
                entry = TensorEntry(stored[name].dtype, stored[name].shape, end, columns)
                order = layout.row_order(name, shape[0]) if layout else np.arange(shape[0])
                blocks = list(row_blocks(np.argsort(order), shape[1]))
                self._blocks += [(name, places) for places in blocks]
                sizes = [packed_size(entry.dtype, len(places) * shape[1]) for places in blocks]
            tensors[name] = entry
            shards += [Blob("", round_up(size, 16)) for size in sizes]
            end += round_up(entry.size, 16)
        self.manifest = Manifest(
            name="The export",
            revision=None,
            config=config,
            files={},
            shards=shards,
            tensors=tensors,
        )

    async def read_file(self, name: str) -> bytes:
        return self.text_files[name]

    async def read_shard(self, index: int) -> bytes:
        name, places = self._blocks[index]
        stored = self._stored[name]
        if places is None:
            values = _floats(self._file, stored)
            data = (self._layout.from_gguf(name, values) if self._layout else values).tobytes()
        else:
            data = pick_rows(_read(self._file, *row_span(stored, places)), places).tobytes()
        return data.ljust(self.manifest.shards[index].size, b"\0")


def _floats(file: IO[bytes], stored: TensorEntry) -> Floats:
    return dequantize(_read(file, stored.offset, stored.size), stored.dtype).reshape(stored.shape)


def read_safetensors(file: IO[bytes], others: Mapping[str, bytes]) -> WrittenModel:
    """`others` are the folder's small files."""
    size = file.seek(0, os.SEEK_END)
    length = safetensors.header_size(_read(file, 0, safetensors.LENGTH_BYTES), file_size=size)
    header = safetensors.read_header(_read(file, 0, length), file_size=size)
    stored = {
        name: TensorEntry(cast(WeightType, x.dtype.lower()), x.shape, length + x.data_offsets[0])
        for name, x in header.tensors.items()
    }
    config = json.loads(others[CONFIG_FILE])
    return WrittenModel(file, config=config, text_files=others, stored=stored)


def read_gguf(file: IO[bytes], name: str) -> WrittenModel:
    """Its config and tokenizer come from the metadata, by the rules of an import."""
    header = parse_header(cast(BinaryIO, file), path=Path(name), blocks=PLAIN_BLOCKS)
    entries = {
        key: TensorEntry(x.type.dtype, x.shape, x.start) for key, x in header.tensors.items()
    }
    published = make_config(header, lambda _, key: _floats(file, entries[key]))
    config = read_config(published)
    layout = gguf_layout(config)
    return WrittenModel(
        file,
        config=published,
        text_files=make_text_files(header),
        stored={name: entries[layout.gguf_name(name)] for name in config.weight_shapes()},
        layout=layout,
    )
