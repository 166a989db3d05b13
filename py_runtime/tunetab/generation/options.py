"""The settings of a context. Names are llama.cpp's."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from tunetab.errors import TunetabError
from tunetab.formats.bounds import Positive, Size
from tunetab.formats.settings import Settings, read_settings
from tunetab.models.config import ModelConfig
from tunetab.ops.kv_cache import CacheType

DEFAULT_CONTEXT = 2048


_NO_MEANING = "has no meaning here: "


class EmbeddingOptions(Settings, frozen=True, kw_only=True):
    # The numbers are llama.cpp's, in the order of the names.
    pooling_type: Literal["none", "mean", "first", "last", 0, 1, 2, 3] = "last"
    # -1: as it is; 0: the largest magnitude becomes 32760; p: the p-norm becomes 1.
    embd_normalize: Annotated[int, Meta(ge=-1)] = 2


class ContextOptions(EmbeddingOptions, frozen=True, kw_only=True):
    refused_keys: ClassVar[Mapping[str, str]] = {
        "n_threads": _NO_MEANING + "the model runs on the GPU",
        "n_gpu_layers": _NO_MEANING + "every layer is on the GPU",
        "use_mmap": _NO_MEANING + "the weights are in the GPU's memory",
        "use_mlock": _NO_MEANING + "the weights are in the GPU's memory",
        "flash_attn": _NO_MEANING + "attention always runs in tiles, in linear memory",
        "is_model_asset": _NO_MEANING + "the model's source says where it lies",
        "use_progress_callback": _NO_MEANING + "pass on_progress",
        "embedding": _NO_MEANING + "every context gives embeddings",
    }

    # Tokens of each sequence. None: DEFAULT_CONTEXT, or what the model allows if that is less.
    n_ctx: Size | None = None
    n_batch: Annotated[int, Meta(gt=0, le=65536)] = 512  # prompt tokens in one pass
    n_parallel: Annotated[int, Meta(gt=0, le=1024)] = 1  # sequences that advance together
    n_checkpoints: Annotated[int, Meta(ge=0)] = 6  # recurrent states kept for rewinding
    cache_type_k: CacheType = "f32"
    cache_type_v: CacheType = "f32"
    # RoPE's theta, and the factor on every position. None: the model's own.
    rope_freq_base: Positive | None = None
    rope_freq_scale: Positive | None = None


def check_options(given: Mapping[str, object], config: ModelConfig) -> ContextOptions:
    """Also refuses a context longer than the model knows, unless RoPE is set to stretch it."""
    options = read_settings(ContextOptions, given)
    if config.canvas_length and options.n_parallel > 1:
        raise TunetabError(
            "n_parallel has no meaning for a block-diffusion model, which answers prompts in turn."
        )
    most = int(config.max_positions / min(options.rope_freq_scale or 1, 1))
    if options.n_ctx and options.n_ctx > most and options.rope_freq_base is None:
        raise TunetabError(
            f"n_ctx is {options.n_ctx:,}, and this model takes 1 to {most:,}. "
            "rope_freq_scale or rope_freq_base can stretch that."
        )
    return options
