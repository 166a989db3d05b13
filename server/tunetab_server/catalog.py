"""The models that the page may use: those offered, those imported, and any on the Hub."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from tunetab.benchmark.shapes import SHAPES
from tunetab.errors import TunetabError
from tunetab.formats.listing import Advice, ListedModel, PlannedModel
from tunetab.formats.quantization.quantize import QUANTIZERS
from tunetab.formats.quantization.settings import AS_STORED, DEFAULT_QUANTIZATION, Quantization
from tunetab.models.config import read_config
from tunetab.models.weight_plan import WeightPlan, plan_for_manifest, plan_weights
from tunetab.progress import OnProgress
from tunetab_server.blobs import StoredModel
from tunetab_server.importing.folder import FolderOrigin
from tunetab_server.importing.locate import HubOrigin, is_hub_id
from tunetab_server.importing.origin import CONFIG_FILE, Origin, read_json
from tunetab_server.store import ModelStore, model_key


class Published(NamedTuple):
    """Enough to give a model's sizes with no network."""

    shape: str
    text_size: int  # roughly, the bytes of its tokenizer's files
    advice: Advice | None = None


DEFAULT_MODELS = {
    "Qwen/Qwen3.5-0.8B": Published("qwen3.5-0.8b", 13_000_000, "gpu"),
    "HuggingFaceTB/SmolLM2-135M-Instruct": Published("smollm2-135m", 2_100_000, "quick"),
    "HuggingFaceTB/SmolLM2-360M-Instruct": Published("smollm2-360m", 2_100_000),
    "Qwen/Qwen3-0.6B": Published("qwen3-0.6b", 11_000_000),
    "Qwen/Qwen3.5-2B": Published("qwen3.5-2b", 13_000_000),
}


def manifest_url(model: StoredModel) -> str:
    return f"models/{model.key}/manifest.json"


class Catalog:
    def __init__(self, store: ModelStore, offered: Iterable[Origin] = ()) -> None:
        self._store = store
        self._own = {origin.name: origin for origin in offered}
        defaults = {name: HubOrigin(name) for name in DEFAULT_MODELS if name not in self._own}
        self._offered: dict[str, Origin] = {**self._own, **defaults}

    def list(self) -> list[ListedModel]:
        """Each in its default types, with no network. The user's own offers come first."""
        listed = [self._describe(origin) for origin in self._offered.values()] + [
            self._describe_imported(model)
            for model in self._store.models()
            if model.manifest.name not in self._offered and self._store.is_whole(model)
        ]
        for model in listed:
            if model.name in self._own:
                model.advice = "offered"
            elif model.name in DEFAULT_MODELS:
                model.advice = DEFAULT_MODELS[model.name].advice
        return listed

    def _describe(self, origin: Origin) -> ListedModel:
        listed = ListedModel(key=model_key(origin.name), name=origin.name)
        if published := DEFAULT_MODELS.get(origin.name):
            listed.size = _plan_published(published, DEFAULT_QUANTIZATION).size
            listed.original = _plan_published(published, AS_STORED)
        # One model's trouble must not hide the others. Importing it tells what is wrong.
        with suppress(TunetabError, OSError):
            if model := self._store.find_current(origin):
                return self._describe_imported(model)
            listed.size = listed.size or _estimated_size(origin)
        return listed

    def _describe_imported(self, original: StoredModel) -> ListedModel:
        manifest = original.manifest
        listed = ListedModel(key=original.key, name=manifest.name, size=manifest.download_size)

        def plan(quantization: Quantization) -> PlannedModel:
            return self._planned(original, plan_for_manifest(manifest, quantization))

        # It ends early for a model that is already quantised, which has no variants.
        with suppress(TunetabError):
            default = plan(DEFAULT_QUANTIZATION)
            listed.size, listed.manifest_url = default.size, default.manifest_url
            listed.imported = default.manifest_url is not None
            listed.original = plan(AS_STORED)
            for dtype in QUANTIZERS:
                if url := plan(Quantization(quantize=dtype)).manifest_url:
                    listed.variant_urls[dtype] = url
        return listed

    def plan(self, name: str, quantization: Quantization) -> PlannedModel:
        """Fetches the model's config and tokenizer if need be, and never its weights."""
        found = self._find(name)
        if isinstance(found, StoredModel):
            return self._planned(found, plan_for_manifest(found.manifest, quantization))
        plan = self._store.plan(found, quantization)
        return self._planned(self._store.open_origin(found, weights=False), plan)

    def _planned(self, original: StoredModel, plan: WeightPlan) -> PlannedModel:
        manifest = original.manifest
        model = self._store.find_variant(original, plan)
        return PlannedModel(
            config=manifest.config,
            types=plan.types,
            size=plan.size + sum(blob.size for blob in manifest.files.values()),
            manifest_url=manifest_url(model) if model and self._has_weights(model) else None,
        )

    def _has_weights(self, model: StoredModel) -> bool:
        return bool(model.manifest.shards) and self._store.is_whole(model)

    def open(
        self,
        name: str,
        quantization: Quantization,
        *,
        on_progress: OnProgress,
        on_quantizing: OnProgress,
    ) -> StoredModel:
        found = self._find(name)
        if not isinstance(found, StoredModel):
            if not quantization.is_default:
                self._store.plan(found, quantization)  # refuses before the long download
            found = self._store.open_origin(found, on_progress=on_progress)
        return self._store.open_variant(found, quantization, on_progress=on_quantizing)

    def _find(self, name: str) -> Origin | StoredModel:
        """`name` comes from a request, so it is never looked up on the disk."""
        if name in self._offered or is_hub_id(name):
            return self._offered.get(name) or HubOrigin(name)
        model = self._store.find(model_key(name))
        if model is not None and self._store.is_whole(model):
            return model
        raise TunetabError(
            f"{name!r} is not a Hugging Face model id (owner/name). "
            "To use a folder or a GGUF file, start Tunetab with `tunetab --model FOLDER`."
        )


def _plan_published(published: Published, quantization: Quantization) -> PlannedModel:
    config = SHAPES[published.shape]
    plan = plan_weights(read_config(config), quantization)
    size = plan.size + published.text_size
    return PlannedModel(config=config, types=plan.types, size=size, manifest_url=None)


def _estimated_size(origin: Origin) -> int | None:
    if isinstance(origin, FolderOrigin) and CONFIG_FILE in (files := origin.files()).names:
        with suppress(TunetabError):
            plan = plan_weights(read_config(read_json(files, CONFIG_FILE, dict[str, Any])))
            if plan.quantized:
                return plan.size
    return origin.estimated_size()
