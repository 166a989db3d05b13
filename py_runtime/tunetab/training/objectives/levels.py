"""How the supervised tokens of a micro-batch group into examples, and those into pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from tunetab.graph.program import Inputs
from tunetab.graph.tensor import Count, Tensor
from tunetab.graph.trace import declare_constant, declare_input
from tunetab.training.packing import PackedBatch

Level = Literal["token", "example", "pair"]


@dataclass(frozen=True)
class Levels:
    """Program inputs, which `level_inputs` fills. Those that a loss does not read cost nothing."""

    # Of each token, example or pair in the mean over its whole update.
    shares: Mapping[Level, Tensor]
    token_weights: Tensor
    token_parts: Tensor  # of each token in the mean over its example
    # See `span_sums`.
    tokens_of_example: Tensor
    example_of_token: Tensor

    @classmethod
    def declare(cls, tokens: Count, examples: Count, *, pairs: bool) -> Self:
        counts: dict[Level, Count] = {"token": tokens, "example": examples}
        if pairs:
            counts["pair"] = examples.scaled(per=2)
        return cls(
            {level: declare_input(f"{level}_shares", count, 1) for level, count in counts.items()},
            declare_input("token_weights", tokens, 1),
            declare_input("token_parts", tokens, 1),
            declare_input("tokens_of_example", examples, 2, "u32"),
            declare_input("example_of_token", tokens, 2, "u32"),
        )

    def side_of_pairs(self, side: int) -> tuple[Tensor, Tensor]:
        """The spans and readers that select the chosen (0) or the rejected (1) examples."""
        pairs, examples = self.shares["pair"].rows, self.shares["example"].rows
        picked = 2 * np.arange(pairs.capacity) + side
        pair, place = np.divmod(np.arange(examples.capacity), 2)
        spans = declare_constant(np.stack([picked, picked + 1], axis=1), "u32")
        readers = declare_constant(np.stack([pair, pair + (place == side)], axis=1), "u32")
        return replace(spans, rows=pairs), replace(readers, rows=examples)


def level_inputs(update: Sequence[PackedBatch]) -> list[Inputs]:
    """For each micro-batch. Shares are of the whole update, so any split gives one gradient."""
    all_weight = sum(batch.weights.sum() for batch in update)
    all_examples = sum(len(batch.samples) for batch in update)
    inputs: list[Inputs] = []
    for batch in update:
        examples, ends = len(batch.samples), np.cumsum(batch.counts)
        owners = np.repeat(np.arange(examples), batch.counts)
        inputs.append(
            {
                "token_shares": batch.weights / all_weight,
                "example_shares": np.full(examples, 1 / all_examples),
                "pair_shares": np.full(examples // 2, 2 / all_examples),
                "token_weights": batch.weights,
                "token_parts": batch.weights / np.bincount(owners, batch.weights)[owners],
                "tokens_of_example": np.stack([ends - batch.counts, ends], axis=1),
                "example_of_token": np.stack([owners, owners + 1], axis=1),
            }
        )
    return inputs
