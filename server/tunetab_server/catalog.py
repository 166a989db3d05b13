"""The models that the page may use: those offered, those imported, and any on the Hub."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.manifest import WeightType
from tunetab.formats.quantization.settings import DEFAULT_QUANTIZATION, Quantization
from tunetab.models.config import read_config
from tunetab.models.weight_plan import WeightPlan, plan_for_manifest, plan_weights
from tunetab_server.blobs import StoredModel
from tunetab_server.importing.folder import FolderOrigin
from tunetab_server.importing.locate import HubOrigin, is_hub_id
from tunetab_server.importing.origin import CONFIG_FILE, Origin, read_json
from tunetab_server.importing.shards import OnProgress
from tunetab_server.store import ModelStore, model_key

# With the bytes that each downloads, so that listing them needs no network.
DEFAULT_MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": 271_209_395,
    "HuggingFaceTB/SmolLM2-360M-Instruct": 725_876_147,
}


class ListedModel(msgspec.Struct, kw_only=True):
    key: str
    name: str
    size: int | None  # bytes; an estimate, or unknown, until it is imported
    imported: bool
    manifest_url: str | None


class PlannedModel(msgspec.Struct, kw_only=True):
    """A model in the types that some settings give, whether or not it is imported."""

    config: dict[str, Any]
    types: dict[str, WeightType]
    size: int  # bytes that a tab downloads
    manifest_url: str | None


def manifest_url(model: StoredModel) -> str:
    return f"models/{model.key}/manifest.json"


class Catalog:
    def __init__(self, store: ModelStore, offered: Iterable[Origin] = ()) -> None:
        self._store = store
        origins = [*offered, *map(HubOrigin, DEFAULT_MODELS)]
        self._offered = {origin.name: origin for origin in origins}

    def list(self) -> list[ListedModel]:
        """Each in its default types. The user's own offers come first."""
        return [self._describe(origin) for origin in self._offered.values()] + [
            self._describe_imported(model)
            for model in self._store.models()
            if model.manifest.name not in self._offered and self._store.is_whole(model)
        ]

    def _describe(self, origin: Origin) -> ListedModel:
        size = DEFAULT_MODELS.get(origin.name)
        # One model's trouble must not hide the others. Importing it tells what is wrong.
        with suppress(TunetabError, OSError):
            if model := self._store.find_current(origin):
                return self._describe_imported(model)
            size = size or _estimated_size(origin)
        key = model_key(origin.name)
        return ListedModel(key=key, name=origin.name, size=size, imported=False, manifest_url=None)

    def _describe_imported(self, original: StoredModel) -> ListedModel:
        size, url = original.manifest.download_size, None
        with suppress(TunetabError):
            plan = plan_for_manifest(original.manifest, DEFAULT_QUANTIZATION)
            planned = self._planned(original, plan)
            size, url = planned.size, planned.manifest_url
        return ListedModel(
            key=original.key,
            name=original.manifest.name,
            size=size,
            imported=url is not None,
            manifest_url=url,
        )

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


def _estimated_size(origin: Origin) -> int | None:
    if isinstance(origin, FolderOrigin) and CONFIG_FILE in (files := origin.files()).names:
        with suppress(TunetabError):
            plan = plan_weights(read_config(read_json(files, CONFIG_FILE, dict[str, Any])))
            if plan.quantized:
                return plan.size
    return origin.estimated_size()
