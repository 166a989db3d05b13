"""A model of any shape with random weights, made where it runs."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunetab.formats.manifest import BLOCKS, Blob, Manifest, TensorEntry, WeightType, packed_size
from tunetab.graph.tensor import round_up
from tunetab.models.config import read_config

# Matrices repeat this many values: a prime count of whole blocks, so that rows do not repeat soon.
_PATTERN_VALUES = 256 * 1021
_PATTERNS_A_SHARD = 32
_DEVIATION = 0.02
# For each quantised type: the byte at which a block has its f16 scales, and the scales that give
# random levels a root mean square of 1.
_UNIT_SCALES: dict[WeightType, tuple[int, list[float]]] = {
    "q8_0": (0, [1 / 74]),
    "q4_0": (0, [1 / 4.6]),
    "q4_1": (0, [1 / 4.6, -7.5 / 4.6]),
    "q5_0": (0, [1 / 9.2]),
    "q5_1": (0, [1 / 9.2, -15.5 / 9.2]),
    "q4_k": (0, [1 / 258, 7.5 / 258]),
    "q5_k": (0, [1 / 527, 15.5 / 527]),
    "q6_k": (208, [1 / 1366]),
}


@cache
def _shard_of_matrices(dtype: WeightType) -> bytes:
    return _pattern(dtype, np.random.default_rng(0)).tobytes() * _PATTERNS_A_SHARD


def _pattern(dtype: WeightType, random: np.random.Generator) -> NDArray[Any]:
    if dtype in _UNIT_SCALES:
        at, unit = _UNIT_SCALES[dtype]
        block_values, block_bytes = BLOCKS[dtype]
        blocks = random.integers(0, 256, (_PATTERN_VALUES // block_values, block_bytes), np.uint8)
        # Levels are not centred on zero, so the signs keep the mean there.
        scales = random.choice([-_DEVIATION, _DEVIATION], (len(blocks), 1)) * unit
        blocks[:, at : at + 2 * len(unit)] = scales.astype(np.float16).view(np.uint8)
        return blocks
    values = _DEVIATION * random.standard_normal(_PATTERN_VALUES, np.float32)
    if dtype == "bf16":
        return (values.view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(np.float16) if dtype == "f16" else values


class RandomWeights:
    """A ModelSource. `types` gives each matrix's type; the default is bf16."""

    def __init__(
        self, name: str, config: dict[str, Any], types: Mapping[str, WeightType] | None = None
    ) -> None:
        settings = read_config(config)
        shapes = settings.weight_shapes()
        random = np.random.default_rng(0)
        tensors: dict[str, TensorEntry] = {}
        small = bytearray()
        by_type: dict[WeightType, list[str]] = {}
        for key, shape in shapes.items():
            if len(shape) == 2:
                by_type.setdefault((types or {}).get(key, "bf16"), []).append(key)
                continue
            tensors[key] = TensorEntry("f32", shape, len(small))
            values = _small_tensor(key, round_up(math.prod(shape), 4), settings.norm_offset, random)
            small += values.astype(np.float32).tobytes()

        self._shards = [bytes(small)]
        for dtype, keys in by_type.items():
            end = offset = sum(map(len, self._shards))
            for key in keys:
                tensors[key] = TensorEntry(dtype, shapes[key], offset)
                # Every tensor starts on a block, and on a multiple of 16 bytes.
                offset += round_up(tensors[key].size, packed_size(dtype, 2048))
            shard = _shard_of_matrices(dtype)
            self._shards += [shard] * math.ceil((offset - end) / len(shard))
        self.manifest = Manifest(
            name=name,
            revision=None,
            config=config,
            files={},
            shards=[Blob("random", len(shard)) for shard in self._shards],
            tensors=tensors,
        )

    async def read_file(self, name: str) -> bytes:
        raise KeyError(name)

    async def read_shard(self, index: int) -> bytes:
        return self._shards[index]


def _small_tensor(
    name: str, size: int, norm_offset: float, random: np.random.Generator
) -> NDArray[np.float64]:
    if name.endswith("A_log"):
        return random.uniform(-4, 1, size)
    noise = 0.2 * random.standard_normal(size)
    if name.endswith("linear_attn.norm.weight"):
        return 1 + noise
    if name.endswith("layer_scalar"):
        return np.ones(size)
    return 1 - norm_offset + noise if "norm" in name or name.endswith("scale") else noise
