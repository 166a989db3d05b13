"""Trains a LoRA adapter on a loaded model, one update at a time."""

import math
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

import numpy as np

from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.peft import LoraWeights, Pairs, write_peft
from tunetab.graph.allocation import read_tensor, write_tensor
from tunetab.graph.program import Program
from tunetab.graph.trace import tracing
from tunetab.models.layout import Ids
from tunetab.models.lora import Adapter
from tunetab.models.model import Model
from tunetab.ops.adamw import clip_and_update, update_average
from tunetab.progress import unreported
from tunetab.training.checkpointing import read_checkpoint, write_checkpoint
from tunetab.training.feeds import Feed, feeds
from tunetab.training.objectives.base import Objective, finite_metrics
from tunetab.training.optimizer import MAX_TOTALS, AdamW, average_rate
from tunetab.training.packing import PackedBatch, Sample, Unit
from tunetab.training.planning import Planner, TrainingPlan
from tunetab.training.sections import Precision

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True, kw_only=True)
class StepResult:
    step: int
    loss: float  # before the update
    gradient_norm: float  # before clipping
    lr: float
    tokens: int
    supervised_tokens: int
    metrics: Mapping[str, float]


class Evaluation(NamedTuple):
    loss: float
    metrics: Mapping[str, float]


@dataclass(frozen=True)
class _PendingStep:
    """Unlike a coroutine, it may be dropped without being awaited."""

    finish: Callable[[], Coroutine[Any, Any, StepResult]]

    def __await__(self) -> Generator[Any, None, StepResult]:
        return self.finish().__await__()


