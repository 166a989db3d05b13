"""A mixture of experts, routed on the GPU (wgsl/experts/). It has no gradient rule.

A pair is a token and one of its experts. The pairs are sorted into tiles that share an expert, so
each product is one dispatch for each part of the weights, however the tokens spread.
"""

from dataclasses import dataclass
from typing import NamedTuple

from tunetab.gpu.shaders import load_kernel
from tunetab.graph.tensor import Tensor, ceil_div, new_like, new_tensor, require_shape, round_up
from tunetab.graph.trace import launch
from tunetab.ops import tuning
from tunetab.ops.gated import Activation, gated
from tunetab.ops.product import tile_variant
from tunetab.ops.quads import quad_grid, quads_in_row
from tunetab.ops.rows import Table

# Two counters for each must fit the default workgroup memory.
MOST_EXPERTS = 2048


@dataclass(frozen=True, kw_only=True)
class Experts:
    count: int
    active: int  # for each token
    inner_size: int


class ExpertWeights(NamedTuple):
    """The tables' parts hold whole experts."""

    gate_up: Table  # [experts * (gate rows, then up rows), hidden]
    down: Table  # [experts * hidden, inner]
    gains: Tensor  # [1, experts]


class _Groups(NamedTuple):
    """See wgsl/experts/group.wgsl."""

    experts: Experts
    chosen: Tensor
    owners: Tensor
    pairs: Tensor


def mixture_of_experts(
    x: Tensor, scores: Tensor, weights: ExpertWeights, experts: Experts, activation: Activation
) -> Tensor:
    """Each row's highest-scoring gated MLPs, weighted by the softmax of their scores and a gain."""
    require_shape("the experts' scores", scores, x.rows, round_up(experts.count, 4))
    groups, inner = _group(_choose(scores, experts), experts), experts.inner_size
    gate, up = (_product(x, weights.gate_up, groups, first, inner) for first in (0, inner))
    outputs = _product(gated(gate, up, activation), weights.down, groups, 0, x.width)
    y = new_like(x)
    launch(
        load_kernel("experts/mix"),
        quad_grid(y),
        outputs=outputs,
        scores=scores,
        chosen=groups.chosen,
        gains=weights.gains,
        y=y,
        rows=x.rows,
        width=quads_in_row(x),
        score_width=scores.width,
        choices=experts.active,
    )
    return y


def _choose(scores: Tensor, experts: Experts) -> Tensor:
    """[pairs, 1]: the expert of each."""
    chosen = new_tensor(scores.rows.scaled(experts.active), 1, "u32")
    launch(
        load_kernel("experts/choose"),
        (scores.rows.scaled(experts.count, per=64),),
        scores=scores,
        chosen=chosen,
        rows=scores.rows,
        width=scores.width,
        experts=experts.count,
        choices=experts.active,
    )
    return chosen


def _group(chosen: Tensor, experts: Experts) -> _Groups:
    slots, most = tuning.expert_tile().rows, chosen.rows.capacity
    # At worst every expert's last tile holds a single pair.
    tiles = min(most, (most + experts.count * (slots - 1)) // slots)
    owners, pairs = new_tensor(tiles, 2, "u32"), new_tensor(tiles, slots, "u32")
    launch(
        load_kernel("experts/group", EXPERTS=experts.count, TILE=slots),
        (1,),
        chosen=chosen,
        owners=owners,
        pairs=pairs,
        count=chosen.rows,
        tiles=tiles,
    )
    return _Groups(experts, chosen, owners, pairs)


def _product(x: Tensor, table: Table, groups: _Groups, first_row: int, columns: int) -> Tensor:
    """[pairs, columns], by those rows of each pair's expert. x's rows are tokens or pairs."""
    y = new_tensor(groups.chosen.rows, columns)
    expert_rows = table.rows // groups.experts.count
    variant = tile_variant(tuning.expert_tile(), x.width, transposed=True)
    for first, part in table.chunks():
        launch(
            load_kernel(
                f"product/{variant.kernel}",
                FORMAT=part.dtype,
                TRANSPOSED=True,
                LOW_RANK=False,
                ADDEND=False,
                **variant.constants | {"GROUPED_BY": "experts"},
            ),
            (ceil_div(columns, variant.columns), groups.owners.rows),
            work=2 * y.rows.capacity * x.width * columns * part.rows.capacity / table.rows,
            weights=part,
            x=x,
            owners=groups.owners,
            pairs=groups.pairs,
            y=y,
            depth=quads_in_row(x),
            columns=quads_in_row(y),
            shared_by=y.rows.capacity // x.rows.capacity,
            first_expert=first // expert_rows,
            experts=part.rows.capacity // expert_rows,
            expert_rows=expert_rows,
            first_row=first_row,
        )
    return y
