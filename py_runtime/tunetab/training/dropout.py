"""The keys from which each row's dropout masks follow."""

import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tunetab.training.packing import Sample


def dropout_keys(samples: Sequence[Sample], *, seed: int, step: int) -> NDArray[np.uint32]:
    """A key for each row of the packed samples.

    It depends on the row's sample and not on its place in a micro-batch, so that neither packing
    nor the memory plan changes a result, and a resume has no random state to restore.
    """
    update = zlib.crc32(f"{seed} {step}".encode())
    keys = []
    for sample in samples:
        ids = np.ascontiguousarray(sample.input_ids, "<u4")
        keys.append(np.arange(len(ids), dtype=np.uint32) + np.uint32(zlib.crc32(ids.data, update)))
    return np.concatenate(keys)
