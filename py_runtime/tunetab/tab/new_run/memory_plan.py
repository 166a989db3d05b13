"""The GPU memory that training each model would take, from the trainer's own planner."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from tunetab.errors import TunetabError
from tunetab.formats.manifest import Manifest, TensorEntry
from tunetab.formats.peft import LoraWeights, check_rank
from tunetab.gpu.device import Device
from tunetab.models.config import read_config
from tunetab.models.lora import target_shapes
from tunetab.models.model import Model
from tunetab.tab.engine import Engine
from tunetab.tab.events import PlannedMemory
from tunetab.tab.form import in_form_words
from tunetab.tab.variants import Variant
from tunetab.training.job import Process
from tunetab.training.objectives import Objective
from tunetab.training.planning import Planner
from tunetab.training.run_data import RunData
from tunetab.training.sections import DEFAULT_ALPHA, DEFAULT_RANK, NetworkSettings

# A plan holds up the worker while it is traced, so commands get a turn before each.
_PAUSE_SECONDS = 0.25
# Models other than the chosen one wait until the user has left the settings alone for this long.
_QUIET_SECONDS = 2


@dataclass(frozen=True, kw_only=True)
class Demand:
    """All of a job and its data that bears on memory."""

    network: NetworkSettings
    longest: int
    batch_tokens: int
    half_products: bool
    averaging: bool
    recompute: bool | None
    limit: int | None
    objective_name: str = ""
    objective: Objective | None = field(default=None, compare=False)  # None: supervised
    initial: LoraWeights | None = field(default=None, compare=False)  # as `network` names it

    @classmethod
    def of(cls, process: Process, data: RunData | None, initial: LoraWeights | None) -> Self:
        """Without data, every row is as long as allowed."""
        train = process.train
        return cls(
            network=process.network,
            longest=data.longest if data else train.max_length,
            batch_tokens=data.batch_tokens if data else train.batch_size * train.max_length,
            half_products=train.dtype == "f16",
            averaging=train.ema_config.use_ema,
            recompute=train.gradient_checkpointing,
            limit=train.memory_limit,
            initial=initial,
        )

    def under(self, objective: Objective | None) -> Self:
        return replace(
            self, objective=objective, objective_name=objective.name if objective else ""
        )


def plan_memory(device: Device, variant: Variant, demand: Demand) -> int:
    """Bytes of the plan that a trainer would try first. Nothing is allocated."""
    config, types, network = read_config(variant.config), variant.weights.types, demand.network
    tensors = {key: TensorEntry(types[key], x, 0) for key, x in config.weight_shapes().items()}
    manifest = Manifest(
        name="", revision=None, config=variant.config, files={}, shards=[], tensors=tensors
    )
    zero, rank = np.float32(0), network.linear or DEFAULT_RANK
    check_rank(rank)
    pairs = {
        path: (np.broadcast_to(zero, (rank, inputs)), np.broadcast_to(zero, (outputs, rank)))
        for path, (outputs, inputs) in target_shapes(
            config, network.modules, network.layers
        ).items()
    }
    planner = Planner(
        Model(device, manifest),
        demand.initial or LoraWeights(rank=rank, alpha=DEFAULT_ALPHA, pairs=pairs),
        demand.objective,
        half_products=demand.half_products,
        dropout=network.dropout,
        averaging=demand.averaging,
    )
    plans = planner.fitting_plans(
        max_length=min(demand.longest, config.max_positions),
        max_batch_tokens=demand.batch_tokens,
        recompute=demand.recompute,
        memory_limit=demand.limit,
    )
    return next(plans).total_bytes


class MemoryPlans:
    """Plans one model at a time, and only while the tab has nothing else to do."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._plans: dict[tuple[str, int, Demand], PlannedMemory] = {}
        self._demand: Demand | None = None
        self._variants: Mapping[str, Variant] = {}
        self._changed_at = 0.0
        self._asked = asyncio.Event()

    def ask(self, demand: Demand | None, variants: Mapping[str, Variant]) -> None:
        """`variants` are by name, in the order in which to plan them."""
        if demand != self._demand:
            self._changed_at = time.monotonic()
        self._demand, self._variants = demand, variants
        self._asked.set()

    def get(self, name: str) -> PlannedMemory | None:
        if name not in self._variants or self._demand is None:
            return None
        return self._plans.get((name, self._variants[name].size, self._demand))

    async def serve(self, *, busy: Callable[[], bool], changed: Callable[[], None]) -> None:
        while True:
            await self._asked.wait()
            await asyncio.sleep(_PAUSE_SECONDS)
            has_first = all(map(self.get, list(self._variants)[:1]))
            if busy() or (has_first and time.monotonic() < self._changed_at + _QUIET_SECONDS):
                continue
            if self._plan_next():
                changed()
            else:
                self._asked.clear()

    def _plan_next(self) -> bool:
        device, demand = self._engine.newest_device, self._demand
        if device is None or demand is None:
            return False
        for name, variant in self._variants.items():
            if self.get(name) is None:
                try:
                    planned = PlannedMemory(size=plan_memory(device, variant, demand))
                except TunetabError as error:
                    planned = PlannedMemory(problem=in_form_words(str(error)))
                self._plans[name, variant.size, demand] = planned
                return True
        return False
