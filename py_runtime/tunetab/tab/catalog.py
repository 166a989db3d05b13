"""The models that the server offers, and their import."""

from contextlib import aclosing, suppress

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.manifest import Manifest, read_manifest
from tunetab.tab.areas import Area
from tunetab.tab.events import ModelChoice
from tunetab.tab.host import FetchError, Host
from tunetab.tab.model_cache import ModelCache


class _Listed(msgspec.Struct):
    name: str
    size: int | None = None
    imported: bool = False
    manifest_url: str | None = None


class _ImportLine(msgspec.Struct):
    done: int = 0
    total: int = 0
    manifest_url: str | None = None
    error: str | None = None


def _unreachable(subject: str, cause: Exception) -> TunetabError:
    return TunetabError(
        f"{subject} could not be fetched: {cause}. Check that tunetab is still running, "
        "then try again."
    )


class Catalog:
    def __init__(self, host: Host, cache: ModelCache) -> None:
        self._host = host
        self._cache = cache
        self._listed: list[_Listed] = []
        self._manifests: dict[str, Manifest] = {}

    async def load(self) -> None:
        try:
            self._listed = msgspec.json.decode(await self._get("api/models"), type=list[_Listed])
        except (FetchError, msgspec.DecodeError) as error:
            raise _unreachable("The list of models", error) from error
        for model in self._listed:
            if model.imported and model.manifest_url:
                # One bad manifest must not hide the others. `manifest` reports it when it is used.
                with suppress(TunetabError):
                    self._manifests[model.name] = read_manifest(await self._get(model.manifest_url))

    async def choices(self) -> list[ModelChoice]:
        return [await self._choice(model) for model in self._listed]

    async def _choice(self, model: _Listed) -> ModelChoice:
        manifest = self._manifests.get(model.name)
        return ModelChoice(
            name=model.name,
            size=manifest.download_size if manifest else model.size,
            imported=manifest is not None,
            cached=manifest is not None and await self._cache.holds(manifest),
        )

    async def manifest(self, name: str, area: Area) -> Manifest:
        """Has the server import the model first, if it has not yet."""
        if name not in self._manifests:
            await self.import_model(name, area)
        return self._manifests[name]

    async def import_model(self, name: str, area: Area) -> None:
        try:
            url = await self._request_import(name, area)
            self._manifests[name] = read_manifest(await self._get(url))
        except (FetchError, msgspec.DecodeError) as error:
            raise _unreachable(name, error) from error

    async def _request_import(self, name: str, area: Area) -> str:
        on_progress = area.begin("Downloading the model", in_bytes=True)
        request = msgspec.json.encode({"name": name})
        async with aclosing(self._host.post_for_lines("api/imports", request)) as lines:
            async for text in lines:
                line = msgspec.json.decode(text, type=_ImportLine)
                if line.error is not None:
                    raise TunetabError(line.error)
                if line.manifest_url is not None:
                    return line.manifest_url
                on_progress(line.done, line.total)
        raise FetchError("the server broke off")

    async def _get(self, url: str) -> bytes:
        return self._host.to_bytes(await self._host.fetch(url))
