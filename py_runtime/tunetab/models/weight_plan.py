"""Each tensor's type and a model's size, from its config and the settings alone."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tunetab.errors import TunetabError
from tunetab.formats.manifest import BLOCKS, Manifest, WeightType, packed_size
from tunetab.formats.names import text_only_name
from tunetab.formats.quantization.settings import DEFAULT_QUANTIZATION, Quantization
from tunetab.graph.tensor import round_up
from tunetab.models.config import ModelConfig, read_config

# The only type that is close enough to the original to go unasked: see docs/models.md.
DEFAULT_TYPE: WeightType = "q8_0"
# Up to here a model stays as stored by default, and so gives the numbers of transformers.
SMALL_MODEL_PARAMETERS = 400_000_000

_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"
# For rows that a type's blocks do not divide.
_FALLBACKS: dict[WeightType, WeightType] = {"q4_k": "q5_0"}
# DeltaNet's gates: a few rows each, whose errors compound along the whole sequence. And
# routers, where a small error picks another expert.
_SENSITIVE = (".in_proj_a.weight", ".in_proj_b.weight", ".router.proj.weight")


@dataclass(frozen=True, kw_only=True)
class WeightPlan:
    types: dict[str, WeightType]  # of every tensor
    quantized: dict[str, WeightType]  # of those that change
    size: int  # bytes of the shards


def plan_weights(
    config: ModelConfig,
    quantization: Quantization = DEFAULT_QUANTIZATION,
    *,
    stored: Mapping[str, WeightType] | None = None,
) -> WeightPlan:
    """Without the `stored` types, matrices are taken to be bf16, as they are published."""
    shapes = config.weight_shapes()
    stored = stored or {name: "bf16" if len(x) == 2 else "f32" for name, x in shapes.items()}
    excluded = _excluded(quantization.quantize_kwargs.exclude, shapes)
    layers, tables = quantization.choices()
    packed = sorted({dtype for dtype in stored.values() if BLOCKS[dtype][0] > 1})
    if packed and (layers or tables):
        raise TunetabError(
            f"The model is already quantised ({', '.join(packed)}), and a second rounding would "
            "add to its error. Leave quantize and quantize_te unset, or name the original model."
        )
    if layers is None:
        layers = not packed and sum(map(math.prod, shapes.values())) > SMALL_MODEL_PARAMETERS
    if tables is None or (tables is True and layers):
        tables = layers

    quantized: dict[str, WeightType] = {}
    for name, shape in shapes.items():
        choice = tables if name in (_EMBEDDING, _HEAD) else layers
        if not choice or len(shape) != 2 or name in excluded or name.endswith(_SENSITIVE):
            continue
        if dtype := _fitting(DEFAULT_TYPE if choice is True else choice, shape[1]):
            quantized[name] = dtype
    types = {name: quantized.get(name, stored[name]) for name in shapes}
    size = sum(round_up(packed_size(types[name], math.prod(x)), 16) for name, x in shapes.items())
    return WeightPlan(types=types, quantized=quantized, size=size)


def plan_for_manifest(manifest: Manifest, quantization: Quantization) -> WeightPlan:
    """The manifest is of an import as stored, with its weights or without."""
    stored = {name: entry.dtype for name, entry in manifest.tensors.items()}
    return plan_weights(read_config(manifest.config), quantization, stored=stored)


def _fitting(dtype: WeightType | None, width: int) -> WeightType | None:
    while dtype and width % BLOCKS[dtype][0]:
        dtype = _FALLBACKS.get(dtype)
    return dtype


def _excluded(patterns: Collection[str], names: Collection[str]) -> set[str]:
    """A pattern is a glob for any run of whole parts of a name, as in `layers.0` or `*_proj`."""
    # A tied head is the embedding.
    tensors = {_HEAD: _EMBEDDING} | {name: name for name in names}
    excluded: set[str] = set()
    for pattern in patterns:
        glob = f"*.{text_only_name(pattern)}.*"
        matched = {tensor for name, tensor in tensors.items() if fnmatchcase(f".{name}.", glob)}
        if not matched:
            raise TunetabError(
                f"quantize_kwargs.exclude has {pattern!r}, which matches no tensor of the model. "
                "Their names are like model.layers.0.mlp.down_proj.weight."
            )
        excluded |= matched
    return excluded
