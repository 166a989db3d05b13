"""Measures a run on its held-out examples, and keeps the best weights for early stopping."""

from collections.abc import Sequence

from msgspec.structs import replace

from tunetab.formats.peft import LoraWeights
from tunetab.training.batches import Item, Update
from tunetab.training.events import Validated
from tunetab.training.saves import CheckpointStore, load_result
from tunetab.training.state import RunState
from tunetab.training.trainer import Trainer


class Validator:
    def __init__(self, items: Sequence[Item], state: RunState) -> None:
        self._items = items
        self._state = state
        self.stopped_early = state.stopped_early
        # Kept in memory, so that the result does not depend on a save succeeding.
        self.best: LoraWeights | None = None

    async def recall_best(self, store: CheckpointStore | None) -> list[str]:
        """After a resume. Gives warnings."""
        step = self._state.best_step
        if store is None or step is None or not self._state.patience:
            return []
        self.best = await load_result(store, step)
        gone = (
            f"The checkpoint of the best step, {step}, is gone or damaged. Unless a later step is "
            "better, the result will be the last step."
        )
        return [] if self.best else [gone]

    async def validate(self, trainer: Trainer) -> Validated:
        state, (batches, strengths) = self._state, Update.of([self._items])
        measured = await trainer.measure(batches, strengths=strengths)
        validated = Validated(step=state.step, loss=measured.loss, metrics=dict(measured.metrics))
        # The state gets it only after the read, so that its best step and `best` always agree.
        with_it = replace(state, validations=[*state.validations, validated])
        if state.patience and with_it.best_step == state.step:
            self.best = await trainer.result_adapter.read()
        state.validations.append(validated)
        self.stopped_early = state.stopped_early
        return validated

    def final_warnings(self) -> list[str]:
        losses = [validation.loss for validation in self._state.validations]
        if len(losses) < 2 or min(losses[1:]) < losses[0]:
            return []
        return [
            (
                f"The validation loss never fell below the {losses[0]:.4f} that it had before "
                "training. Try another train.lr, or check the held-out data."
            )
        ]
