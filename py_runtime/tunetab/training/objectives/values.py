"""The expressions that a loss is written in. Each step traces a kernel and its gradient rule."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from numbers import Real
from typing import NoReturn

from tunetab.errors import TunetabError
from tunetab.graph.autograd import taping
from tunetab.graph.tensor import Tensor
from tunetab.ops.elementwise import Binary, Unary, binary, unary
from tunetab.ops.reduce import span_sums, weighted_sum
from tunetab.training.objectives.levels import Level, Levels


class _Traced:
    """Turns Python's attempts to read a value into a message that says what to write instead."""

    def _unknown(self, *_: object) -> NoReturn:
        raise TunetabError(
            "A loss is traced once, before it has any values, so Python cannot test, convert or "
            "loop over them. Use their operators and methods: x.exp() for math.exp(x), "
            "x.clamp(min=0) for max(x, 0), (x > 0) * y for an if."
        )

    __bool__ = __float__ = __iter__ = __getitem__ = _unknown

    def __eq__(self, other: object) -> NoReturn:
        raise TunetabError("Traced values have no == or !=. Compare them with <, <=, > or >=.")

    __hash__ = object.__hash__
    # numpy then leaves `np.float32(2) * x` to these operators, and builds no array of objects.
    __array_ufunc__ = None


@dataclass(frozen=True, eq=False, repr=False)
class Values(_Traced):
    """A number for each supervised token, for each example or for each pair of a micro-batch.

    Comparisons give 1 or 0. Where values of examples meet values of tokens, each token gets its
    example's.
    """

    tensor: Tensor  # [count, 1]
    per: Level
    levels: Levels

    def __repr__(self) -> str:
        return f"<a value for each {self.per}>"

    def _unary(self, operation: Unary) -> "Values":
        return replace(self, tensor=unary(operation, self.tensor))

    def _binary(self, operation: Binary, other: "Operand", *, swap: bool = False) -> "Values":
        if not isinstance(other, Values):
            per, x, z = self.per, self.tensor, _number(other)
            return Values(binary(operation, *((z, x) if swap else (x, z))), per, self.levels)
        per = "token" if "token" in (self.per, other.per) else self.per
        first, second = (values._at(per) for values in ((other, self) if swap else (self, other)))
        return Values(binary(operation, first, second), per, self.levels)

    def _at(self, per: Level) -> Tensor:
        levels = self.levels
        if self.per == per:
            return self.tensor
        if (self.per, per) == ("example", "token"):
            return span_sums(self.tensor, levels.example_of_token, levels.tokens_of_example)
        raise TunetabError(f"A value for each {self.per} cannot meet one for each {per}.")

    def __add__(self, other: "Operand") -> "Values":
        return self._binary("add", other)

    def __sub__(self, other: "Operand") -> "Values":
        return self._binary("subtract", other)

    def __rsub__(self, other: float) -> "Values":
        return self._binary("subtract", other, swap=True)

    def __mul__(self, other: "Operand") -> "Values":
        return self._binary("multiply", other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: "Operand") -> "Values":
        return self._binary("divide", other)

    def __rtruediv__(self, other: float) -> "Values":
        return self._binary("divide", other, swap=True)

    def __pow__(self, other: "Operand") -> "Values":
        return self._binary("power", other)

    def __rpow__(self, other: float) -> "Values":
        return self._binary("power", other, swap=True)

    def __neg__(self) -> "Values":
        return self * -1

    def __gt__(self, other: "Operand") -> "Values":
        return self._binary("above", other)

    def __lt__(self, other: "Operand") -> "Values":
        return self._binary("above", other, swap=True)

    def __ge__(self, other: "Operand") -> "Values":
        return 1 - (self < other)

    def __le__(self, other: "Operand") -> "Values":
        return 1 - (self > other)

    def abs(self) -> "Values":
        return self._unary("abs")

    def __abs__(self) -> "Values":
        return self.abs()

    def exp(self) -> "Values":
        return self._unary("exp")

    def log(self) -> "Values":
        return self._unary("log")

    def sigmoid(self) -> "Values":
        return self._unary("sigmoid")

    def log_sigmoid(self) -> "Values":
        return self._unary("log_sigmoid")

    def log1m_exp(self) -> "Values":
        """log(1 - exp(x)): from log p to log(1 - p), without losing digits near p = 0 or 1."""
        return self._unary("log1m_exp")

    def clamp(self, min: "Operand | None" = None, max: "Operand | None" = None) -> "Values":  # noqa: A002
        above = self if min is None else self._binary("maximum", min)
        return above if max is None else above._binary("minimum", max)

    def detach(self) -> "Values":
        """The same values, through which no gradient flows."""
        with taping():
            copy = self * 1
        copy.tensor.storage.needs_gradient = False
        return copy

    def sum_per_example(self) -> "Values":
        """Each token counts by its weight."""
        return self._per_example(self.levels.token_weights)

    def mean_per_example(self) -> "Values":
        return self._per_example(self.levels.token_parts)

    def _per_example(self, factors: Tensor) -> "Values":
        if self.per != "token":
            raise TunetabError(
                f"This is already one value for each {self.per}, not for each token."
            )
        levels, weighted = self.levels, binary("multiply", self.tensor, factors)
        sums = span_sums(weighted, levels.tokens_of_example, levels.example_of_token)
        return Values(sums, "example", levels)

    @property
    def chosen(self) -> "Values":
        return self._side(0)

    @property
    def rejected(self) -> "Values":
        return self._side(1)

    def _side(self, side: int) -> "Values":
        if "pair" not in self.levels.shares:
            raise TunetabError("chosen and rejected need an objective with takes_pairs = True.")
        if self.per != "example":
            raise TunetabError(
                f"chosen and rejected need a value for each example, and this has one for each "
                f"{self.per}. Take them after sum_per_example() or mean_per_example()."
            )
        picked = span_sums(self.tensor, *self.levels.side_of_pairs(side))
        return Values(picked, "pair", self.levels)

    @property
    def shares(self) -> "Values":
        """The factor with which each of these values enters `mean`."""
        return replace(self, tensor=self.levels.shares[self.per])

    def mean(self) -> "Mean":
        """Over the whole update. Each token counts by its weight."""
        return Mean(((1.0, self),))


