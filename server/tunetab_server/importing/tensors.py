"""The stream of named tensors that feeds the shard writer."""

import math
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from tunetab.formats.manifest import WeightType, packed_size

PIECE_BYTES = 4 << 20


@dataclass(frozen=True)
class TensorSpec:
    dtype: WeightType
    shape: tuple[int, ...]
    column_blocks: tuple[int, ...] | None = None  # see TensorEntry

    @property
    def size(self) -> int:
        return packed_size(self.dtype, math.prod(self.shape))


class TensorSource(Protocol):
    """A reader of one file format, or a conversion of another source."""

    @property
    def specs(self) -> Mapping[str, TensorSpec]:
        """Every tensor, known before any is read, in the order that the shards get."""

    def pieces(self) -> Generator[tuple[str, bytes]]:
        """(name, whole rows) of about `PIECE_BYTES`, which keeps memory flat.

        Tensors come in whatever order reads fastest; the rows of each come in order.
        """


@runtime_checkable
class HoldsTensors(Protocol):
    """A model's files whose weights are not safetensors, so that they bring their own reader."""

    def tensors(self, shapes: Mapping[str, tuple[int, ...]]) -> TensorSource: ...
