"""What an evaluation finds for each row, and for all of them."""

from collections.abc import Sequence

from msgspec import Struct


class Outcome(Struct, frozen=True, kw_only=True):
    """Of one model on one row."""

    loss: float
    # These are None for a row that asks no question, and when only the loss is wanted.
    answer: str | None = None
    exact: bool | None = None
    reasoning: str = ""
    cut: bool = False  # the answer reached the limit on its length


class Row(Struct, frozen=True, kw_only=True):
    file: str  # within a folder
    line: int
    prompt: str  # the last message before the answer, or raw text itself
    expected: str | None
    tokens: int  # that carry loss
    base: Outcome
    adapter: Outcome


class Totals(Struct, frozen=True, kw_only=True):
    loss: float  # the mean over all tokens with loss, as in training
    exact: int


class Summary(Struct, frozen=True, kw_only=True):
    rows: int
    tokens: int
    answered: int  # the rows that `exact` counts among
    improved: int  # the rows whose loss the adapter lowers
    base: Totals
    adapter: Totals


def summarize(rows: Sequence[Row]) -> Summary:
    tokens = sum(row.tokens for row in rows)

    def totals(outcomes: list[Outcome]) -> Totals:
        weighted = (each.loss * row.tokens for each, row in zip(outcomes, rows, strict=True))
        return Totals(loss=sum(weighted) / tokens, exact=sum(bool(x.exact) for x in outcomes))

    return Summary(
        rows=len(rows),
        tokens=tokens,
        answered=sum(row.base.answer is not None for row in rows),
        improved=sum(row.adapter.loss < row.base.loss for row in rows),
        base=totals([row.base for row in rows]),
        adapter=totals([row.adapter for row in rows]),
    )
