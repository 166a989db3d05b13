"""The models that the server offers or that the user names, their formats, and their import."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.demo import Demo
from tunetab.formats.listing import ListedModel, PlannedModel
from tunetab.formats.manifest import Manifest, read_manifest
from tunetab.formats.quantization.settings import Quantization
from tunetab.tab.areas import Area
from tunetab.tab.events import ModelChoice, WeightFormat
from tunetab.tab.host import FetchError, Host
from tunetab.tab.model_cache import ModelCache
from tunetab.tab.variants import QUANTIZE, Variant, Variants


class _ImportLine(msgspec.Struct):
    done: int = 0
    total: int = 0
    stage: str | None = None
    manifest_url: str | None = None
    error: str | None = None


def _unreachable(subject: str, cause: Exception) -> TunetabError:
    return TunetabError(
        f"{subject} could not be fetched: {cause}. Check that the server can still be reached, "
        "then try again."
    )


class Catalog:
    def __init__(
        self, host: Host, cache: ModelCache, *, require_room: Callable[[str, int], Awaitable[None]]
    ) -> None:
        """`require_room` gets a model's name and the bytes of its weights, before any import."""
        self._require_room = require_room
        self._host = host
        self._cache = cache
        self._listed: dict[str, ListedModel] = {}
        self._variants: dict[str, Variants] = {}  # of the models whose config is known
        self._problems: dict[str, str] = {}  # why a listed model's is not
        self._manifests: dict[tuple[str, Quantization], Manifest] = {}
        self._made_with: dict[str, Quantization] = {}  # by fingerprint
        self.selected = ""  # the model of the run that is being set up
        self.wanted_format: WeightFormat | None = None  # None: each model's own default

    async def load(self) -> None:
        try:
            listed = msgspec.json.decode(await self._get("api/models"), type=list[ListedModel])
        except (FetchError, msgspec.DecodeError) as error:
            raise _unreachable("The list of models", error) from error
        self._listed = {model.name: model for model in listed}
        for model in listed:
            if model.original is None:
                continue
            self._variants[model.name] = Variants(model.original, fixed=model.fixed)
            urls = {"stored": model.original.manifest_url, **model.variant_urls}
            for weight_format in QUANTIZE:
                # One bad manifest must not hide the others. `manifest` reports it when it is used.
                with suppress(TunetabError):
                    if url := urls.get(weight_format):
                        manifest = read_manifest(await self._get(url))
                        settings = Quantization(quantize=QUANTIZE[weight_format])
                        self._manifests[model.name, settings] = manifest

    @property
    def names(self) -> list[str]:
        return list(self._listed)

    @property
    def fixed(self) -> bool:
        """Whether this is a site, whose server only hands out files."""
        return any(model.fixed for model in self._listed.values())

    def demo(self, name: str) -> Demo | None:
        return self._listed[name].demo

    def _require_server(self, name: str) -> None:
        if self.fixed:
            raise TunetabError(
                f"This site has only {', '.join(self.names)}, in one weight format, and cannot "
                f"import {name}. If the site has changed, reload the page."
            )

    def suggestion(self, *, real_gpu: bool) -> str:
        """The model to start with: the user's own offer, or the one advised for this GPU."""
        advised = ("offered", "gpu" if real_gpu else "quick")
        models = self._listed.values()
        return next((x.name for x in models if x.advice in advised), self.names[0])

    def variant(self, name: str, settings: Quantization | None = None) -> Variant | None:
        """In the wanted format, or as `settings` have it. None until the model is looked up."""
        if (variants := self._variants.get(name)) is None:
            return None
        return variants.with_settings(settings) if settings else variants.choose(self.wanted_format)

    def as_wish(self, name: str, weight_format: WeightFormat | None) -> WeightFormat | None:
        """For `wanted_format`. One model's default is no reason to change that of the others."""
        variants = self._variants.get(name)
        return None if variants and variants.choose(None).format == weight_format else weight_format

    def formats(self, name: str) -> list[WeightFormat]:
        return list(self._variants[name].by_format) if name in self._variants else []

    async def choices(self, settings: Quantization | None = None) -> list[ModelChoice]:
        return [await self._choice(model, settings) for model in list(self._listed.values())]

    async def _choice(self, model: ListedModel, settings: Quantization | None) -> ModelChoice:
        try:
            variant, problem = self.variant(model.name, settings), self._problems.get(model.name)
        except TunetabError as error:
            variant, problem = None, str(error)
        manifest = self._manifests.get((model.name, variant.settings)) if variant else None
        original = model.original
        converts = variant is not None and bool(variant.weights.quantized)
        to_fetch = original.size if original and converts and not original.manifest_url else None
        return ModelChoice(
            name=model.name,
            advice=model.advice,
            format=variant.format if variant and not variant.custom else None,
            size=variant.size if variant else model.size,
            original_size=to_fetch,
            imported=manifest is not None,
            cached=manifest is not None and await self._cache.holds(manifest),
            problem=problem,
        )

    async def variants(self, name: str) -> Variants:
        return self._variants.get(name) or await self._look_up(name)

    async def look_up_unknown(self, changed: Callable[[], None]) -> None:
        """For offered models that the server has not read yet."""
        for name in [name for name in self._listed if name not in self._variants]:
            try:
                await self.variants(name)
            except TunetabError as error:
                self._problems[name] = str(error)
            changed()

    async def _look_up(self, name: str) -> Variants:
        """Lists the model. The server fetches its config and tokenizer, and never its weights."""
        self._require_server(name)
        request = msgspec.json.encode({"name": name, "quantize": False})
        try:
            answer = await self._host.post("api/plans", request)
            original = msgspec.json.decode(answer, type=PlannedModel)
        except (FetchError, msgspec.DecodeError) as error:
            raise _unreachable(name, error) from error
        self._variants[name] = Variants(original)
        self._listed.setdefault(name, ListedModel(name=name)).original = original
        self._problems.pop(name, None)
        return self._variants[name]

    async def manifest(
        self, name: str, area: Area, settings: Quantization | None = None
    ) -> Manifest:
        """In the wanted format, or as `settings` have it. The server imports it if it has to."""
        if name not in self._variants:
            area.begin("Looking up the model")
        variants = await self.variants(name)
        variant = (
            variants.with_settings(settings) if settings else variants.choose(self.wanted_format)
        )
        await self._require_room(name, variant.weights.size)
        if (name, variant.settings) not in self._manifests:
            await self._import(name, variant.settings, area)
        return self._manifests[name, variant.settings]

    def remember(self, manifest: Manifest, settings: Quantization) -> None:
        """For `import_again`, which cannot tell a job's own mixture of types from the manifest."""
        self._made_with[manifest.fingerprint] = settings

    async def import_again(self, manifest: Manifest, area: Area) -> None:
        """In the manifest's own format, whichever is wanted now."""
        variants = await self.variants(manifest.name)
        settings = self._made_with.get(manifest.fingerprint)
        variant = variants.with_settings(settings) if settings else variants.of_manifest(manifest)
        await self._import(manifest.name, variant.settings, area)

    async def _import(self, name: str, settings: Quantization, area: Area) -> None:
        self._require_server(name)
        try:
            url = await self._request_import(name, settings, area)
            manifest = read_manifest(await self._get(url))
        except (FetchError, msgspec.DecodeError) as error:
            raise _unreachable(name, error) from error
        # Until now the weights of a Hub model were only taken to be bf16.
        await self._look_up(name)
        self._manifests[name, settings] = manifest
        self.remember(manifest, settings)

    async def _request_import(self, name: str, settings: Quantization, area: Area) -> str:
        stage, on_progress = None, area.begin("Downloading the model", in_bytes=True)
        request = msgspec.json.encode({"name": name, **msgspec.to_builtins(settings)})
        async with aclosing(self._host.post_for_lines("api/imports", request)) as lines:
            async for text in lines:
                line = msgspec.json.decode(text, type=_ImportLine)
                if line.error is not None:
                    raise TunetabError(line.error)
                if line.manifest_url is not None:
                    return line.manifest_url
                if line.stage != stage:
                    label = "Converting the weights"
                    stage, on_progress = line.stage, area.begin(label, in_bytes=True)
                on_progress(line.done, line.total)
        raise FetchError("the server broke off")

    async def _get(self, url: str) -> bytes:
        return self._host.to_bytes(await self._host.fetch(url))
