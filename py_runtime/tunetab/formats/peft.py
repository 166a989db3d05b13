"""LoRA weights, and the adapter folder in which Hugging Face PEFT keeps them."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from tunetab.errors import TunetabError
from tunetab.formats.names import nested_name, text_only_name
from tunetab.formats.nesting import shallow
from tunetab.formats.safetensors import read_tensors, write_tensors

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"
MAX_RANK = 1024

Matrix = NDArray[np.float32]
# Module path, such as "model.layers.0.mlp.up_proj", to A [rank, inputs] and B [outputs, rank].
Pairs = dict[str, tuple[Matrix, Matrix]]

_KEY = re.compile(r"base_model\.model\.(?P<path>.+)\.lora_(?P<side>[AB])\.weight")
_LAYER_PATH = re.compile(r".+\.layers\.(?P<layer>\d+)\.(?:.+\.)?(?P<module>\w+)")

# Options that have no bearing on what a saved adapter computes. Any other option that is switched
# on is refused, so that one added by a later PEFT is never ignored.
_INERT_OPTIONS = frozenset(
    {
        "auto_mapping",
        "base_model_name_or_path",
        "ensure_weight_tying",
        "eva_config",
        "inference_mode",
        "lora_dropout",
        "megatron_core",
        "peft_version",
        "qalora_group_size",
        "revision",
        "runtime_config",
    }
)
_ALLOWED_VALUES: dict[str, tuple[object, ...]] = {
    "peft_type": ("LORA",),
    "task_type": ("CAUSAL_LM", None),
    "bias": ("none",),
    # The other initialisations (PiSSA, OLoRA, LoftQ...) rewrite the base weights too.
    "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal", "mica", "nora"),
}


def check_rank(rank: int) -> None:
    if not 1 <= rank <= MAX_RANK:
        raise TunetabError(f"The rank must be from 1 to {MAX_RANK:,}, not {rank:,}.")


@dataclass(frozen=True, kw_only=True)
class LoraWeights:
    """Each adapted module computes `x @ W.T + scale * x @ A.T @ B.T`."""

    rank: int
    alpha: float
    rslora: bool = False
    pairs: Pairs

    def __post_init__(self) -> None:
        check_rank(self.rank)
        if not math.isfinite(self.alpha):
            raise TunetabError(f"An adapter cannot have alpha {self.alpha}.")
        if not self.pairs:
            raise TunetabError("The adapter has no LoRA weights.")
        for path, (a, b) in self.pairs.items():
            if a.ndim != 2 or b.ndim != 2 or a.shape[0] != self.rank or b.shape[1] != self.rank:
                raise TunetabError(
                    f"The adapter has rank {self.rank}, but {path} has A of shape {a.shape} "
                    f"and B of shape {b.shape}."
                )

    @property
    def scale(self) -> float:
        return self.alpha / (math.sqrt(self.rank) if self.rslora else self.rank)


def layer_and_module(path: str) -> tuple[int, str]:
    """(3, "up_proj") for "model.layers.3.mlp.up_proj"."""
    match = _LAYER_PATH.fullmatch(path)
    if match is None:
        raise TunetabError(
            f"The adapter changes {path}, and only linear modules inside the layers are supported."
        )
    return int(match["layer"]), match["module"]


def pairs_to_tensors(pairs: Pairs) -> dict[str, Matrix]:
    return {
        f"base_model.model.{path}.lora_{side}.weight": matrix
        for path, pair in pairs.items()
        for side, matrix in zip("AB", pair, strict=True)
    }


def tensors_to_pairs(tensors: Mapping[str, Matrix]) -> Pairs:
    sides: dict[str, dict[str, Matrix]] = {}
    for key, matrix in tensors.items():
        match = _KEY.fullmatch(key)
        if match is None:
            raise TunetabError(
                f"The adapter holds {key}, and only lora_A and lora_B weights of linear modules "
                "are supported."
            )
        sides.setdefault(match["path"], {})[match["side"]] = matrix
    for path, found in sides.items():
        for side in {"A", "B"} - found.keys():
            raise TunetabError(f"The adapter lacks lora_{side} for {path}.")
    in_layer_order = sorted(sides, key=layer_and_module)
    return {path: (sides[path]["A"], sides[path]["B"]) for path in in_layer_order}


def require_finite(tensors: Mapping[str, Matrix]) -> None:
    for key, matrix in tensors.items():
        if not np.isfinite(matrix).all():
            raise TunetabError(f"{key} holds NaN or infinite values.")


def write_peft(
    weights: LoraWeights,
    *,
    base_model: str,
    nested: bool = False,
    dtype: Literal["f32", "f16", "bf16"] = "f32",
) -> dict[str, bytes]:
    """The files of an adapter folder, by name. `nested` suits a multimodal class."""
    modules = {nested_name(path) if nested else path: x for path, x in weights.pairs.items()}
    tensors = pairs_to_tensors(modules)
    require_finite(tensors)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base_model,
        "r": weights.rank,
        "lora_alpha": int(weights.alpha) if weights.alpha % 1 == 0 else weights.alpha,
        "use_rslora": weights.rslora,
        "lora_dropout": 0.0,
        "bias": "none",
        "inference_mode": True,
        # Short names would select the vision tower's modules too.
        **({"target_modules": list(modules)} if nested else _describe_targets(list(modules))),
    }
    return {
        CONFIG_FILE: (json.dumps(config, indent=2) + "\n").encode(),
        WEIGHTS_FILE: write_tensors(tensors, {"format": "pt"}, dtype=dtype.upper()),
    }


def _describe_targets(paths: list[str]) -> dict[str, Any]:
    """Short names and layer numbers where they select exactly these paths, else whole paths."""
    places = {layer_and_module(path) for path in paths}
    layers = sorted({layer for layer, _ in places})
    modules = sorted({module for _, module in places})
    if len(layers) * len(modules) != len(paths):
        return {"target_modules": paths}
    return {"target_modules": modules, "layers_to_transform": layers, "layers_pattern": "layers"}


class _Config(msgspec.Struct):
    """The options that we act on, with PEFT's defaults."""

    r: Annotated[int, msgspec.Meta(gt=0)] = 8
    lora_alpha: float = 8
    use_rslora: bool = False
    target_modules: list[str] | str | None = None
    exclude_modules: list[str] | str | None = None
    layers_to_transform: list[int] | int | None = None
    layers_pattern: list[str] | str | None = None

    def selects(self, path: str) -> bool:
        if self.exclude_modules and _names(self.exclude_modules, path):
            return False
        if self.target_modules is None or self.target_modules == "all-linear":
            return True
        if isinstance(self.target_modules, list) and path in self.target_modules:
            return True
        layers = self.layers_to_transform
        layers = [layers] if isinstance(layers, int) else layers
        in_layers = not layers or layer_and_module(path)[0] in layers
        return in_layers and _names(self.target_modules, path)


