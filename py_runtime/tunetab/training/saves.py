"""Where a run keeps its checkpoints, which of them stay, and which one a resume uses."""

from dataclasses import replace
from typing import Protocol

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.checkpoint import Checkpoint, DamagedCheckpointError
from tunetab.formats.peft import LoraWeights
from tunetab.training.events import Saved, Warned
from tunetab.training.sections import SaveSettings
from tunetab.training.state import RunState


class CheckpointStore(Protocol):
    """The checkpoints of one run, by step. A failure raises TunetabError or OSError."""

    async def steps(self) -> list[int]:
        """In any order."""

    async def load(self, step: int) -> bytes: ...

    async def save(self, step: int, data: bytes) -> None:
        """All or nothing: after a failure or a crash, the store is as it was."""

    async def delete(self, step: int) -> None: ...


async def load_newest(store: CheckpointStore) -> tuple[Checkpoint | None, list[str]]:
    """The newest whole checkpoint, and a warning for each damaged one that was passed over."""
    warnings: list[str] = []
    for step in sorted(await store.steps(), reverse=True):
        try:
            return Checkpoint.from_bytes(await store.load(step)), warnings
        except DamagedCheckpointError as error:
            warnings.append(f"The checkpoint of step {step} cannot be used. {error}")
    if warnings:
        raise TunetabError(f"{warnings[0]} There is no whole checkpoint before it.")
    return None, warnings


async def load_result(store: CheckpointStore, step: int) -> LoraWeights | None:
    """None if that checkpoint is gone or damaged."""
    if step not in await store.steps():
        return None
    try:
        return Checkpoint.from_bytes(await store.load(step)).result
    except DamagedCheckpointError:
        return None


def is_step_save(step: int, settings: SaveSettings) -> bool:
    return settings.save_every > 0 and step > 0 and step % settings.save_every == 0


async def prune(store: CheckpointStore, state: RunState, settings: SaveSettings) -> None:
    """Step saves count against the user's limit; those made by time never push them out."""
    stored, newest = sorted(await store.steps(), reverse=True), state.step
    # Anything later than the checkpoint just written is one that a resume found damaged.
    whole = [step for step in stored if step <= newest]
    step_saves = [step for step in whole if is_step_save(step, settings)]
    fallbacks = [step for step in whole[:2] if not is_step_save(step, settings)]
    best = state.best_among(whole)
    kept = {newest, best, *fallbacks, *step_saves[: settings.max_step_saves_to_keep]}
    for step in stored:
        if step not in kept:
            await store.delete(step)


class Saver:
    """Stores a run's checkpoints. A failure is a warning, since the run can go on without."""

    def __init__(
        self,
        store: CheckpointStore | None,
        state: RunState,
        settings: SaveSettings,
        *,
        resumed: bool,
    ) -> None:
        self._store = store
        self._state = state
        self._settings = settings
        self._saved = self._progress() if resumed else None

    def _progress(self) -> tuple[int, int, int]:
        return self._state.step, len(self._state.validations), len(self._state.samples)

    @property
    def saved_step(self) -> int | None:
        return None if self._saved is None else self._saved[0]

    @property
    def is_behind(self) -> bool:
        return self._store is not None and self._saved != self._progress()

    async def save(self, checkpoint: Checkpoint) -> list[Saved | Warned]:
        if self._store is None:
            return []
        step = checkpoint.step
        data = replace(checkpoint, run=msgspec.to_builtins(self._state)).to_bytes()
        try:
            await self._store.save(step, data)
        except (TunetabError, OSError) as error:
            earlier = "" if self._saved is None else f"Step {self.saved_step} stays saved. "
            message = (
                f"The checkpoint of step {step} ({len(data) / 1e6:.1f} MB) could not be "
                f"saved: {str(error).rstrip('.')}. {earlier}The adapter can still be exported."
            )
            return [Warned(message=message)]
        self._saved = self._progress()
        try:
            await prune(self._store, self._state, self._settings)
        except (TunetabError, OSError) as error:
            return [Saved(step=step), Warned(message=f"An old checkpoint remains: {error}")]
        return [Saved(step=step)]