class Trainer:
    plan: TrainingPlan
    micro_batch: Program
    _update: Program

    def __init__(
        self,
        model: Model,
        weights: LoraWeights,
        optimizer: AdamW,
        objective: Objective | None,
        *,
        dtype: Precision,
        dropout: float,
        seed: int,
        ema_decay: float | None,
    ) -> None:
        for name, value in {"dropout": dropout, "ema_decay": ema_decay or 0}.items():
            if not 0 <= value < 1:
                raise TunetabError(f"{name} must be from 0 to under 1, not {value}.")
        if dtype not in get_args(Precision):
            raise TunetabError(f"dtype must be 'f32' or 'f16', not {dtype!r}.")
        if dtype == "f16" and not model.device.adapter.half_matrices:
            raise TunetabError(
                "Training in f16 needs WebGPU's subgroup matrices, and "
                f"{model.device.adapter.name} does not offer them here. Use f32."
            )
        self.model = model
        self.device = model.device
        self.optimizer = optimizer
        self._seed, self._ema_decay = seed, ema_decay
        self._planner = Planner(
            model,
            weights,
            objective,
            half_products=dtype == "f16",
            dropout=dropout,
            averaging=ema_decay is not None,
        )
        self.objective = self._planner.objective
        self.adapter = self._planner.adapter
        self._average = self._planner.average
        self._state = self._planner.state
        # Counts the updates that are queued too.
        self.step_count = 0
        self._programs: list[Program] = []
        self._evaluation: Program | None = None
        self._failures = 0
        # A token for each update whose cleanup is still to come.
        self._unfinished: set[object] = set()

    @property
    def result_adapter(self) -> Adapter:
        """What evaluation, samples and exports use: the EMA, if there is one."""
        return self._average or self.adapter

    @classmethod
    async def create(
        cls,
        model: Model,
        weights: LoraWeights,
        *,
        max_length: int,
        optimizer: AdamW | None = None,
        objective: Objective | None = None,
        max_batch_tokens: int | None = None,
        recompute: bool | None = None,
        memory_limit: int | None = None,
        dtype: Precision = "f32",
        dropout: float = 0.0,
        seed: int = 0,
        ema_decay: float | None = None,
    ) -> "Trainer":
        """Starts from `weights`, which say what is trained.

        `max_length` and `max_batch_tokens` are the most tokens in a sample or pair and in a batch.
        The plan stays within `memory_limit` bytes, and decides on recomputation unless told. It
        counts the objective's teacher, which the trainer loads and frees.
        With `dtype` f16, large products round their operands to it; all else stays f32.
        `dropout` acts on the adapter's inputs, with masks that follow from `seed` and the step.
        """
        if max_length < 1:
            raise TunetabError(f"max_length must be at least 1, not {max_length}.")
        trainer = cls(
            model,
            weights,
            optimizer or AdamW(),
            objective,
            dtype=dtype,
            dropout=dropout,
            seed=seed,
            ema_decay=ema_decay,
        )
        plans = trainer._planner.fitting_plans(
            max_length=max_length,
            max_batch_tokens=max_batch_tokens,
            recompute=recompute,
            memory_limit=memory_limit,
        )
        try:
            await trainer._load_first_of(plans)
        except BaseException:
            trainer.dispose()
            raise
        for adapter in {trainer.adapter, trainer.result_adapter}:
            adapter.write(weights.pairs)
        return trainer

    async def _load_first_of(self, plans: Iterator[TrainingPlan]) -> None:
        self.plan = next(plans)
        if (model := self._planner.teacher) and (teacher := self.objective.teacher):
            await model.upload(teacher.source, teacher.on_progress or unreported)
        while True:
            try:
                return await self._load()
            except OutOfMemoryError:
                self._unload()
            self.plan = next(plans)

    async def _load(self) -> None:
        for memory in self._planner.allocations:
            await memory.allocate()
        self.micro_batch = await Program.load(self.device, self.plan.memory)
        self._programs.append(self.micro_batch)
        with tracing(self.device.adapter) as trace:
            clip_and_update(self._state.banks, self._state.totals, self._state.verdict)
            if self._average:
                for bank, average in zip(self.adapter.banks, self._average.banks, strict=True):
                    update_average(bank, average, self._state.verdict)
        self._update = await Program.load(self.device, trace)
        self._programs.append(self._update)

    def param_groups(self) -> dict[str, Shapes]:
        """The shapes of the frozen and of the trained tensors, by name."""
        lora: Shapes = {}
        shapes = self.model.config.linear_shapes()
        for path in self.adapter.paths:
            outputs, inputs = shapes[path]
            lora[f"{path}.lora_A.weight"] = (self.adapter.rank, inputs)
            lora[f"{path}.lora_B.weight"] = (outputs, self.adapter.rank)
        return {"base": self.model.config.weight_shapes(), "lora": lora}

    async def train_step(
        self, input_ids: Ids, target_ids: Ids, supervised_count: int | None = None
    ) -> StepResult:
        return await self.submit([[Sample(input_ids, target_ids, supervised_count)]])

    def submit(
        self,
        batches: Sequence[Sequence[Unit]],
        *,
        lr: float | None = None,
        strengths: Sequence[float] | None = None,
    ) -> Awaitable[StepResult]:
        """Queues one update over all the batches. Submit the next before awaiting this one.

        `strengths` has a factor on the adapter's scale for each batch; the default is 1.
        If the loss or the gradient is not finite, awaiting raises; that update and those queued
        behind it have then changed nothing.
        """
        optimizer = self.optimizer if lr is None else replace(self.optimizer, lr=lr)
        failures = self._failures
        try:
            packed = self._queue(self.micro_batch, batches, strengths)
        except BaseException:
            self.objective.cleanup()
            raise
        self._unfinished.add(token := object())
        self.step_count = step = self.step_count + 1
        for adapter in {self.adapter, self.result_adapter}:
            adapter.version += 1
        rate = average_rate(self._ema_decay or 0, step)
        self._update.run({}, optimizer.variables(step) | {"average_rate": rate})
        pending_totals = read_tensor(self.device, self._state.totals)
        pending_verdict = read_tensor(self.device, self._state.verdict)
        tokens = sum(batch.rows for batch in packed)

        async def finish() -> StepResult:
            try:
                loss, *components = (await pending_totals)[0].tolist()
                (verdict,) = await pending_verdict
                if verdict.view(np.uint32)[2]:
                    raise self._halted(step, failures)
                return StepResult(
                    step=step,
                    loss=loss,
                    gradient_norm=float(verdict[0]),
                    lr=optimizer.lr,
                    tokens=tokens,
                    supervised_tokens=sum(batch.supervised for batch in packed),
                    metrics=self._metrics(loss, components),
                )
            finally:
                self._clean_up(token)

        return _PendingStep(finish)

    def _metrics(self, loss: float, totals: Sequence[float]) -> dict[str, float]:
        components = dict(zip(self.plan.components, totals, strict=False))
        return finite_metrics({**components, **self.objective.metrics(loss, dict(components))})

    def _clean_up(self, token: object) -> None:
        if token in self._unfinished:
            self._unfinished.remove(token)
            self.objective.cleanup()

    def prepare(
        self, batches: Sequence[Sequence[Unit]], strengths: Sequence[float] | None = None
    ) -> list[Feed]:
        """What each run of `micro_batch` takes in the next update."""
        step = self.step_count + 1
        return feeds(self._planner, self.plan, batches, strengths, seed=self._seed, step=step)

    def _queue(
        self,
        program: Program,
        batches: Sequence[Sequence[Unit]],
        strengths: Sequence[float] | None = None,
    ) -> list[PackedBatch]:
        # All are prepared before any runs, so that a bad sample leaves no partial gradient.
        prepared = self.prepare(batches, strengths)
        write_tensor(self.device, self._state.totals, np.zeros(MAX_TOTALS))
        for feed in prepared:
            program.run(feed.inputs, feed.variables)
        return [feed.batch for feed in prepared]

    def _halted(self, step: int, failures_at_submission: int) -> TunetabError:
        if failures_at_submission == self._failures:
            self._failures += 1
            self.step_count = step - 1
            write_tensor(self.device, self._state.verdict, np.zeros(4))
        return TunetabError(
            f"The loss or its gradient was not finite, so step {step} was not applied. "
            "A lower learning rate may help."
        )

    async def evaluate(self, samples: Sequence[Unit]) -> float:
        return (await self.measure([samples])).loss

    async def measure(
        self, batches: Sequence[Sequence[Unit]], *, strengths: Sequence[float] | None = None
    ) -> Evaluation:
        """The objective over all the batches under `result_adapter`, with no update."""
        if self._evaluation is None:
            trace = self._planner.trace_loss(self.plan.rows)
            self._evaluation = await Program.load(self.device, trace, sharing=self.micro_batch)
            self._programs.append(self._evaluation)
        try:
            self._queue(self._evaluation, batches, strengths)
            loss, *components = (await read_tensor(self.device, self._state.totals))[0].tolist()
            if not math.isfinite(loss):
                raise TunetabError("The loss is not finite.")
            return Evaluation(loss, self._metrics(loss, components))
        finally:
            self.objective.cleanup()

    async def gradients(
        self, batches: Sequence[Sequence[Unit]], *, strengths: Sequence[float] | None = None
    ) -> Pairs:
        """The gradient that an update over these batches would use, before clipping."""
        try:
            self._queue(self.micro_batch, batches, strengths)
            return await self.adapter.read_banks(self._state.gradients)
        finally:
            for bank in self._state.gradients:
                write_tensor(self.device, bank, np.zeros(bank.width, np.float32))
            self.objective.cleanup()

    async def create_checkpoint(self) -> Checkpoint:
        """Await every submitted update first, and submit none until this returns."""
        return await read_checkpoint(self._planner, step=self.step_count)

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Changes nothing unless the base model, the targets, the rank and the scale all match."""
        write_checkpoint(self._planner, checkpoint)
        self.step_count = checkpoint.step

    async def export_adapter(self) -> dict[str, bytes]:
        """The files of a PEFT adapter folder, by name."""
        weights = await self.result_adapter.read()
        return write_peft(weights, base_model=self.model.name, nested=self.model.nested)

    def dispose(self) -> None:
        """Frees the trainer's GPU memory, its adapter and teacher too. The model stays loaded."""
        self._unload()
        if self._planner.teacher:
            self._planner.teacher.dispose()
        for token in list(self._unfinished):
            self._clean_up(token)

    def _unload(self) -> None:
        for program in self._programs:
            program.dispose()
        self._programs = []
        for memory in self._planner.allocations:
            memory.dispose()
