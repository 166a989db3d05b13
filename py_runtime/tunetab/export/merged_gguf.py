"""A merged model as one GGUF file."""

import math
from collections.abc import AsyncIterator

import numpy as np

from tunetab.export.chat_files import ExportedChat
from tunetab.export.gguf_architecture import GgufArchitecture
from tunetab.export.gguf_vocabulary import vocabulary_metadata
from tunetab.export.merging import MergedWeights
from tunetab.export.output import Stream
from tunetab.export.request import Export, short_name
from tunetab.formats.arrays import Floats
from tunetab.formats.gguf_layout import ROPE_DIVISORS, take_column_blocks
from tunetab.formats.gguf_writer import Metadata, encode_header, padding
from tunetab.formats.manifest import WeightType, packed_size
from tunetab.formats.quantization.groups import GROUP
from tunetab.formats.quantization.quantize import quantize
from tunetab.formats.quantization.settings import Quantization
from tunetab.formats.safetensors import encode_floats
from tunetab.generation.adapters import gguf_layout
from tunetab.models.weight_plan import plan_weights

_FILE_TYPES = {"f32": 0, "f16": 1, "q8_0": 7}
_QUANTIZATION_VERSION = 2


def general_keys(export: Export) -> Metadata:
    """What a model and an adapter both say of themselves."""
    base = export.base.manifest
    keys = {
        "general.name": export.name.removesuffix(".gguf"),
        "general.description": export.base_note,
        "general.file_type": _FILE_TYPES[export.stored_type],
        "general.base_model.count": 1,
        "general.base_model.0.name": short_name(base),
    }
    return keys | {"general.base_model.0.version": base.revision} if base.revision else keys


class MergedGguf:
    """Whatever can be refused is refused when it is made."""

    def __init__(self, export: Export, chat: ExportedChat) -> None:
        self._export = export
        config = export.config
        layout = self._layout = gguf_layout(config)
        self._architecture = GgufArchitecture(config, layout.architecture)
        plain: WeightType = "f32" if export.stored_type == "f32" else "f16"
        packed = plan_weights(config, Quantization(quantize=export.stored_type == "q8_0")).quantized
        self._tensors: dict[str, tuple[WeightType, tuple[int, ...]]] = {}
        for name, shape in config.weight_shapes().items():
            if len(shape) == 2:
                self._tensors[name] = packed.get(name, plain), shape
            else:
                self._tensors[name] = "f32", layout.to_gguf(name, np.zeros(shape, np.float32)).shape
        table = {layout.gguf_name(name): entry for name, entry in self._tensors.items()}
        if (divisors := self._architecture.rope_divisors) is not None:
            table[ROPE_DIVISORS] = "f32", divisors.shape
        metadata = {
            "general.architecture": layout.architecture,
            "general.type": "model",
            **general_keys(export),
            "general.quantization_version": _QUANTIZATION_VERSION,
            **self._architecture.metadata(),
            **vocabulary_metadata(chat, config.vocab_size),
        }
        self._header = encode_header(metadata, table)
        sizes = [packed_size(dtype, math.prod(shape)) for dtype, shape in table.values()]
        size = len(self._header) + sum(size + len(padding(size)) for size in sizes)
        self.stream = Stream(size, self._chunks)

    async def _chunks(self) -> AsyncIterator[bytes]:
        yield self._header
        weights = MergedWeights(self._export.base, self._export.adapter)
        for name, (dtype, shape) in self._tensors.items():
            if len(self._export.base.manifest.tensors[name].shape) == 2:
                async for chunk in self._matrix(weights, name):
                    yield chunk
            else:
                values = self._layout.to_gguf(name, await weights.whole(name))
                factor = self._architecture.query_factor if "q_norm" in name else 1
                yield encode_floats(values * factor, "F32")
            if gap := padding(packed_size(dtype, math.prod(shape))):
                yield gap
        if (divisors := self._architecture.rope_divisors) is not None:
            yield encode_floats(divisors, "F32") + padding(4 * len(divisors))

    async def _matrix(self, weights: MergedWeights, name: str) -> AsyncIterator[bytes]:
        dtype, shape = self._tensors[name]
        columns = self._layout.column_blocks(name)
        on_grid = (
            weights.is_adapted(name) and self._export.base.manifest.tensors[name].dtype == dtype
        )
        random = np.random.default_rng(list(name.encode()))
        async for block in weights.blocks(name, self._layout.row_order(name, shape[0])):
            rows = take_column_blocks(block, columns) if columns else block
            if dtype == "q8_0":
                yield quantize(_dithered(rows, random) if on_grid else rows, dtype, name=name)
            else:
                yield encode_floats(rows, dtype.upper(), name=name)


def _dithered(rows: Floats, random: np.random.Generator) -> Floats:
    """Makes Q8_0 round up or down by chance, in proportion, which keeps an update on average.

    A Q8_0 base lies on the very levels that it is rounded to. Rounding to the nearest would take
    every update of less than half a level straight back.
    """
    groups = rows.reshape(-1, GROUP)
    sizes = np.abs(groups)
    peaks = sizes.max(axis=1, keepdims=True)
    noise = (random.random(groups.shape, np.float32) - np.float32(0.5)) * (peaks / 127)
    # A group's peak stays, because it sets the levels.
    dithered: Floats = np.where(sizes == peaks, groups, (groups + noise).clip(-peaks, peaks))
    return dithered.reshape(rows.shape)
