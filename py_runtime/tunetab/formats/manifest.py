"""The manifest of an imported model: its config, its small files and where each tensor lies."""

import hashlib
import math
from typing import Any, Literal, Protocol

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.versions import json_version, require_version

FORMAT_VERSION = 1

WeightType = Literal[
    "f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q4_k", "q5_k", "q6_k"
]

# For each weight type: the values in one block, and the bytes that the block takes.
# The quantised types are GGUF's, byte for byte; wgsl/weights/ gives their layouts.
BLOCKS: dict[WeightType, tuple[int, int]] = {
    "f32": (1, 4),
    "f16": (1, 2),
    "bf16": (1, 2),
    "q8_0": (32, 34),
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
}


def packed_size(dtype: WeightType, values: int) -> int:
    block_values, block_bytes = BLOCKS[dtype]
    return values // block_values * block_bytes


class Blob(msgspec.Struct, frozen=True):
    sha256: str
    size: int


class TensorEntry(msgspec.Struct, frozen=True):
    """Row-major values. Matrices keep their packed type; all else is f32."""

    dtype: WeightType
    shape: tuple[int, ...]
    # Into the concatenation of all shards, so a tensor may span several. A multiple of 16.
    offset: int
    # Set if a matrix's columns are stored in another order, as equal blocks: stored block j is
    # block column_blocks[j] of the Hugging Face tensor. Packed blocks cannot always be reordered.
    column_blocks: tuple[int, ...] | None = None

    @property
    def size(self) -> int:
        return packed_size(self.dtype, math.prod(self.shape))


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    name: str
    revision: str | None
    config: dict[str, Any]  # the model's config.json
    files: dict[str, Blob]  # tokenizer, chat template and generation config, by file name
    shards: list[Blob]  # each a multiple of 16 bytes
    tensors: dict[str, TensorEntry]  # by Hugging Face name

    @property
    def fingerprint(self) -> str:
        """Identifies the weights and config, whatever name they were imported under."""
        identity = msgspec.json.encode([self.config, self.shards], order="sorted")
        return hashlib.sha256(identity).hexdigest()

    @property
    def download_size(self) -> int:
        return sum(blob.size for blob in [*self.shards, *self.files.values()])


class DamagedManifestError(TunetabError):
    pass


def read_manifest(data: bytes) -> Manifest:
    try:
        require_version(json_version(data), FORMAT_VERSION, subject="The model's manifest")
        return msgspec.json.decode(data, type=Manifest)
    except (ValueError, RecursionError) as error:
        raise DamagedManifestError(f"The model's manifest is damaged: {error}") from error


class ModelSource(Protocol):
    """An imported model as a host holds it. What it returns has passed its SHA-256 check."""

    @property
    def manifest(self) -> Manifest: ...

    async def read_file(self, name: str) -> bytes:
        """One of `manifest.files`."""

    async def read_shard(self, index: int) -> Any:
        """A shard as `Device.write` takes it: bytes, or in a tab a JavaScript ArrayBuffer."""
