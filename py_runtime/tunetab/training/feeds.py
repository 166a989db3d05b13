"""An update's batches as micro-batches, each with all that a run of the traced program takes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tunetab.errors import TunetabError
from tunetab.graph.program import Inputs, Variables
from tunetab.training.dropout import dropout_keys
from tunetab.training.objectives.base import check_units
from tunetab.training.objectives.levels import level_inputs
from tunetab.training.objectives.traced import own_inputs
from tunetab.training.packing import PackedBatch, Unit, pack
from tunetab.training.planning import Planner, TrainingPlan


class Feed(NamedTuple):
    batch: PackedBatch
    inputs: Inputs
    variables: Variables


def feeds(
    planner: Planner,
    plan: TrainingPlan,
    batches: Sequence[Sequence[Unit]],
    strengths: Sequence[float] | None,
    *,
    seed: int,
    step: int,
) -> list[Feed]:
    """`seed` and `step` decide the dropout masks."""
    objective = planner.objective
    check_units(objective, (unit for batch in batches for unit in batch))
    packed, scales = [], []
    for units, strength in zip(batches, strengths or [1.0] * len(batches), strict=True):
        parts = pack(units, plan.rows, planner.model.config)
        packed += parts
        scales += [strength * planner.adapter.scale] * len(parts)
    if not any(batch.supervised for batch in packed):
        raise TunetabError("No token of the batch carries loss.")
    if objective.takes_pairs and not all(batch.counts.all() for batch in packed):
        raise TunetabError("One answer of a pair has no token that carries loss.")
    found = []
    for batch, levels, scale in zip(packed, level_inputs(packed), scales, strict=True):
        if teacher := planner.teacher:
            teacher.config.check_token_ids(np.append(batch.inputs["tokens"], batch.targets))
        given = objective.prepare_batch(batch, packed)
        inputs = {**batch.inputs, **levels, **own_inputs(plan.memory.trace, given, batch.variables)}
        if planner.dropout:
            inputs["dropout_keys"] = dropout_keys(batch.samples, seed=seed, step=step)
        found.append(Feed(batch, inputs, {**batch.variables, "adapter_scale": scale}))
    return found
