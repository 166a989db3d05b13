"""Traces a micro-batch, and chooses its rows and whether to recompute so that it fits."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from tunetab.errors import OutOfMemoryError, TunetabError
from tunetab.gpu.device import AdapterInfo, describe_bytes
from tunetab.graph.autograd import taping
from tunetab.graph.memory import MemoryPlan, plan_memory
from tunetab.graph.tensor import round_up
from tunetab.graph.trace import Trace, tracing
from tunetab.models.decoder import Decoder
from tunetab.ops.reduce import tally
from tunetab.training.objective import Loss, Objective
from tunetab.training.optimizer import MAX_TOTALS, OptimizerState
from tunetab.training.packing import TracedBatch

# More rows than this gain little even on the largest GPU, and fewer than that slow any of them.
_MOST_ROWS = 2048
_FEWEST_EFFICIENT_ROWS = 512
_ROW_STEP = 64


@dataclass(frozen=True)
class TrainingPlan:
    rows: int
    recompute: bool
    # Of all GPU buffers: base weights, adapter, optimiser state and activations.
    total_bytes: int
    memory: MemoryPlan
    components: list[str]


@dataclass(frozen=True)
class Planner:
    decoder: Decoder
    objective: Objective
    state: OptimizerState
    half_products: bool

    def _tracing(self) -> AbstractContextManager[Trace]:
        return tracing(self.decoder.model.device.adapter, half_products=self.half_products)

    def trace_loss(self, rows: int) -> Trace:
        with self._tracing() as trace:
            batch = TracedBatch.declare(rows)
            state = self.objective.forward(self.decoder, batch)
            self._tally(self.objective.compute_loss(state, batch))
        return trace

    def plan(self, rows: int, *, recompute: bool) -> TrainingPlan:
        model, adapter = self.decoder.model, self.decoder.adapter
        with self._tracing() as trace:
            batch = TracedBatch.declare(rows)
            with taping() as tape:
                state = self.objective.forward(replace(self.decoder, recompute=recompute), batch)
                loss = self.objective.compute_loss(state, batch)
            self._tally(loss)
            gradients = self.state.new_backward_pass()
            for tensor, gradient in self.objective.backward_targets(state, loss):
                gradients.add(tensor, gradient)
            gradients.propagate(tape)
        memory = plan_memory(trace)
        held = model.memory.size + self.state.memory.size + (adapter.memory.size if adapter else 0)
        return TrainingPlan(rows, recompute, held + memory.size, memory, list(loss.components))

    def _tally(self, loss: Loss) -> None:
        if len(loss.components) >= MAX_TOTALS:
            raise TunetabError(f"A loss may have {MAX_TOTALS - 1} components at most.")
        for slot, value in enumerate([loss.value, *loss.components.values()]):
            tally(self.state.totals, slot, value)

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
        adapter = self.decoder.model.device.adapter
        choices = _choices(max_length, max_batch_tokens, recompute)
        for rows, recomputing in choices:
            try:
                plan = self.plan(rows, recompute=recomputing)
            except OutOfMemoryError as error:
                reason = str(error)
                continue
            reason = f"It needs {describe_bytes(plan.total_bytes)} of GPU memory"
            if memory_limit is None:
                # A guess about the GPU is no reason to refuse, so the leanest plan is always tried.
                if (
                    plan.total_bytes <= _likely_memory(adapter)
                    or (rows, recomputing) == choices[-1]
                ):
                    yield plan
            elif plan.total_bytes <= memory_limit:
                yield plan
            else:
                reason += f", and the limit is {describe_bytes(memory_limit)}."
                continue
            reason += f", and {adapter.name} could not give that."
        raise OutOfMemoryError(
            f"Training on examples of {max_length} tokens does not fit. {reason} "
            "Use a shorter maximum length, a lower rank or a smaller model."
        )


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
    lean = sizes[len(efficient) - 1 :]
    return [(rows, False) for rows in efficient] + [(rows, True) for rows in lean]


def _likely_memory(adapter: AdapterInfo) -> int:
    """What we take without being told. WebGPU does not report a GPU's memory.

    Most NVIDIA cards have 8 GiB or more of their own; other GPUs often share the system's, where
    taking too much slows everything instead of failing.
    """
    return (6 if "nvidia" in adapter.vendor else 3) << 30
