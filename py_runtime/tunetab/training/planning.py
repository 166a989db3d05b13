"""Traces a micro-batch, and chooses its rows and whether to recompute so that it fits."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab.formats.peft import LoraWeights
from tunetab.gpu.device import AdapterInfo, describe_bytes
from tunetab.graph.autograd import taping
from tunetab.graph.memory import MemoryPlan, plan_memory
from tunetab.graph.tensor import Variable, round_up
from tunetab.graph.trace import Trace, declare_input, tracing
from tunetab.models.decoder import Decoder
from tunetab.models.lora import Adapter
from tunetab.models.model import Model
from tunetab.ops.dropout import Dropout
from tunetab.ops.reduce import tally
from tunetab.training.objectives import Loss, Objective, TracedBatch, TracedModel
from tunetab.training.objectives.builtin import SupervisedFineTuning
from tunetab.training.optimizer import OptimizerState

# More rows than this gain little even on the largest GPU, and fewer than that slow any of them.
_MOST_ROWS = 2048
_FEWEST_EFFICIENT_ROWS = 512
_ROW_STEP = 64


@dataclass(frozen=True)
class TrainingPlan:
    rows: int
    recomputed_blocks: int
    # Of all GPU buffers: base weights, a teacher's, adapter, optimiser state and activations.
    total_bytes: int
    memory: MemoryPlan
    components: list[str]

    @property
    def recompute(self) -> bool:
        return self.recomputed_blocks > 0


class Planner:
    """Declares what training keeps on the GPU, and allocates none of it."""

    def __init__(
        self,
        model: Model,
        weights: LoraWeights,
        objective: Objective | None = None,
        *,
        half_products: bool = False,
        dropout: float = 0.0,
        averaging: bool = False,
    ) -> None:
        self.model = model
        self.adapter = Adapter(model, weights)
        self.average = Adapter(model, weights) if averaging else None
        self.dropout = dropout
        self.state = OptimizerState(self.adapter)
        self.decoder = Decoder(model, self.adapter, Variable("adapter_scale"))
        self.objective = objective or SupervisedFineTuning()
        self.half_products = half_products
        # None also where the model is its own teacher, whose weights are there already.
        self.teacher: Model | None = None
        if (teacher := self.objective.teacher) and teacher.fingerprint != model.fingerprint:
            self.teacher = Model(model.device, teacher.source.manifest)
        adapters = [self.adapter, self.average] if self.average else [self.adapter]
        self.allocations = [self.state.memory, *(adapter.memory for adapter in adapters)]

    def _tracing(self) -> AbstractContextManager[Trace]:
        return tracing(self.model.device.adapter, half_products=self.half_products)

    def trace_loss(self, rows: int) -> Trace:
        """Of the run's result: with no dropout, and with the EMA if there is one."""
        decoder = replace(self.decoder, adapter=self.average or self.adapter)
        with self._tracing() as trace:
            self._loss(decoder, TracedBatch.declare(rows, pairs=self.objective.takes_pairs))
        return trace

    def plan(self, rows: int, *, recomputed_blocks: int) -> TrainingPlan:
        decoder = replace(self.decoder, recomputed_blocks=recomputed_blocks)
        with self._tracing() as trace:
            batch = TracedBatch.declare(rows, pairs=self.objective.takes_pairs)
            if self.dropout:
                keys = declare_input("dropout_keys", batch.layout.tokens.rows, 1, "u32")
                decoder = replace(decoder, dropout=Dropout(self.dropout, keys))
            with taping() as tape:
                state, loss = self._loss(decoder, batch)
                seeds = self.objective.backward_targets(state, loss, batch)
            if not any(seed.tensor.needs_gradient for seed in seeds):
                raise TunetabError(
                    f"The objective {self.objective.name} does not depend on the adapter, so "
                    "nothing would be trained."
                )
            gradients = self.state.new_backward_pass()
            for seed in seeds:
                gradients.add(seed.tensor, seed.gradient)
            gradients.propagate(tape)
        memory = plan_memory(trace)
        held = sum(memory.size for memory in [decoder.model.memory, *self.allocations])
        held += self.teacher.memory.size if self.teacher else 0
        return TrainingPlan(
            rows, recomputed_blocks, held + memory.size, memory, list(loss.components)
        )

    def _loss(self, decoder: Decoder, batch: TracedBatch) -> tuple[Any, Loss]:
        """The objective's state, and its loss, which is added to the update's totals."""
        teacher = (self.teacher or decoder.model) if self.objective.teacher else None
        state = self.objective.forward(TracedModel(decoder, batch, teacher), batch)
        loss = Loss.of(self.objective.compute_loss(state, batch))
        for slot, mean in enumerate([loss.value, *loss.components.values()]):
            tally(self.state.totals, slot, mean.tensor)
        return state, loss

    def fitting_plans(
        self,
        *,
        max_length: int,
        max_batch_tokens: int | None,
        recompute: bool | None,
        memory_limit: int | None,
    ) -> Iterator[TrainingPlan]:
        """Plans to try to allocate, fastest first. All give the same results, up to rounding.

        Raises OutOfMemoryError when there are no more.
        """
        adapter, layers = self.model.device.adapter, self.model.config.layers
        budget = _likely_memory(adapter) if memory_limit is None else memory_limit
        choices = _choices(max_length, max_batch_tokens, recompute)
        keeping_all: dict[int, int] = {}
        for rows, recomputing in choices:
            try:
                plan = self.plan(rows, recomputed_blocks=layers * recomputing)
            except OutOfMemoryError as error:
                reason = str(error)
                continue
            reason = f"It needs {describe_bytes(plan.total_bytes)} of GPU memory"
            if not recomputing:
                keeping_all[rows] = plan.total_bytes
            elif rows in keeping_all:
                yield from self._recomputing_less(plan, keeping_all[rows], budget)
            # A guess about the GPU is no reason to refuse, so then the leanest plan is still tried.
            last_resort = memory_limit is None and (rows, recomputing) == choices[-1]
            if plan.total_bytes <= budget or last_resort:
                yield plan
                reason += f", and {adapter.name} could not give that."
            else:
                reason += f", and the limit is {describe_bytes(budget)}."
        if self.teacher:
            reason += f" The teacher takes {describe_bytes(self.teacher.memory.size)}."
        units = "pairs" if self.objective.takes_pairs else "examples"
        raise OutOfMemoryError(
            f"Training on {units} of {max_length} tokens does not fit. {reason} "
            "Use a shorter maximum length, a lower rank or a smaller model."
        )

    def _recomputing_less(
        self, lean: TrainingPlan, keeping_all: int, budget: int
    ) -> Iterator[TrainingPlan]:
        """Spends the rest of the budget on keeping the last blocks, which are about alike."""
        layers = lean.recomputed_blocks
        spare, needed = budget - lean.total_bytes, keeping_all - lean.total_bytes
        if 0 <= spare < needed:
            # The last block costs nothing: its backward pass comes at once.
            kept = 1 + (layers - 1) * spare // needed
            plan = self.plan(lean.rows, recomputed_blocks=layers - kept)
            if plan.total_bytes <= budget:
                yield plan


def _choices(
    max_length: int, max_batch_tokens: int | None, recompute: bool | None
) -> list[tuple[int, bool]]:
    """Smaller micro-batches cost no arithmetic, so they come before recomputation."""
    fewest = round_up(max_length, _ROW_STEP)
    most = max(fewest, round_up(min(_MOST_ROWS, max_batch_tokens or _MOST_ROWS), _ROW_STEP))
    sizes = [most]
    while sizes[-1] > fewest:
        sizes.append(max(fewest, round_up(sizes[-1] // 2, _ROW_STEP)))
    if recompute is not None:
        return [(rows, recompute) for rows in sizes]
    efficient = [rows for rows in sizes if rows >= min(most, _FEWEST_EFFICIENT_ROWS)]
    return [(rows, False) for rows in efficient] + [(rows, True) for rows in sizes]


def _likely_memory(adapter: AdapterInfo) -> int:
    """What we take without being told. WebGPU does not report a GPU's memory.

    Most NVIDIA cards have 8 GiB or more of their own; other GPUs often share the system's, where
    taking too much slows everything instead of failing.
    """
    return (6 if "nvidia" in adapter.vendor else 3) << 30
