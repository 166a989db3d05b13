"""A run's numbers as named curves."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from tunetab.training.events import StepRecord, Validated
from tunetab.training.state import RunState


class Curve(Struct):
    steps: list[int]
    values: list[float]


def step_values(record: StepRecord) -> dict[str, float]:
    own = {"loss": record.loss, "gradient_norm": record.gradient_norm, "lr": record.lr}
    return own | {f"metric/{name}": value for name, value in record.metrics.items()}


def validation_values(validated: Validated) -> dict[str, float]:
    """Each is named after the training curve that it goes with."""
    metrics = {f"validation/metric/{name}": value for name, value in validated.metrics.items()}
    return {"validation/loss": validated.loss} | metrics


def curves_of(state: RunState | None) -> dict[str, Curve]:
    if state is None:
        return {}
    points: Iterable[tuple[int, dict[str, float]]] = [
        *((record.step, step_values(record)) for record in state.history),
        *((each.step, validation_values(each)) for each in state.validations),
    ]
    curves: dict[str, Curve] = {}
    for step, values in points:
        for name, value in values.items():
            curve = curves.setdefault(name, Curve([], []))
            curve.steps.append(step)
            curve.values.append(value)
    return curves


def thinned(curve: Curve, most: int) -> Curve:
    """The means of at most `most` equal spans, each at its last step."""
    if len(curve.steps) <= most:
        return curve
    spans = np.array_split(np.arange(len(curve.steps)), most)
    values = np.array(curve.values)
    return Curve([curve.steps[x[-1]] for x in spans], [float(values[x].mean()) for x in spans])