def _names(selection: list[str] | str, path: str) -> bool:
    """PEFT takes a string as a pattern for the whole path, and a list as endings of it."""
    if isinstance(selection, str):
        return re.fullmatch(selection, path) is not None
    return any(f".{path}".endswith(f".{name}") for name in selection)


def read_peft(files: Mapping[str, bytes]) -> LoraWeights:
    for name in (CONFIG_FILE, WEIGHTS_FILE):
        if name not in files:
            raise TunetabError(
                f"The adapter has no {name}. PEFT's save_pretrained writes it; an "
                "adapter_model.bin is a pickle, which Tunetab does not open."
            )
    try:
        options = msgspec.convert(json.loads(shallow(files[CONFIG_FILE])), dict[str, Any])
        _refuse_unsupported(options)
        config = msgspec.convert(options, _Config)
    except ValueError as error:
        raise TunetabError(f"The adapter's {CONFIG_FILE} cannot be read: {error}") from error

    tensors, _ = read_tensors(files[WEIGHTS_FILE], name=WEIGHTS_FILE)
    require_finite(tensors)
    pairs = tensors_to_pairs(tensors)
    try:
        unselected = [path for path in pairs if not config.selects(path)]
    except re.error as error:
        raise TunetabError(f"The adapter's {CONFIG_FILE} has a bad pattern: {error}") from error
    if unselected:
        raise TunetabError(
            f"The adapter has weights for {unselected[0]}, which its {CONFIG_FILE} does not target."
        )
    renamed = {text_only_name(path): pair for path, pair in pairs.items()}
    if len(renamed) != len(pairs):
        raise TunetabError("The adapter names one module both with and without language_model.")
    return LoraWeights(
        rank=config.r, alpha=config.lora_alpha, rslora=config.use_rslora, pairs=renamed
    )


def _refuse_unsupported(options: dict[str, Any]) -> None:
    for option, value in {"peft_type": None, **options}.items():
        if option in _ALLOWED_VALUES:
            supported = value in _ALLOWED_VALUES[option]
        else:
            switched_off = value in (None, False, [], {})
            supported = switched_off or option in (*_INERT_OPTIONS, *_Config.__struct_fields__)
        if not supported:
            raise TunetabError(
                f"The adapter sets {option} to {json.dumps(value)}, which is not supported: "
                "Tunetab reads plain LoRA and rsLoRA adapters of causal language models."
            )
