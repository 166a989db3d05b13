"""What Chat and Evaluate put questions to: a run's checkpoint, or a bare model."""

from collections.abc import Mapping

from msgspec import Struct

from tunetab.errors import TunetabError
from tunetab.formats.manifest import Manifest
from tunetab.formats.peft import LoraWeights
from tunetab.tab.areas import Area
from tunetab.tab.run_store import StoredRun
from tunetab.tab.shell import Shell

RUN_GONE = "That run is not in this browser, or has no checkpoint yet."


class Subject(Struct, frozen=True, kw_only=True):
    model: str
    run: str | None = None
    step: int = 0

    @property
    def link(self) -> dict[str, str]:
        """The URL's query that names it."""
        return {"run": self.run, "step": str(self.step)} if self.run else {"model": self.model}


def locate_checkpoint(params: Mapping[str, str], shell: Shell) -> Subject | None:
    """See `Runs.locate`."""
    stored, step = shell.runs.locate(params)
    return Subject(model=stored.record.model_name, run=stored.id, step=step) if stored else None


def explain_mismatch(params: Mapping[str, str], shell: Shell) -> str | None:
    """Why the checkpoint that a URL names is not the one that is located, if it is not."""
    stored, step = shell.runs.locate(params)
    if stored is None:
        return RUN_GONE if "run" in params else None
    if params.get("step", str(step)) != str(step):
        return f"That step is not kept. This is step {step:,}."
    return None


def run_of(subject: Subject, shell: Shell) -> StoredRun:
    if stored := shell.runs.get(subject.run or ""):
        return stored
    raise TunetabError(RUN_GONE)


async def manifest_of(subject: Subject, shell: Shell, area: Area) -> Manifest:
    if subject.run is None:
        return await shell.catalog.manifest(subject.model, area)
    return await run_of(subject, shell).manifest()


async def adapter_of(subject: Subject, shell: Shell, area: Area) -> LoraWeights:
    return (await run_of(subject, shell).checkpoint(area, subject.step)).result
