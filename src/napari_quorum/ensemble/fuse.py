"""The passes over the members' labels: consensus, diversity, regions and counts."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from napari_quorum.core.arrays import Array
from napari_quorum.core.blocks import map_voxels
from napari_quorum.core.boxes import Block
from napari_quorum.core.chunks import compute
from napari_quorum.ensemble.diversity import CORRECTED, diversity_of, regions_of
from napari_quorum.ensemble.patterns import Patterns, merge_patterns, read_votes
from napari_quorum.ensemble.rules import Rule
from napari_quorum.ensemble.tally import sum_votes


class Fused(NamedTuple):
    """The maps of an ensemble. They are lazy if the members' labels are."""

    labels: Array
    diversity: Array
    regions: Array
    patterns: Any
    """`Patterns` of the members' votes followed by the consensus, or a Delayed that gives them."""


def count_patterns(maps: Sequence[Array]) -> Patterns:
    """The joint histogram of uint8 maps of one shape, in one pass."""
    _, patterns = map_voxels(_count_block, maps, merge=merge_patterns)
    counted: Patterns = compute(patterns)[0]
    return counted


def _count_block(block: Block) -> Patterns:
    return read_votes(block.inputs).patterns


def count_where(maps: Sequence[Array], where: Array) -> Patterns:
    """`count_patterns` for the few voxels where a further map is not 0."""
    counted: Patterns = compute(map_voxels(_count_few, [*maps, where], merge=merge_patterns)[1])[0]
    return counted


def _count_few(block: Block) -> Patterns:
    *maps, where = block.inputs
    at = np.nonzero(where) if where.any() else (np.empty(0, int),) * where.ndim
    return merge_patterns(
        [Patterns(np.column_stack([m[at] for m in maps]), np.ones(len(at[0]), int))]
    )


def fuse(
    votes: Sequence[Array],
    decision: Rule | Array,
    n_classes: int,
    theta: float,
    corrections: Array | None = None,
) -> Fused:
    """Combine the members' labels by a rule, or take the consensus that their memberships gave.

    ``corrections`` overrule it: a class number, or anything higher for no class.
    """
    rule, inputs = (decision, votes) if callable(decision) else (_last_column, [*votes, decision])
    function = partial(_fuse_block, rule=rule, n_members=len(votes), c=n_classes, theta=theta)
    if corrections is not None:
        function = partial(_overrule, fuse=function, n_members=len(votes), c=n_classes)
        inputs = [*inputs, corrections]
    maps, patterns = map_voxels(function, inputs, [np.uint8, np.float32, np.uint8], merge_patterns)
    return Fused(maps[0], maps[1], maps[2], patterns)


def _last_column(table: Array) -> Array:
    return table[:, -1]


def _fuse_block(block: Block, rule: Rule, n_members: int, c: int, theta: float) -> Patterns:
    if not any(votes.any() for votes in block.inputs):  # its zeros are right
        return Patterns(np.zeros((1, n_members + 1), np.uint8), np.array([block.inputs[0].size]))
    (table, counts), disputed, rows = read_votes(block.inputs)
    votes = table[:, :n_members]
    inside = np.asarray(votes.any(axis=1))
    winners = np.where(inside, rule(table), np.uint8(0))
    diversity = diversity_of(sum_votes(votes, c) / n_members, c)
    first, (labels, _, regions) = block.inputs[0], block.outputs
    unanimous = winners[: first.max() + 1]
    # STAPLE can overrule a unanimous vote; for the other rules a copy is quicker.
    labels[...] = first if (unanimous == np.arange(len(unanimous))).all() else unanimous[first]
    np.not_equal(first, 0, out=regions.view(bool))
    by_pattern = winners, diversity, regions_of(diversity, inside, theta)
    for output, values in zip(block.outputs, by_pattern, strict=True):
        output.reshape(-1)[disputed] = values[rows]
    return Patterns(np.column_stack([votes, winners]), counts)


def _overrule(block: Block, fuse: Callable[[Block], Patterns], n_members: int, c: int) -> Patterns:
    (*inputs, corrections), (labels, _, regions) = block.inputs, block.outputs
    patterns, chosen = fuse(block._replace(inputs=inputs)), corrections != 0
    if not chosen.any():
        return patterns
    counted = block._replace(inputs=[*inputs[:n_members], labels, chosen])
    before = _count_few(counted)
    labels[chosen] = np.where(corrections[chosen] > c, 0, corrections[chosen])
    regions[chosen] = (labels[chosen] > 0) * CORRECTED
    return merge_patterns([patterns, Patterns(before.votes, -before.counts), _count_few(counted)])


def redraw_regions(diversity: Array, regions: Array, theta: float) -> Array:
    """The regions for another θ."""
    return map_voxels(partial(_regions_block, theta=theta), [diversity, regions], [np.uint8])[0][0]


def _regions_block(block: Block, theta: float) -> None:
    diversity, regions = block.inputs
    settled = (regions == 0) | (regions == CORRECTED)
    block.outputs[0][...] = np.where(settled, regions, regions_of(diversity, ~settled, theta))
