"""A LoRA adapter as a GGUF file, in the form that llama.cpp's converter writes."""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tunetab.errors import TunetabError
from tunetab.formats.gguf_header import Header, StoredTensor, parse_header
from tunetab.formats.gguf_layout import GgufLayout, take_column_blocks
from tunetab.formats.gguf_writer import PLAIN_BLOCKS, Metadata, PlainType, encode_header, padding
from tunetab.formats.peft import LoraWeights, Matrix, Pairs, require_finite
from tunetab.formats.quantization.dequantize import dequantize


def read_gguf_lora(
    data: bytes, layout: GgufLayout, shapes: dict[str, tuple[int, int]], *, name: str
) -> LoraWeights:
    """`shapes` are the model's linear modules. The result has PEFT's order of rows and columns."""
    header = parse_header(io.BytesIO(data), path=Path(name), blocks=PLAIN_BLOCKS)
    alpha = _check_metadata(header, layout)
    left = dict(header.tensors)
    pairs: Pairs = {}
    for path, shape in shapes.items():
        weight = f"{path}.weight"
        keys = _keys(layout, weight)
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


def _check_metadata(header: Header[PlainType], layout: GgufLayout) -> float:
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
    data: bytes, left: dict[str, StoredTensor[PlainType]], keys: Iterable[str], *, name: str
) -> list[Matrix]:
    pair = {}
    for key in keys:
        if key not in left or len(left[key].shape) != 2:
            raise TunetabError(f"{name} lacks the matrix {key}.")
        stored = left.pop(key)
        packed = memoryview(data)[stored.start : stored.start + stored.size]
        with np.errstate(invalid="ignore"):
            pair[key] = dequantize(packed, stored.type.dtype).reshape(stored.shape)
    require_finite(pair)
    return list(pair.values())


def write_gguf_lora(weights: LoraWeights, layout: GgufLayout, about: Metadata) -> bytes:
    """In f32. `about` is further metadata."""
    tensors = {}
    for path, (a, b) in weights.pairs.items():
        weight = f"{path}.weight"
        blocks = layout.column_blocks(weight)
        key_a, key_b = _keys(layout, weight)
        tensors[key_a] = take_column_blocks(a, blocks) if blocks else a
        # An alpha of 0 cannot say that the scale is 0.
        tensors[key_b] = b[layout.row_order(weight, len(b))] * bool(weights.scale)
    metadata = {
        "general.architecture": layout.architecture,
        "general.type": "adapter",
        **about,
        "adapter.type": "lora",
        # llama.cpp knows no rsLoRA, and always divides by the rank.
        "adapter.lora.alpha": float(weights.scale * weights.rank),
    }
    header = encode_header(metadata, {key: ("f32", x.shape) for key, x in tensors.items()})
    bodies = (matrix.astype("<f4").tobytes() for matrix in tensors.values())
    return header + b"".join(body + padding(len(body)) for body in bodies)


def _keys(layout: GgufLayout, weight: str) -> list[str]:
    return [f"{layout.gguf_name(weight)}.lora_{side}" for side in "ab"]
