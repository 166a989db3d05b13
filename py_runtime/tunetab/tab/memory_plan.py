"""The GPU memory that training each model would take, from the trainer's own planner."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tunetab.errors import TunetabError
from tunetab.formats.manifest import Manifest, TensorEntry
from tunetab.formats.peft import LoraWeights
from tunetab.gpu.device import Device
from tunetab.models.config import read_config
from tunetab.models.model import Model
from tunetab.tab.catalog import Catalog
from tunetab.tab.engine import Engine
from tunetab.tab.events import PlannedMemory
from tunetab.tab.variants import Variant
from tunetab.training.job import DEFAULT_ALPHA, DEFAULT_RANK, Process
from tunetab.training.planning import Planner

# A plan holds up the worker while it is traced, so commands get a turn before each.
_PAUSE_SECONDS = 0.25


@dataclass(frozen=True, kw_only=True)
class Demand:
    """All of a job and its data that bears on memory."""

    rank: int
    longest: int
    batch_tokens: int
    half_products: bool
    limit: int | None

    @classmethod
    def of(cls, process: Process, lengths: Sequence[int]) -> Self:
        """`lengths` are the examples', ascending. Without any, every row is as long as allowed."""
        train = process.train
        batch = lengths[-train.batch_size :]
        return cls(
            rank=process.network.linear or DEFAULT_RANK,
            longest=batch[-1] if batch else train.max_length,
            batch_tokens=sum(batch) or train.batch_size * train.max_length,
            half_products=train.dtype == "f16",
            limit=train.memory_limit,
        )


def plan_memory(device: Device, variant: Variant, demand: Demand) -> int:
    """Bytes of the plan that a trainer would try first. Nothing is allocated."""
    config, types = read_config(variant.config), variant.weights.types
    tensors = {key: TensorEntry(types[key], x, 0) for key, x in config.weight_shapes().items()}
    manifest = Manifest(
        name="", revision=None, config=variant.config, files={}, shards=[], tensors=tensors
    )
    model, zero, rank = Model(device, manifest), np.float32(0), demand.rank
    pairs = {
        path: (np.broadcast_to(zero, (rank, inputs)), np.broadcast_to(zero, (outputs, rank)))
        for path, (outputs, inputs) in config.linear_shapes().items()
    }
    weights = LoraWeights(rank=rank, alpha=DEFAULT_ALPHA, pairs=pairs)
    planner = Planner(model, weights, half_products=demand.half_products)
    plans = planner.fitting_plans(
        max_length=min(demand.longest, config.max_positions),
        max_batch_tokens=demand.batch_tokens,
        recompute=None,
        memory_limit=demand.limit,
    )
    return next(plans).total_bytes


class MemoryPlans:
    """Plans one model at a time, and only while the tab has nothing else to do."""

    def __init__(self, catalog: Catalog, engine: Engine) -> None:
        self._catalog = catalog
        self._engine = engine
        self._plans: dict[tuple[str, int, Demand], PlannedMemory] = {}
        self._demand: Demand | None = None
        self._first = ""
        self._asked = asyncio.Event()

    def ask(self, demand: Demand | None, *, first: str) -> None:
        self._demand, self._first = demand, first
        self._asked.set()

    def get(self, name: str) -> PlannedMemory | None:
        variant = self._catalog.variant(name)
        if variant is None or self._demand is None:
            return None
        return self._plans.get((name, variant.size, self._demand))

    async def serve(self, *, busy: Callable[[], bool], changed: Callable[[], None]) -> None:
        while True:
            await self._asked.wait()
            await asyncio.sleep(_PAUSE_SECONDS)
            if busy():
                continue
            if self._plan_next():
                changed()
            else:
                self._asked.clear()

    def _plan_next(self) -> bool:
        device, demand = self._engine.newest_device, self._demand
        if device is None or demand is None:
            return False
        for name in [self._first, *self._catalog.names]:
            if (variant := self._catalog.variant(name)) and self.get(name) is None:
                try:
                    planned = PlannedMemory(size=plan_memory(device, variant, demand))
                except TunetabError as error:
                    planned = PlannedMemory(problem=str(error))
                self._plans[name, variant.size, demand] = planned
                return True
        return False
