"""The training loop that the page, the command line and `train_sft` all run."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Sequence
from contextlib import ExitStack
from typing import Self

import msgspec

from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab.formats.peft import write_peft
from tunetab.models.model import Model
from tunetab.training.events import (
    Busy,
    Event,
    Finished,
    Sampled,
    Started,
    Stepped,
    StepRecord,
    Task,
    Validated,
    Warned,
)
from tunetab.training.loading import device_warnings, load_trainer
from tunetab.training.pace import SAVE_SECONDS, Pace
from tunetab.training.preparation import PreparedRun
from tunetab.training.sampling import Answerer
from tunetab.training.saves import Saver, is_step_save
from tunetab.training.trainer import StepResult, Trainer
from tunetab.training.validator import Validator


class TrainingRun:
    def __init__(
        self,
        trainer: Trainer,
        answerer: Answerer | None,
        prepared: PreparedRun,
        *,
        save_seconds: float,
    ) -> None:
        self.trainer = trainer
        self.process = prepared.process
        self.total_steps = prepared.schedule.total_steps
        self.state = prepared.state
        self._answerer = answerer
        self._data = prepared.data
        self._batches = prepared.data.batches
        self._schedule = prepared.schedule
        self._warnings = deque(prepared.warnings)
        self._validation_steps = self._schedule.validation_steps(len(self._data.validation))
        self._sample_steps = self._schedule.sample_steps(self.process.sample)
        self._validator = Validator(prepared.data.validation, self.state)
        self._saver = Saver(
            prepared.checkpoints, self.state, self.process.save, resumed=bool(prepared.resumed_from)
        )
        self._total_tokens = self._batches.tokens_through(self.total_steps)
        self._in_flight: deque[Awaitable[StepResult]] = deque()
        self._pace = Pace(save_seconds=save_seconds)
        self._running = self._stopping = False

    @classmethod
    async def create(
        cls, model: Model, prepared: PreparedRun, *, save_seconds: float = SAVE_SECONDS
    ) -> Self:
        """`save_seconds` bounds the work that is in no checkpoint yet."""
        with ExitStack() as on_failure:
            before, answerer = model.device.allocated_bytes, None
            if prepared.samples:
                answerer = await Answerer.create(model, prepared.samples)
                on_failure.callback(answerer.dispose)
            taken = model.device.allocated_bytes - before
            trainer = await load_trainer(model, prepared, memory_taken=taken)
            on_failure.callback(trainer.dispose)
            run = cls(trainer, answerer, prepared, save_seconds=save_seconds)
            run._warnings += await run._validator.recall_best(prepared.checkpoints)
            run._warnings += device_warnings(model, prepared.process)
            on_failure.pop_all()
        return run

    @property
    def step(self) -> int:
        return self.state.step

    @property
    def history(self) -> list[StepRecord]:
        return list(self.state.history)

    def stop(self) -> None:
        """Ends `events` after the steps in flight, with a checkpoint. A new `events` goes on."""
        self._stopping = True
        if self._answerer:
            self._answerer.stop()

    async def export_adapter(self) -> dict[str, bytes]:
        """The run's result as the files of a PEFT folder, by name."""
        model, dtype = self.trainer.model, self.process.save.dtype
        weights = self._validator.best or await self.trainer.result_adapter.read()
        return write_peft(weights, base_model=model.name, nested=model.nested, dtype=dtype)

    def dispose(self) -> None:
        if self._answerer:
            self._answerer.dispose()
        self.trainer.dispose()

    async def events(self) -> AsyncGenerator[Event, None]:
        """Trains. A non-finite loss or a lost device raises, and no checkpoint holds that step."""
        if self._running:
            raise TunetabError("This run is already training.")
        if self.trainer.step_count != self.step + len(self._in_flight):
            raise TunetabError("This run broke off in mid-step. Resume it from its checkpoint.")
        self._running = True
        try:
            yield self._started()
            while self._warnings:
                yield Warned(message=self._warnings.popleft())
            self._pace.start()
            while True:
                if not self._in_flight:
                    async for event in self._between_steps():
                        yield event
                if not self._queue_steps():
                    break
                yield self._record(await self._in_flight.popleft())
            async for event in self._save():
                yield event
            for warning in self._validator.final_warnings() if self._at_end else ():
                yield Warned(message=warning)
            yield Finished(
                step=self.step,
                stopped=not self._at_end,
                saved=self._saver.saved_step == self.step,
                stopped_early=self._validator.stopped_early,
                result_step=self.state.result_step if self._validator.best else self.step,
            )
        finally:
            self._running = self._stopping = False

    def _started(self) -> Started:
        return Started(
            step=self.step,
            total_steps=self.total_steps,
            training_examples=len(self._data.main),
            replay_examples=len(self._data.replay),
            validation_examples=len(self._data.validation),
            history=self.history,
            validations=list(self.state.validations),
            samples=list(self.state.samples),
        )

    @property
    def _at_end(self) -> bool:
        return self._validator.stopped_early or self.step == self.total_steps

    @property
    def _may_go_on(self) -> bool:
        has_steps = self.step + len(self._in_flight) < self.total_steps
        return has_steps and not self._stopping and not self._validator.stopped_early

    def _queue_steps(self) -> bool:
        """Keeps a step queued behind the one awaited, so the GPU never waits for a readback."""
        if not self._in_flight and self._may_go_on:
            self._submit(self.step + 1)
        has_room = len(self._in_flight) == 1 and self._may_go_on and self._pace.steps_are_quick
        # Saves, validations and samples are of one step, so nothing may be queued behind it.
        if has_room and not self._pause_follows(self.step + 1):
            self._submit(self.step + 2)
        return bool(self._in_flight)

    def _submit(self, step: int) -> None:
        batches, strengths = self._batches.for_step(step)
        lr = self._schedule.lr(step)
        self._in_flight.append(self.trainer.submit(batches, lr=lr, strengths=strengths))

    def _pause_follows(self, step: int) -> bool:
        samples = self._answerer is not None and step in self._sample_steps
        return samples or step in self._validation_steps or self._save_follows(step)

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
            epoch=self._batches.epochs_through(step),
            metrics=dict(result.metrics),
        )
        self.state.history.append(record)
        intervals: dict[Task, int] = {
            "saving": every or self.total_steps,
            "validating": self._validation_steps.step,
            "sampling": self._sample_steps.step,
        }
        seconds_left = self._pace.seconds_left(
            tokens=self._total_tokens - self._batches.tokens_through(step),
            pauses={task: len(range(step, self.total_steps, n)) for task, n in intervals.items()},
        )
        return Stepped(**msgspec.structs.asdict(record), seconds_left=seconds_left)

    async def _between_steps(self) -> AsyncIterator[Event]:
        """What a stop leaves undone here, a resume makes up for."""
        state = self.state
        validates = self._data.validation and (self._at_end or not self._stopping)
        if validates and self._is_due(self._validation_steps, state.validations):
            yield Busy(step=self.step, task="validating")
            with self._pace.pausing("validating"):
                validated = await self._validator.validate(self.trainer)
            yield validated
        if (
            self._answerer
            and not self._stopping
            and self._is_due(self._sample_steps, state.samples)
        ):
            yield Busy(step=self.step, task="sampling")
            with self._pace.pausing("sampling"):
                sampled = None if self._stopping else await self._sample(self._answerer)
            if sampled:
                yield sampled
        if self._may_go_on and self.step:
            is_best = self.step in self._validation_steps and self.step == state.best_step
            if is_best or self._save_follows(self.step):
                async for event in self._save():
                    yield event

    def _is_due(self, steps: range, done: Sequence[Validated | Sampled]) -> bool:
        return (self.step in steps or self._at_end) and not (done and done[-1].step == self.step)

    async def _sample(self, answerer: Answerer) -> Sampled | Warned | None:
        try:
            answers = await answerer.answer(self.trainer.result_adapter)
        except OutOfMemoryError as error:
            return Warned(message=f"The prompts of step {self.step} were not answered. {error}")
        if answers is None:
            return None
        self.state.samples.append(Sampled(step=self.step, answers=answers))
        return self.state.samples[-1]

    async def _save(self) -> AsyncIterator[Event]:
        if self._saver.is_behind:
            yield Busy(step=self.step, task="saving")
            with self._pace.pausing("saving"):
                events = await self._saver.save(await self.trainer.create_checkpoint())
            for event in events:
                yield event
