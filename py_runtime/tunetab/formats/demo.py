"""The adapter that a static site shows."""

import msgspec

from tunetab.formats.manifest import Blob


class Demo(msgspec.Struct, frozen=True, kw_only=True):
    adapter: dict[str, Blob]  # the files of a PEFT folder, by name
    system: str | None = None