Operand = Values | float


@dataclass(frozen=True, eq=False, repr=False)
class Mean(_Traced):
    """A mean over a whole update, or a sum of multiples of such means.

    Each micro-batch makes only its own part, and the parts add up. So nothing but linear
    operations exist here: any other would depend on how the update was split.
    """

    terms: tuple[tuple[float, Values], ...]

    def __repr__(self) -> str:
        return "<a mean>"

    @cached_property
    def tensor(self) -> Tensor:
        """[1, 1]: this micro-batch's part."""
        parts = [weighted_sum(x.tensor, x.shares.tensor, scale=factor) for factor, x in self.terms]
        return reduce(lambda total, part: binary("add", total, part), parts)

    def __add__(self, other: "Mean | float") -> "Mean":
        if not isinstance(other, Mean):
            other = (self.terms[0][1].shares * 0 + _number(other)).mean()
        return Mean(self.terms + other.terms)

    def __mul__(self, other: float) -> "Mean":
        return Mean(tuple((factor * _number(other), x) for factor, x in self.terms))

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: float) -> "Mean":
        return self * (1 / _number(other))

    def __neg__(self) -> "Mean":
        return self * -1

    def __sub__(self, other: "Mean | float") -> "Mean":
        return self + -other

    def __rsub__(self, other: float) -> "Mean":
        return -self + other

    def _nonlinear(self, *_: object, **__: object) -> NoReturn:
        raise TunetabError(_LINEAR_ONLY)

    __pow__ = __rpow__ = __rtruediv__ = __abs__ = __gt__ = __lt__ = __ge__ = __le__ = _nonlinear
    abs = exp = log = sigmoid = log_sigmoid = log1m_exp = clamp = _nonlinear


_LINEAR_ONLY = (
    "A mean can only be added to another or scaled by a number, since each micro-batch holds just "
    "a part of it. Do the rest before mean(), or in metrics()."
)


def _number(value: object) -> float:
    if isinstance(value, Mean | Values):
        raise TunetabError(_LINEAR_ONLY)
    if not isinstance(value, Real) or not math.isfinite(value):
        raise TunetabError(
            f"Traced values combine with each other and with finite numbers, not with {value!r}. "
            "An array comes in through prepare_batch() and batch.input()."
        )
    return float(value)
