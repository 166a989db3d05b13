"""The training loop that the page, the command line and `train_sft` all run."""

import dataclasses
from collections import deque
from collections.abc import AsyncGenerator, Awaitable
from typing import Self

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.peft import LoraWeights
from tunetab.models.model import Model
from tunetab.text.dataset import Dataset
from tunetab.training.events import (
    Event,
    Finished,
    Saved,
    Started,
    Stepped,
    StepRecord,
    Validated,
    Warned,
)
from tunetab.training.job import Process
from tunetab.training.optimizer import AdamW
from tunetab.training.pace import SAVE_SECONDS, Pace
from tunetab.training.preparation import PreparedRun, RunData, prepare_run
from tunetab.training.resume import cannot_resume
from tunetab.training.saves import CheckpointStore, is_step_save, prune
from tunetab.training.trainer import StepResult, Trainer


class TrainingRun:
    def __init__(self, trainer: Trainer, prepared: PreparedRun, *, save_seconds: float) -> None:
        self.trainer = trainer
        self.process = prepared.process
        self.total_steps = prepared.schedule.total_steps
        self._data = prepared.data
        self._batches = prepared.batches
        self._schedule = prepared.schedule
        self._state = prepared.state
        self._checkpoints = prepared.checkpoints
        self._warnings = deque(prepared.warnings)
        self._saved_step = prepared.resumed_from.step if prepared.resumed_from else None
        self._total_tokens = self._batches.tokens_through(self.total_steps)
        self._in_flight: deque[Awaitable[StepResult]] = deque()
        self._pace = Pace(save_seconds=save_seconds)
        self._running = False
        self._stopping = False

    @classmethod
    async def create(
        cls,
        model: Model,
        dataset: Dataset,
        process: Process,
        checkpoints: CheckpointStore | None = None,
        *,
        initial: LoraWeights | None = None,
        resume: bool = False,
        save_seconds: float = SAVE_SECONDS,
    ) -> Self:
        """`save_seconds` bounds the work that is in no checkpoint yet."""
        data = RunData.from_dataset(dataset, process)
        prepared = await prepare_run(
            model.config, data, process, checkpoints, initial=initial, resume=resume
        )
        return await cls.from_prepared(model, prepared, save_seconds=save_seconds)

    @classmethod
    async def from_prepared(
        cls, model: Model, prepared: PreparedRun, *, save_seconds: float = SAVE_SECONDS
    ) -> Self:
        checkpoint, settings = prepared.resumed_from, prepared.process.train
        if checkpoint is not None and checkpoint.base_fingerprint != model.fingerprint:
            raise cannot_resume(
                f"the model {model.name} is not the {checkpoint.base_model} that it started on, "
                "or its quantize settings have changed"
            )
        lengths = sorted(len(sample.input_ids) for sample in prepared.data.training)
        trainer = await Trainer.create(
            model,
            prepared.weights,
            optimizer=AdamW(
                lr=settings.lr,
                beta1=settings.optimizer_params.betas[0],
                beta2=settings.optimizer_params.betas[1],
                eps=settings.optimizer_params.eps,
                weight_decay=settings.optimizer_params.weight_decay,
                max_norm=settings.max_grad_norm,
            ),
            max_length=prepared.data.longest,
            max_batch_tokens=sum(lengths[-settings.batch_size :]),
            recompute=settings.gradient_checkpointing,
            memory_limit=settings.memory_limit,
            dtype=settings.dtype,
        )
        if checkpoint is not None:
            try:
                trainer.restore_checkpoint(checkpoint)
            except BaseException:
                trainer.dispose()
                raise
        return cls(trainer, prepared, save_seconds=save_seconds)

    @property
    def step(self) -> int:
        return len(self._state.history)

    @property
    def history(self) -> list[StepRecord]:
        return list(self._state.history)

    @property
    def validations(self) -> list[Validated]:
        return list(self._state.validations)

    def stop(self) -> None:
        """Ends `events` after the steps in flight, with a checkpoint. A new `events` goes on."""
        self._stopping = True

    def dispose(self) -> None:
        self.trainer.dispose()

    async def events(self) -> AsyncGenerator[Event, None]:
        """Trains. A non-finite loss or a lost device raises, and no checkpoint holds that step."""
        if self._running:
            raise TunetabError("This run is already training.")
        if self.trainer.step_count != self.step + len(self._in_flight):
            raise TunetabError("This run broke off in mid-step. Resume it from its checkpoint.")
        self._running = True
        try:
            yield Started(
                step=self.step,
                total_steps=self.total_steps,
                training_examples=len(self._data.training),
                validation_examples=len(self._data.validation),
                history=self.history,
                validations=self.validations,
            )
            while self._warnings:
                yield Warned(message=self._warnings.popleft())

            self._pace.start()
            while self._queue_steps():
                yield self._record(await self._in_flight.popleft())
                if not self._in_flight and self._may_go_on and self._save_follows(self.step):
                    for event in await self._validate_and_save():
                        yield event
            for event in await self._validate_and_save():
                yield event
            yield Finished(
                step=self.step,
                stopped=self.step < self.total_steps,
                saved=self._saved_step == self.step,
            )
        finally:
            self._running = self._stopping = False

    @property
    def _may_go_on(self) -> bool:
        return not self._stopping and self.step + len(self._in_flight) < self.total_steps

    def _queue_steps(self) -> bool:
        """Keeps a step queued behind the one awaited, so the GPU never waits for a readback."""
        if not self._in_flight and self._may_go_on:
            self._submit(self.step + 1)
        has_room = len(self._in_flight) == 1 and self._may_go_on and self._pace.steps_are_quick
        # A checkpoint is of one step, so nothing may be queued behind a step that is saved.
        if has_room and not self._save_follows(self.step + 1):
            self._submit(self.step + 2)
        return bool(self._in_flight)

    def _submit(self, step: int) -> None:
        batches = self._batches.for_step(step)
        self._in_flight.append(self.trainer.submit(batches, lr=self._schedule.lr(step)))

    def _save_follows(self, step: int) -> bool:
        due_by_time = self._pace.must_save_within(step - self.step + 1)
        return due_by_time or is_step_save(step, self.process.save)

    def _record(self, result: StepResult) -> Stepped:
        step, every = self.step + 1, self.process.save.save_every
        self._pace.record_step(result.tokens)
        record = StepRecord(
            step=step,
            loss=result.loss,
            gradient_norm=result.gradient_norm,
            lr=self._schedule.lr(step),
            tokens_per_second=self._pace.tokens_per_second,
            tokens=result.tokens,
            supervised_tokens=result.supervised_tokens,
        )
        self._state.history.append(record)
        seconds_left = self._pace.seconds_left(
            tokens=self._total_tokens - self._batches.tokens_through(step),
            step_saves=len(range(step, self.total_steps, every or self.total_steps)),
        )
        return Stepped(**msgspec.structs.asdict(record), seconds_left=seconds_left)

    async def _validate_and_save(self) -> list[Event]:
        events: list[Event] = []
        validations = self._state.validations
        with self._pace.saving():
            if self._data.validation and not (validations and validations[-1].step == self.step):
                loss = await self.trainer.evaluate(self._data.validation)
                validations.append(Validated(step=self.step, loss=loss))
                events.append(validations[-1])
            if self._checkpoints is not None and self._saved_step != self.step:
                events += await self._save(self._checkpoints)
        return events

    async def _save(self, store: CheckpointStore) -> list[Event]:
        run = msgspec.to_builtins(self._state)
        data = dataclasses.replace(await self.trainer.create_checkpoint(), run=run).to_bytes()
        try:
            await store.save(self.step, data)
        except (TunetabError, OSError) as error:
            earlier = "" if self._saved_step is None else f"Step {self._saved_step} stays saved. "
            message = (
                f"The checkpoint of step {self.step} ({len(data) / 1e6:.1f} MB) could not be "
                f"saved: {str(error).rstrip('.')}. {earlier}The adapter can still be exported."
            )
            return [Warned(message=message)]
        self._saved_step = self.step
        try:
            await prune(store, newest=self.step, settings=self.process.save)
        except (TunetabError, OSError) as error:
            return [Saved(step=self.step), Warned(message=f"An old checkpoint remains: {error}")]
        return [Saved(step=self.step)]
