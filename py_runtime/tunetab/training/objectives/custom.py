"""An objective from the user's own source, whose errors name the line at fault."""

import inspect
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tunetab.errors import DeviceError, TunetabError
from tunetab.training.objectives.base import Loss, Objective, Seed, finite_metrics
from tunetab.training.objectives.traced import TracedBatch, TracedModel
from tunetab.training.objectives.values import Values
from tunetab.training.packing import PackedBatch

_FILE = "<objective.code>"
# What a user may expect to be PyTorch's.
_GIVEN = (Values, TracedModel)


class ObjectiveCodeError(TunetabError):
    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line  # from 1


class CustomObjective(Objective):
    """Constructing one runs the source, with all the rights of this process or tab."""

    def __init__(self, source: str) -> None:
        self._lines = source.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        with self._blaming():
            names: dict[str, Any] = {"__name__": __name__}
            exec(compile(source, _FILE, "exec", dont_inherit=True), names)
            self._inner = _defined_objective(names)()
            self.takes_pairs = bool(self._inner.takes_pairs)
            self.default_lr = float(self._inner.default_lr)

    @property
    def name(self) -> str:
        return self._inner.name

    def prepare_batch(
        self, batch: PackedBatch, update: Sequence[PackedBatch]
    ) -> Mapping[str, ArrayLike]:
        with self._blaming("prepare_batch"):
            arrays = _mapping("prepare_batch", self._inner.prepare_batch(batch, update))
            return {name: np.asarray(values, np.float32) for name, values in arrays.items()}

    def forward(self, model: TracedModel, batch: TracedBatch) -> Any:
        with self._blaming("forward"):
            return self._inner.forward(model, batch)

    def compute_loss(self, state: Any, batch: TracedBatch) -> Loss:
        with self._blaming("compute_loss"):
            return Loss.of(self._inner.compute_loss(state, batch))

    def backward_targets(self, state: Any, loss: Loss, batch: TracedBatch) -> Sequence[Seed]:
        with self._blaming("backward_targets"):
            seeds: object = self._inner.backward_targets(state, loss, batch)
            if not isinstance(seeds, list | tuple) or not all(isinstance(x, Seed) for x in seeds):
                raise TunetabError(
                    "backward_targets() must return a list of Seed(target, gradient)."
                )
            return seeds

    def metrics(self, loss: float, components: Mapping[str, float]) -> Mapping[str, float]:
        with self._blaming("metrics"):
            return finite_metrics(_mapping("metrics", self._inner.metrics(loss, components)))

    def cleanup(self) -> None:
        with self._blaming("cleanup"):
            self._inner.cleanup()

    @contextmanager
    def _blaming(self, stage: str | None = None) -> Iterator[None]:
        try:
            yield
        except DeviceError:
            raise
        except (Exception, SystemExit) as error:
            line, cause = self._line_of(error, stage), _cause(error)
            if line is None:
                raise ObjectiveCodeError(f"In the objective's code: {cause}") from error
            text = "".join(self._lines[line - 1 : line]).strip()
            message = f"Line {line} of the objective's code: {cause}\n    {text}"
            raise ObjectiveCodeError(message.rstrip(), line) from error

    def _line_of(self, error: BaseException, stage: str | None) -> int | None:
        """The user's innermost line, or for a wrong signature or result, that of the method."""
        if isinstance(error, SyntaxError) and error.filename == _FILE:
            return error.lineno
        frames = traceback.walk_tb(error.__traceback__)
        if lines := [line for frame, line in frames if frame.f_code.co_filename == _FILE]:
            return lines[-1]
        code = getattr(getattr(self._inner, stage), "__code__", None) if stage else None
        return code.co_firstlineno if code and code.co_filename == _FILE else None


def _cause(error: BaseException) -> str:
    if isinstance(error, TunetabError):
        return str(error)
    if isinstance(error, AttributeError) and isinstance(error.obj, _GIVEN):
        offered = ", ".join(name for name in dir(type(error.obj)) if not name.startswith("_"))
        return f"{type(error.obj).__name__} has no {error.name!r}. It offers {offered}."
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    return f"{type(error).__name__}: {message}".removesuffix(": ")


def _mapping(stage: str, result: object) -> Mapping[str, Any]:
    if not isinstance(result, Mapping):
        raise TunetabError(f"{stage}() must return a dict, not {result!r}.")
    return result


def _defined_objective(names: Mapping[str, Any]) -> type[Objective]:
    """Classes that were imported, or that others derive from, do not count."""
    defined = {
        value
        for value in names.values()
        if inspect.isclass(value) and issubclass(value, Objective) and value.__module__ == __name__
    }
    leaves = [x for x in defined if not any(x in other.__mro__[1:] for other in defined)]
    if len(leaves) != 1:
        found = " and ".join(sorted(x.__name__ for x in leaves)) or "none"
        raise TunetabError(f"It must define one subclass of Objective, and defines {found}.")
    (objective,) = leaves
    if missing := " and ".join(f"{name}()" for name in sorted(objective.__abstractmethods__)):
        raise TunetabError(f"{objective.__name__} needs {missing}.")
    return objective
