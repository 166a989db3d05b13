"""The answers of `GET /api/models` and `POST /api/plans`. A static site holds the first."""

from typing import Any, Literal

import msgspec

from tunetab.formats.demo import Demo
from tunetab.formats.manifest import WeightType

# Given with --model, recommended on a real GPU, or recommended for a quick try.
Advice = Literal["offered", "gpu", "quick"]


class PlannedModel(msgspec.Struct, kw_only=True):
    """A model in the types that some settings give, whether or not it is imported."""

    config: dict[str, Any]
    types: dict[str, WeightType]
    size: int  # bytes that a tab downloads
    manifest_url: str | None


class ListedModel(msgspec.Struct, kw_only=True):
    key: str = ""  # empty for one that a tab has looked up itself
    name: str
    size: int | None = None  # bytes; an estimate, or unknown, until it is imported
    imported: bool = False
    manifest_url: str | None = None
    advice: Advice | None = None
    original: PlannedModel | None = None  # as stored, if that is known without reading the origin
    variant_urls: dict[str, str] = {}  # manifests of the imported variants, by `quantize`
    fixed: bool = False  # on a site: there is no other format of it, and nothing can be imported
    demo: Demo | None = None
