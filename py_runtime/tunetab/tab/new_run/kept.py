"""The draft as the page keeps it across a reload: every choice, but none of the user's data."""

from typing import Self

from msgspec import Struct

from tunetab.examples import BUNDLED
from tunetab.tab.events import WeightFormat
from tunetab.tab.new_run.sources import DataFile, Source

FORMAT_VERSION = 1


class KeptSource(Struct):
    path: str
    is_example: bool
    validation_path: str | None
    values: dict[str, str]

    @classmethod
    def of(cls, source: Source) -> Self:
        training, validation = source.training, source.validation
        held_out = validation.path if validation else None
        return cls(training.path, training.example is not None, held_out, dict(source.values))

    def restore(self) -> Source:
        """A bundled example comes back whole. Any other file waits to be chosen again."""
        examples = {x.file_name: x for x in BUNDLED.values() if self.is_example}
        example = examples.get(self.path)
        return Source(
            DataFile(self.path, example.read() if example else None, example=example),
            DataFile(self.validation_path, None) if self.validation_path else None,
            self.values,
        )


class KeptDraft(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    model: str
    weight_format: WeightFormat | None
    name: str
    short: bool
    values: dict[str, str]
    sources: list[KeptSource]
    imported_job: str | None
    code_allowed: bool
