"""The model store on the disk.

    store.json            the store's format version
    models/KEY.json       one import: its manifest, and the state of its origin at the time
    models/KEY.TYPES.json a quantised variant, made from that import; TYPES is a hash of its types
    blobs/SHA256          shards and tokenizer files, shared between models
    staging/KEY/          an import under way, by whoever holds locks/KEY

Renaming a record into models/ is the one step that makes an import exist.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import platformdirs
from filelock import FileLock, Timeout

from tunetab.errors import TunetabError
from tunetab.formats.manifest import Blob, DamagedManifestError, Manifest, read_manifest
from tunetab.formats.quantization.settings import DEFAULT_QUANTIZATION, Quantization
from tunetab.formats.versions import json_version, require_version
from tunetab.models.config import read_config
from tunetab.models.weight_plan import WeightPlan, plan_for_manifest, plan_weights
from tunetab.progress import OnProgress, unreported
from tunetab_server.blobs import SHA256, Blobs, StoredModel
from tunetab_server.disk import write_atomically
from tunetab_server.importing.importer import import_model, open_tensors
from tunetab_server.importing.locate import HubOrigin, locate
from tunetab_server.importing.origin import CONFIG_FILE, Origin
from tunetab_server.importing.quantized import QuantizedSource
from tunetab_server.importing.shards import SHARD_BYTES, write_shards

STORE_VERSION = 1
TEXT_ONLY = ".text"  # ends the key of an import without weights
WAIT_REPORT_SECONDS = 1.0

_KEY = re.compile(r"[a-z0-9-]*-[0-9a-f]{12}(\.[0-9a-f]{12})?")


class _Marker(msgspec.Struct):
    format_version: int


class _Record(msgspec.Struct, kw_only=True):
    stamp: str | None
    manifest: msgspec.Raw


def model_key(name: str) -> str:
    """Readable, and safe in a URL and as a file name."""
    slug = re.sub("[^a-z0-9]+", "-", Path(name).name.lower()).strip("-")[:60] or "model"
    return f"{slug}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}"


def _digest(content: object) -> str:
    return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()


def _variant_key(original: StoredModel, plan: WeightPlan) -> str:
    """Settings that give the same types share a variant."""
    return f"{original.key}.{_digest(plan.quantized)[:12]}"


def _blobs_of(manifest: Manifest) -> list[Blob]:
    return [*manifest.files.values(), *manifest.shards]


class ModelStore:
    """Safe to share between threads and processes."""

    def __init__(
        self, home: str | os.PathLike[str] | None = None, *, shard_bytes: int = SHARD_BYTES
    ) -> None:
        home = home or os.environ.get("TUNETAB_HOME") or platformdirs.user_cache_path("tunetab")
        self.home = Path(home).expanduser().resolve()
        self.blobs = Blobs(self.home / "blobs")
        self._shard_bytes = shard_bytes
        self._check_version()

    def open(
        self,
        name_or_path: str | os.PathLike[str],
        on_progress: OnProgress | None = None,
        weights: bool = True,
        *,
        quantization: Quantization = DEFAULT_QUANTIZATION,
        on_quantizing: OnProgress | None = None,
    ) -> StoredModel:
        """A Hugging Face id, a folder or a GGUF file, imported if need be.

        Without `weights`, only the tokenizer files are fetched, whatever the architecture.
        """
        origin = locate(name_or_path)
        if not weights:
            return self.open_origin(origin, on_progress=on_progress, weights=False)
        if not quantization.is_default:
            self.plan(origin, quantization)  # refuses what does not fit, before the long download
        original = self.open_origin(origin, on_progress=on_progress)
        return self.open_variant(original, quantization, on_progress=on_quantizing or on_progress)

    def plan(self, origin: Origin, quantization: Quantization) -> WeightPlan:
        """The types and size that `open` gives. Fetches config and tokenizer, and no weights."""
        manifest = self.open_origin(origin, weights=False).manifest
        if not manifest.config:
            raise TunetabError(f"{origin.name} is not a model: it has no {CONFIG_FILE}.")
        if manifest.tensors or isinstance(origin, HubOrigin):
            return plan_for_manifest(manifest, quantization)
        config = read_config(manifest.config)
        specs = open_tensors(origin.files(), config.weight_shapes()).specs
        return plan_weights(config, quantization, stored={k: x.dtype for k, x in specs.items()})

    def open_origin(
        self, origin: Origin, *, on_progress: OnProgress | None = None, weights: bool = True
    ) -> StoredModel:
        """The model as stored. `on_progress` gets (0, 0) while another import of it is awaited.

        An exception from it cancels the import.
        """
        report = on_progress or unreported
        if model := self.find_current(origin, weights=weights):
            return model
        key = model_key(origin.name) + ("" if weights else TEXT_ONLY)
        with self._staging(key, origin.name, report) as staging:
            if model := self.find_current(origin, weights=weights):
                return model
            stamp = origin.stamp()
            manifest = import_model(
                origin.files(),
                staging,
                weights=weights,
                shard_bytes=self._shard_bytes,
                on_progress=report,
            )
            if origin.stamp() != stamp:
                raise TunetabError(f"{origin.name} changed during its import. Try again.")
            self._commit(key, staging, manifest, stamp)
        return StoredModel(key=key, manifest=manifest, blobs=self.blobs)

    def open_variant(
        self,
        original: StoredModel,
        quantization: Quantization,
        *,
        on_progress: OnProgress | None = None,
    ) -> StoredModel:
        """Always made from the model as stored, so its bytes never depend on what came before."""
        report = on_progress or unreported
        plan = plan_for_manifest(original.manifest, quantization)
        if model := self.find_variant(original, plan):
            return model
        key = _variant_key(original, plan)
        with self._staging(key, original.manifest.name, report) as staging:
            if model := self.find_variant(original, plan):
                return model
            shards, tensors = write_shards(
                QuantizedSource(original, plan.quantized),
                staging,
                shard_bytes=self._shard_bytes,
                on_progress=report,
            )
            manifest = msgspec.structs.replace(original.manifest, shards=shards, tensors=tensors)
            self._commit(key, staging, manifest, _digest(original.manifest))
        return StoredModel(key=key, manifest=manifest, blobs=self.blobs)

    def find_variant(self, original: StoredModel, plan: WeightPlan) -> StoredModel | None:
        """The model in the plan's types, if it is whole and was made from this very import."""
        if not plan.quantized:
            return original
        key = _variant_key(original, plan)
        if found := self._read_record(key):
            manifest, stamp = found
            if stamp == _digest(original.manifest) and self.blobs.has_all(_blobs_of(manifest)):
                return StoredModel(key=key, manifest=manifest, blobs=self.blobs)
        return None

    def find_current(self, origin: Origin, *, weights: bool = True) -> StoredModel | None:
        """The import of `origin`, if it is whole and up to date."""
        key, stamp = model_key(origin.name), origin.stamp()
        for candidate in [key] if weights else [key, key + TEXT_ONLY]:
            if found := self._read_record(candidate):
                manifest, imported_stamp = found
                needed = _blobs_of(manifest) if weights else manifest.files.values()
                if imported_stamp == stamp and self.blobs.has_all(needed):
                    return StoredModel(key=candidate, manifest=manifest, blobs=self.blobs)
        return None

    def find(self, key: str) -> StoredModel | None:
        """A model as it was last imported. Its origin is not looked at."""
        found = self._read_record(key) if _KEY.fullmatch(key) else None
        return StoredModel(key=key, manifest=found[0], blobs=self.blobs) if found else None

    def models(self) -> list[StoredModel]:
        """Every model that was imported with its weights, as stored."""
        models = []
        for path in sorted(self.home.glob("models/*.json")):
            with suppress(TunetabError):  # one that a newer Tunetab wrote must not hide the rest
                if "." not in path.stem and (model := self.find(path.stem)):
                    models.append(model)
        return models

    def is_whole(self, model: StoredModel) -> bool:
        return self.blobs.has_all(_blobs_of(model.manifest))

    def _read_record(self, key: str) -> tuple[Manifest, str | None] | None:
        """A damaged record counts as absent, so that importing again repairs it."""
        try:
            data = (self.home / "models" / f"{key}.json").read_bytes()
            record = msgspec.json.decode(data, type=_Record)
            return read_manifest(bytes(record.manifest)), record.stamp
        except (FileNotFoundError, UnicodeDecodeError, msgspec.MsgspecError, DamagedManifestError):
            return None

    def _check_version(self) -> None:
        marker = self.home / "store.json"
        try:
            version = json_version(marker.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return
        except ValueError as error:
            raise TunetabError(f"{marker} is damaged ({error}). Delete it to go on.") from error
        subject = f"The model store in {self.home}"
        require_version(version, STORE_VERSION, subject=subject, otherwise="set TUNETAB_HOME")

    def _lock(self, name: str) -> FileLock:
        return FileLock(self.home / "locks" / name)

    @contextmanager
    def _staging(self, key: str, name: str, report: OnProgress) -> Iterator[Path]:
        try:
            with self._locked_folder(key, report) as staging:
                yield staging
        except OSError as error:
            raise TunetabError(
                f"{name} could not be imported into {self.home}: {error}. "
                "TUNETAB_HOME chooses another folder."
            ) from error

    @contextmanager
    def _locked_folder(self, key: str, report: OnProgress) -> Iterator[Path]:
        self._check_version()  # a newer Tunetab may have taken it over since this one started
        for folder in ("models", "blobs", "staging", "locks"):
            (self.home / folder).mkdir(parents=True, exist_ok=True)
        lock = self._lock(key)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=WAIT_REPORT_SECONDS)
            except Timeout:
                report(0, 0)
        staging = self.home / "staging" / key
        try:
            shutil.rmtree(staging, ignore_errors=True)
            self._remove_abandoned_staging()
            staging.mkdir()
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            lock.release()

    def _remove_abandoned_staging(self) -> None:
        """The system frees the lock of a process that was killed."""
        for folder in (self.home / "staging").iterdir():
            if _KEY.fullmatch(folder.name.removesuffix(TEXT_ONLY)):
                with suppress(Timeout), self._lock(folder.name).acquire(blocking=False):
                    shutil.rmtree(folder, ignore_errors=True)

    def _commit(self, key: str, staging: Path, manifest: Manifest, stamp: str | None) -> None:
        record = _Record(stamp=stamp, manifest=msgspec.Raw(msgspec.json.encode(manifest)))
        with self._lock("commit"):
            self._check_version()
            _publish(_Marker(STORE_VERSION), staging, self.home / "store.json")
            for sha256 in {blob.sha256 for blob in _blobs_of(manifest)}:
                if (staging / sha256).exists():  # a variant has its original's tokenizer files
                    (staging / sha256).replace(self.blobs.path(sha256))
            _publish(record, staging, self.home / "models" / f"{key}.json")
            self._remove_variants(key, unless_from=manifest)
            self._remove_unused_blobs()

    def _remove_variants(self, key: str, *, unless_from: Manifest) -> None:
        for path in self.home.glob(f"models/{key}.*.json"):
            with suppress(TunetabError):  # a newer Tunetab wrote it
                found = self._read_record(path.stem) if _KEY.fullmatch(path.stem) else None
                if found and found[1] != _digest(unless_from):
                    path.unlink()

    def _remove_unused_blobs(self) -> None:
        used = set()
        for path in self.home.glob("models/*.json"):
            try:
                found = self._read_record(path.stem)
            except TunetabError:
                return  # a newer Tunetab wrote it, and we cannot tell what it uses
            if found:
                used |= {blob.sha256 for blob in _blobs_of(found[0])}
        for path in self.blobs.folder.iterdir():
            if SHA256.fullmatch(path.name) and path.name not in used:
                with suppress(OSError):  # Windows refuses while a reader has it open
                    path.unlink()


def _publish(content: msgspec.Struct, staging: Path, destination: Path) -> None:
    write_atomically(destination, msgspec.json.encode(content), draft=staging / "draft.json")
