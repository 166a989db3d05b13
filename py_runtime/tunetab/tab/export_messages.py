"""The commands and events of the Export view."""

import msgspec

from tunetab.export.check import Check
from tunetab.export.request import ExportType, Format
from tunetab.tab.commands import Command
from tunetab.tab.events import Event


class StartExport(Command):
    """Of the checkpoint that the URL names."""

    format: Format = "peft"
    dtype: ExportType | None = None  # None: the format's default, or an adapter's save.dtype
    original_base: bool = False  # instead of the quantised weights that it was trained on
    system_prompt: str | None = None  # None: the run's
    run: bool = True  # on the GPU, as part of the check


class Offer(msgspec.Struct, kw_only=True):
    """What can be chosen for a run."""

    run: str
    model: str
    weights: str  # those that it was trained on, in words
    has_original: bool
    system_prompt: str
    types: dict[Format, list[ExportType]]
    adapter_type: ExportType
    sizes: dict[ExportType, int]  # of a merged model, about


class Exported(msgspec.Struct, kw_only=True):
    run: str
    step: int
    file: str
    size: int
    names: list[str]
    base_note: str
    warnings: list[str]
    check: Check
    usage: str


class ExportForm(Event, kw_only=True):
    offer: Offer | None
    step: int
    mismatch: str | None  # why that is not what the URL names
    busy: bool
    result: Exported | None  # of any step, since a run that trains moves on
