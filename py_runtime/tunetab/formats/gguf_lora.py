"""Reads a LoRA adapter from a GGUF file, as llama.cpp's converter writes it."""

import io
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path

import numpy as np

from tunetab.errors import TunetabError
from tunetab.formats.gguf_header import Header, StoredTensor, parse_header
from tunetab.formats.gguf_layout import GgufLayout, take_column_blocks
from tunetab.formats.manifest import BLOCKS
from tunetab.formats.peft import LoraWeights, Matrix, Pairs, require_finite
from tunetab.formats.safetensors import decode_floats


class _Type(IntEnum):
    """Those that the converter writes."""

    F32 = 0
    F16 = 1
    Q8_0 = 8
    BF16 = 30


_BLOCKS = {
    _Type.F32: BLOCKS["f32"],
    _Type.F16: BLOCKS["f16"],
    _Type.Q8_0: BLOCKS["q8_0"],
    _Type.BF16: BLOCKS["bf16"],
}
_Q8_0 = np.dtype([("scale", "<f2"), ("levels", "i1", 32)])


def read_gguf_lora(
    data: bytes, layout: GgufLayout, shapes: dict[str, tuple[int, int]], *, name: str
) -> LoraWeights:
    """`shapes` are the model's linear modules. The result has PEFT's order of rows and columns."""
    header = parse_header(io.BytesIO(data), path=Path(name), blocks=_BLOCKS)
    alpha = _check_metadata(header, layout)
    left = dict(header.tensors)
    pairs: Pairs = {}
    for path, shape in shapes.items():
        weight = f"{path}.weight"
        keys = [f"{layout.gguf_name(weight)}.lora_{side}" for side in "ab"]
        if not any(key in left for key in keys):
            continue
        a, b = _read_pair(data, left, keys, name=name)
        if (len(b), a.shape[1]) != shape:
            raise TunetabError(
                f"{name} is for another model: its {path} has shape {(len(b), a.shape[1])}, and "
                f"this one's has {shape}."
            )
        if blocks := layout.column_blocks(weight):
            a = take_column_blocks(a, np.argsort(blocks))
        pairs[path] = a, b[np.argsort(layout.row_order(weight, len(b)))]
    for key in left:
        raise TunetabError(
            f"{name} holds {key[:100]!r}, which is not LoRA on a linear module in this model's "
            "layers."
        )
    rank = next((len(a) for a, _ in pairs.values()), 1)
    # To llama.cpp an alpha of 0 means a scale of 1.
    return LoraWeights(rank=rank, alpha=alpha or rank, pairs=pairs)


def _check_metadata(header: Header[_Type], layout: GgufLayout) -> float:
    """Gives alpha."""
    metadata, name = header.metadata, header.path
    if (metadata.get("general.type"), metadata.get("adapter.type")) != ("adapter", "lora"):
        raise TunetabError(f"{name} is a GGUF file, but not a LoRA adapter.")
    if (architecture := metadata.get("general.architecture")) != layout.architecture:
        raise TunetabError(
            f"{name} is for the architecture {architecture!r}, and the model is "
            f"{layout.architecture!r}."
        )
    if metadata.get("adapter.alora.invocation_tokens"):
        raise TunetabError(f"{name} is an activated LoRA (aLoRA), which is not supported.")
    alpha = metadata.get("adapter.lora.alpha", 0.0)
    if not isinstance(alpha, int | float):
        raise TunetabError(f"{name} is damaged: its alpha is {alpha!r:.100}.")
    return alpha


def _read_pair(
    data: bytes, left: dict[str, StoredTensor[_Type]], keys: Iterable[str], *, name: str
) -> list[Matrix]:
    pair = {}
    for key in keys:
        if key not in left or len(left[key].shape) != 2:
            raise TunetabError(f"{name} lacks the matrix {key}.")
        with np.errstate(invalid="ignore"):
            pair[key] = _floats(data, left.pop(key))
    require_finite(pair)
    return list(pair.values())


def _floats(data: bytes, stored: StoredTensor[_Type]) -> Matrix:
    packed = memoryview(data)[stored.start : stored.start + stored.size]
    if stored.type != _Type.Q8_0:
        return decode_floats(packed, stored.type.name).reshape(stored.shape)
    blocks = np.frombuffer(packed, _Q8_0)
    values: Matrix = blocks["scale"].astype(np.float32)[:, None] * blocks["levels"]
    return values.reshape(stored.shape)
