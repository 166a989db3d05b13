"""The adapter that a static site shows."""

import msgspec

from tunetab.formats.manifest import Blob

RUN_PREFIX = "site-"


class Demo(msgspec.Struct, frozen=True, kw_only=True):
    run_id: str  # under which a browser keeps it; another adapter, prompt or model has another
    adapter: dict[str, Blob]  # the files of a PEFT folder, by name
    system: str | None = None
    thinking: bool = False  # it was trained on answers with reasoning
