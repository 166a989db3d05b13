"""The models that the page may use: those offered, those imported, and any on the Hub."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from tunetab.errors import TunetabError
from tunetab_server.blobs import StoredModel
from tunetab_server.importing.locate import HubOrigin, is_hub_id
from tunetab_server.importing.origin import Origin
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


def manifest_url(model: StoredModel) -> str:
    return f"models/{model.key}/manifest.json"


class Catalog:
    def __init__(self, store: ModelStore, offered: Iterable[Origin] = ()) -> None:
        self._store = store
        origins = [*offered, *map(HubOrigin, DEFAULT_MODELS)]
        self._offered = {origin.name: origin for origin in origins}

    def list(self) -> list[ListedModel]:
        """The user's own offers come first."""
        return [self._describe(origin) for origin in self._offered.values()] + [
            _describe_imported(model)
            for model in self._store.models()
            if model.manifest.name not in self._offered and self._store.is_whole(model)
        ]

    def _describe(self, origin: Origin) -> ListedModel:
        size = DEFAULT_MODELS.get(origin.name)
        # One model's trouble must not hide the others. Importing it tells what is wrong.
        with suppress(TunetabError, OSError):
            if model := self._store.find_current(origin):
                return _describe_imported(model)
            size = size or origin.estimated_size()
        key = model_key(origin.name)
        return ListedModel(key=key, name=origin.name, size=size, imported=False, manifest_url=None)

    def open(self, name: str, on_progress: OnProgress) -> StoredModel:
        """`name` comes from a request, so it is never looked up on the disk."""
        if name in self._offered or is_hub_id(name):
            origin = self._offered.get(name) or HubOrigin(name)
            return self._store.open_origin(origin, on_progress=on_progress)
        model = self._store.find(model_key(name))
        if model is not None and self._store.is_whole(model):
            return model
        raise TunetabError(
            f"{name!r} is not a Hugging Face model id (owner/name). "
            "To use a folder, start Tunetab with `tunetab --model FOLDER`."
        )


def _describe_imported(model: StoredModel) -> ListedModel:
    return ListedModel(
        key=model.key,
        name=model.manifest.name,
        size=model.manifest.download_size,
        imported=True,
        manifest_url=manifest_url(model),
    )
