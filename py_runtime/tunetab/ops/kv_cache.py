"""Keys and values as a cache keeps them (wgsl/cache/)."""

from typing import Literal, NamedTuple

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.tensor import Count, Tensor, ceil_div, require_shape
from tunetab.graph.trace import launch
from tunetab.ops.quads import quad_grid

CacheType = Literal["f32", "f16", "q8_0"]


class CachedHeads(NamedTuple):
    """[cache rows, heads * head_words] of 32-bit words."""

    tensor: Tensor
    type: CacheType


class KeyValues(NamedTuple):
    keys: CachedHeads
    values: CachedHeads
    # The length of the longest sequence in this run.
    longest: Count


def head_words(head_size: int, cache_type: CacheType) -> int:
    if cache_type == "q8_0":
        return head_size // 4 + ceil_div(head_size, 32)
    return head_size if cache_type == "f32" else head_size // 2


def store_key_values(
    cache: KeyValues, places: Tensor, k: Tensor, v: Tensor, *, head_size: int
) -> None:
    """Writes each row to the cache row in the first column of `places`."""
    require_shape("the values", v, *k.shape)
    kernel = load_kernel(
        "cache/store",
        HEAD=head_size // 4,
        KEY_TYPE=cache.keys.type,
        VALUE_TYPE=cache.values.type,
        BLOCKS="q8_0" in (cache.keys.type, cache.values.type),
        WRITE_CACHE=True,
    )
    launch(
        kernel,
        quad_grid(k),
        k=k,
        v=v,
        places=places,
        keys=cache.keys.tensor,
        values=cache.values.tensor,
        rows=k.rows,
        kv_heads=k.width // head_size,
    )
