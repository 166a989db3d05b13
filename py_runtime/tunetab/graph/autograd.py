"""Reverse-mode differentiation at trace time: gradients are just more dispatches."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.tensor import Storage, Tensor, new_like
from tunetab.graph.trace import launch

# Given the gradient of an op's output, passes gradients on to the op's inputs.
Rule = Callable[[Tensor, "Gradients"], None]
Tape = list[tuple[Tensor, Rule]]

_tape: ContextVar[Tape | None] = ContextVar("tape", default=None)


@contextmanager
def taping() -> Iterator[Tape]:
    tape: Tape = []
    token = _tape.set(tape)
    try:
        yield tape
    finally:
        _tape.reset(token)


def differentiating(*inputs: Tensor | None) -> bool:
    """Whether a backward pass will reach any of these inputs."""
    return _tape.get() is not None and any(x is not None and x.needs_gradient for x in inputs)


def record(output: Tensor, inputs: Iterable[Tensor | None], rule: Rule) -> None:
    """Notes an op's gradient rule, unless no trainable parameter lies behind its inputs."""
    tape = _tape.get()
    if tape is not None and differentiating(*inputs):
        output.storage.needs_gradient = True
        tape.append((output, rule))


def add(x: Tensor, y: Tensor) -> Tensor:
    """x + y, with no gradient rule of its own."""
    total = new_like(x)
    count = x.rows.scaled(x.width)
    grid = (count.scaled(per=1024),)
    launch(load_kernel("add"), grid, x=x, y=y, total=total, count=count)
    return total


class Gradients:
    """The state of one backward pass."""

    def __init__(self, parameter_gradients: Mapping[Storage, Storage]) -> None:
        self._parameter_gradients = parameter_gradients
        self._pending: dict[Storage, Tensor] = {}
        self._remade: dict[Storage, Tensor] = {}

    def of_parameter(self, parameter: Tensor) -> Tensor:
        """Where a parameter's gradient sums up, across micro-batches too. Add to it in place."""
        return replace(parameter, storage=self._parameter_gradients[parameter.storage])

    def add(self, x: Tensor | None, gradient: Tensor) -> None:
        self.accumulate(x, lambda earlier: gradient if earlier is None else add(earlier, gradient))

    def accumulate(self, x: Tensor | None, plus: Callable[[Tensor | None], Tensor]) -> None:
        """For kernels that add as they write: `plus(earlier)` traces earlier + their own share."""
        if x is not None and x.needs_gradient:
            self._pending[x.storage] = plus(self.take(x))

    def take(self, x: Tensor) -> Tensor | None:
        gradient = self._pending.pop(x.storage, None)
        return None if gradient is None else replace(x, storage=gradient.storage)

    def saved(self, x: Tensor) -> Tensor:
        """A forward value that a rule needs: traced again if cheap, else kept alive."""
        if x.storage.remake is None:
            return x
        if x.storage not in self._remade:
            self._remade[x.storage] = x.storage.remake(self.saved)
        return replace(x, storage=self._remade[x.storage].storage)

    def propagate(self, tape: Tape) -> None:
        for output, rule in reversed(tape):
            gradient = self.take(output)
            if gradient is not None:
                rule(gradient, self)


def recomputed(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """function(x), keeping only x: the backward pass runs the function a second time."""
    outer = _tape.get()
    if outer is None:
        return function(x)
    with taping():
        y = function(x)

    def rule(dy: Tensor, gradients: Gradients) -> None:
        with taping() as inner:
            again = function(x)
        gradients.add(again, dy)
        gradients.propagate(inner)

    if y.needs_gradient:
        outer.append((y, rule))
    return y
