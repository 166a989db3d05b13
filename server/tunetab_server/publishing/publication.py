"""Models as other people get them: each in one format, and with nothing of this machine."""

import hashlib
import json
from pathlib import PurePath

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.demo import RUN_PREFIX, Demo
from tunetab.formats.listing import ListedModel, PlannedModel
from tunetab.formats.manifest import Blob, Manifest
from tunetab.formats.peft import LoraWeights, write_peft
from tunetab_server.blobs import StoredModel
from tunetab_server.importing.locate import is_hub_id
from tunetab_server.paths import without_paths
from tunetab_server.store import model_key

# Where transformers notes the paths that it loaded from. The import has cleaned config.json.
_FILES_WITH_PATHS = ("tokenizer_config.json", "generation_config.json")


class Publication:
    """The answers to the page's requests, by their paths."""

    def __init__(self) -> None:
        self.listed: list[ListedModel] = []
        self.stored: dict[str, Blob] = {}  # what is read from the model store, by SHA-256
        self._made: dict[str, bytes] = {}

    @property
    def documents(self) -> dict[str, bytes]:
        return {"api/models": msgspec.json.encode(self.listed), **self._made}

    def add(
        self,
        model: StoredModel,
        *,
        adapter: LoraWeights | None = None,
        system: str | None = None,
        thinking: bool = False,
    ) -> None:
        """With an adapter, the page opens on a chat with it, under the `system` prompt."""
        manifest = self._public_manifest(model)
        key = model_key(manifest.name)
        url = f"models/{key}/manifest.json"
        self._made[url] = msgspec.json.encode(manifest)
        types = {name: tensor.dtype for name, tensor in manifest.tensors.items()}
        size = manifest.download_size
        self.listed.append(
            ListedModel(
                key=key,
                name=manifest.name,
                size=size,
                imported=True,
                manifest_url=url,
                advice="offered",
                original=PlannedModel(
                    config=manifest.config, types=types, size=size, manifest_url=url
                ),
                fixed=True,
                demo=self._demo(manifest, adapter, system, thinking) if adapter else None,
            )
        )

    def _public_manifest(self, model: StoredModel) -> Manifest:
        manifest = model.manifest
        files = dict(manifest.files)
        for name in files.keys() & _FILES_WITH_PATHS:
            try:
                content = json.loads(model.blobs.read(files[name], label=name))
            except ValueError as error:
                raise TunetabError(f"{name} of {manifest.name} is damaged: {error}") from error
            if (public := without_paths(content)) != content:
                files[name] = self._add_blob(json.dumps(public).encode())
        unchanged = [blob for name, blob in files.items() if blob == manifest.files[name]]
        self.stored |= {blob.sha256: blob for blob in [*manifest.shards, *unchanged]}
        return msgspec.structs.replace(manifest, name=self._public_name(manifest.name), files=files)

    def _public_name(self, name: str) -> str:
        stem = name if is_hub_id(name) else PurePath(name).name
        taken = {model.name for model in self.listed}
        names = [stem, *(f"{stem} ({count + 2})" for count in range(len(taken)))]
        return next(name for name in names if name not in taken)

    def _demo(
        self, manifest: Manifest, adapter: LoraWeights, system: str | None, thinking: bool
    ) -> Demo:
        # Written afresh, so that only the weights travel, and nothing that lay beside them.
        files = write_peft(adapter, base_model=manifest.name)
        blobs = {name: self._add_blob(data) for name, data in files.items()}
        identity = hashlib.sha256(
            msgspec.json.encode([manifest, blobs, system, thinking])
        ).hexdigest()
        return Demo(
            run_id=RUN_PREFIX + identity[:16], adapter=blobs, system=system, thinking=thinking
        )

    def _add_blob(self, data: bytes) -> Blob:
        blob = Blob(hashlib.sha256(data).hexdigest(), len(data))
        self._made[f"blobs/{blob.sha256}"] = data
        return blob
