"""The decoder's tensors out of a GGUF file, under Hugging Face's names and in its layouts."""

import math
import re
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType
from gguf.quants import dequantize
from numpy.typing import NDArray

from tunetab.errors import TunetabError
from tunetab.formats.gguf_layout import FUSED, ROPE_DIVISORS, GgufLayout, take_column_blocks
from tunetab.formats.manifest import BLOCKS, WeightType
from tunetab_server.importing.gguf.header import Header, StoredTensor
from tunetab_server.importing.tensors import PIECE_BYTES, TensorSpec

# What a matrix becomes if no kernel reads its type. Its rounding, 1 in 2,000, is far below the
# step of any packed type.
WIDENED: WeightType = "f16"

_KEPT: dict[str, WeightType] = {name.upper(): name for name in BLOCKS}
_IN_BLOCK = re.compile(r"(?P<block>blk\.(?P<layer>[0-9]{1,6})\.)(?P<module>[^.]+)(?P<kind>.*)")

Shapes = Mapping[str, tuple[int, ...]]


class GgufSource:
    """Checks every name, type and shape from the header, before any weight is read."""

    def __init__(self, header: Header, config: Mapping[str, Any], shapes: Shapes) -> None:
        self._header = header
        self._layout = layout = GgufLayout(
            architecture=header.metadata["general.architecture"],
            head_size=config["head_dim"],
            key_heads=config.get("linear_num_key_heads", 1),
            value_heads=config.get("linear_num_value_heads", 1),
            value_size=config.get("linear_value_head_dim", 1),
        )
        wanted = {layout.gguf_name(name): shape for name, shape in shapes.items()}
        stored = dict(_separate_fused(header, wanted))
        self._refuse_unused(stored.keys() - wanted.keys(), layers=config["num_hidden_layers"])
        self.specs: dict[str, TensorSpec] = {}
        self._stored: dict[str, StoredTensor] = {}
        for name, shape in shapes.items():
            key = layout.gguf_name(name)
            if key not in stored:
                raise TunetabError(f"{header.path} lacks the tensor {key}.")
            _require_shape(header, key, stored[key], shape)
            _require_readable(header, key, stored[key].type)
            self._stored[name] = replace(stored[key], shape=shape)
            self.specs[name] = self._spec(name)

    def _refuse_unused(self, names: set[str], *, layers: int) -> None:
        architecture = self._layout.architecture
        blocks = self._header.metadata[f"{architecture}.block_count"]
        for name in sorted(names):
            in_block = _IN_BLOCK.fullmatch(name)
            drafts = in_block and layers <= int(in_block["layer"]) < blocks
            if not drafts and (name, architecture) != (ROPE_DIVISORS, "llama"):
                raise TunetabError(
                    f"{self._header.path} has the tensor {name[:100]!r}, which Tunetab's "
                    f"{architecture} would not use, so its results would be wrong."
                )

    def _spec(self, name: str) -> TensorSpec:
        stored = self._stored[name]
        if len(stored.shape) != 2:
            return TensorSpec("f32", stored.shape)
        dtype = _KEPT.get(stored.type.name, WIDENED)
        # Columns go back to their places unless that would take a packed block apart.
        splits_blocks = self._layout.value_size % BLOCKS[dtype][0]
        blocks = self._layout.column_blocks(name) if splits_blocks else None
        return TensorSpec(dtype, stored.shape, column_blocks=blocks)

    def pieces(self) -> Generator[tuple[str, bytes]]:
        with self._header.path.open("rb") as file:
            for name, stored in sorted(self._stored.items(), key=lambda item: item[1].start):
                if len(stored.shape) == 2:
                    yield from ((name, rows.tobytes()) for rows in self._matrix(file, name))
                else:
                    values = read_floats(self._header, self._layout.gguf_name(name), stored)
                    yield name, self._layout.from_gguf(name, values).tobytes()

    def _matrix(self, file: BinaryIO, name: str) -> Iterator[NDArray[Any]]:
        stored, spec = self._stored[name], self.specs[name]
        count = stored.shape[0]
        places = np.argsort(self._layout.row_order(name, count))
        blocks = None if spec.column_blocks else self._layout.column_blocks(name)
        step = max(1, PIECE_BYTES // (spec.size // count))
        for first in range(0, count, step):
            rows: NDArray[Any] = _read_rows(
                self._header, file, stored, places[first : first + step]
            )
            if stored.type.name not in _KEPT:
                with np.errstate(all="ignore"):
                    rows = dequantize(rows, stored.type).astype("<f2")
                _require_finite(self._header, self._layout.gguf_name(name), rows)
            yield take_column_blocks(rows, np.argsort(blocks)) if blocks else rows


def read_floats(
    header: Header, name: str, stored: StoredTensor | None = None
) -> NDArray[np.float32]:
    """A small tensor, whole. `stored` is needed for a part of a fused one."""
    stored = stored or header.tensors[name]
    _require_readable(header, name, stored.type)
    as_one_row = replace(stored, shape=(1, math.prod(stored.shape)))
    with header.path.open("rb") as file, np.errstate(all="ignore"):
        values = dequantize(_read_rows(header, file, as_one_row, np.arange(1)), stored.type)
    _require_finite(header, name, values)
    return values.reshape(stored.shape)


def _read_rows(
    header: Header, file: BinaryIO, stored: StoredTensor, places: NDArray[np.intp]
) -> NDArray[np.uint8]:
    row_bytes = stored.size // stored.shape[0]
    runs = []
    for run in np.split(places, np.flatnonzero(np.diff(places) != 1) + 1):
        file.seek(stored.start + int(run[0]) * row_bytes)
        runs.append(file.read(len(run) * row_bytes))
    data = b"".join(runs)
    if len(data) != len(places) * row_bytes:
        raise TunetabError(f"{header.path} changed while it was read. Try again.")
    return np.frombuffer(data, np.uint8).reshape(len(places), row_bytes)


def _separate_fused(header: Header, wanted: Shapes) -> Iterator[tuple[str, StoredTensor]]:
    for name, stored in header.tensors.items():
        parts = []
        if name not in wanted and (match := _IN_BLOCK.fullmatch(name)):
            parts = [match["block"] + p + match["kind"] for p in FUSED.get(match["module"], ())]
        if not parts or not all(part in wanted and part not in header.tensors for part in parts):
            yield name, stored
            continue
        rows = sum(wanted[part][0] for part in parts)
        _require_shape(header, name, stored, (rows, *wanted[parts[0]][1:]))
        start = stored.start
        for part in parts:
            piece = replace(stored, shape=wanted[part], start=start)
            if piece.shape[-1] % GGML_QUANT_SIZES[piece.type][0]:
                raise TunetabError(f"{name} of {header.path} has a packed block across two parts.")
            start += piece.size
            yield part, piece


def _require_shape(header: Header, name: str, stored: StoredTensor, shape: tuple[int, ...]) -> None:
    # llama.cpp drops dimensions of 1.
    if [size for size in stored.shape if size != 1] != [size for size in shape if size != 1]:
        raise TunetabError(
            f"{name} of {header.path} has shape {list(stored.shape)}, "
            f"and the file's metadata calls for {list(shape)}."
        )


def _require_readable(header: Header, name: str, kind: GGMLQuantizationType) -> None:
    try:
        dequantize(np.zeros((1, GGML_QUANT_SIZES[kind][1]), np.uint8), kind)
    except NotImplementedError:
        raise TunetabError(
            f"{name} of {header.path} has the type {kind.name}, which is not supported. "
            "Use a Q8_0, Q4_K_M, Q5_K_M or Q4_0 file."
        ) from None


def _require_finite(header: Header, name: str, values: NDArray[Any]) -> None:
    if not np.isfinite(values).all():
        raise TunetabError(
            f"{name} of {header.path} holds values that are not finite as {values.dtype}."
        )
