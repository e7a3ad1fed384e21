"""Measure at each voxel how much the members' dissent from the consensus is worth a visit.

In any image, a voxel's *dissent* is the fraction of the members that differ from the consensus.

In a brain, such dissent runs along every boundary, where nobody can decide anything. So only
*gross* dissent counts there: a member has the voxel's structure neither at that voxel nor at any of
its 26 neighbours. It is weighted by how unusual it is::

    w = 1 / ((1 + r_member / 0.01)² (1 + r_opposite / 0.01))

Both r are rates of that member's gross dissent, among a structure's disputed voxels. The first is
the upper quartile over all structures, so a member that often departs counts little, but a single
large departure counts fully. The second is the rate of the same dispute on the other side of the
head, in the smaller of its two structures. So doubt that both sides share counts little.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Protocol, Self

import numpy as np

from napari_quorum.anatomy.structure_lookup import Lookups
from napari_quorum.anatomy.structures import KINDS
from napari_quorum.core.arrays import Floats, Integers, Labels, Mask
from napari_quorum.core.blocks import map_blocks, memory_order
from napari_quorum.core.boxes import Block, Box
from napari_quorum.core.chunks import compute
from napari_quorum.ensemble.diversity import HEALTHY, UNHEALTHY
from napari_quorum.results.run import Run
from napari_quorum.results.structure_votes import (
    BLOCK,
    LOOKUPS,
    N_CODES,
    canonical_inputs,
    corrections_of,
    in_brain,
)

_USUAL_RATE = 0.01
_USUAL_QUANTILE = 0.75
_FEWEST_DISPUTED = 300
"""It is added to a structure's disputed voxels, so that a small structure has a steady rate."""
_OTHER_SIDE = np.arange(N_CODES)
for _kind in KINDS.values():
    _OTHER_SIDE[list(_kind.codes)] = _kind.codes[::-1]
_NEIGHBOURS = np.argwhere(np.ones((3, 3, 3))) - 1


class Dissent(Protocol):
    """The dissent of a run's members. Corrected voxels have none."""

    def by_cell(self, cell: Integers) -> Floats:
        """Sum the members' mean dissent over cells of ``cell`` voxels."""

    def in_box(self, box: Box) -> Floats:
        """Get each member's dissent in a box of the image, (members, *axes)."""


def dissent_of(run: Run) -> Dissent:
    """Choose the gross dissent in a brain that has any, and otherwise the dissent on classes."""
    if run.anatomy is not None and (gross := GrossDissent.of(run)).points.size:
        return gross
    return ClassDissent(run)


class ClassDissent(NamedTuple):
    """It is 1 where a member's class is not that of the consensus."""

    run: Run

    def by_cell(self, cell: Integers) -> Floats:
        """The maps are read in their order in memory."""
        storage = memory_order(self.run.labels)._replace(backwards=())
        maps, cell = list(map(storage.apply, self._maps)), cell[[*storage.order]]
        blocks = (32, 256, 256) if len(cell) == 3 else (1024, 1024)
        function = partial(_sum_block, cell, maps[0].shape)
        _, summed = map_blocks(function, maps, [], shape=blocks, halo=[0] * len(cell), merge=sum)
        return np.asarray(storage.undo(compute(summed)[0]))

    def in_box(self, box: Box) -> Floats:
        regions, labels, *votes = compute(*(each[box] for each in self._maps))
        return np.asarray((np.array(votes) != labels) & _is_disputed(regions), np.float32)

    @property
    def _maps(self) -> list[Labels]:
        return [self.run.regions, self.run.labels, *(m.labels for m in self.run.members.values())]


def _is_disputed(regions: Labels) -> Mask:
    return np.asarray((regions == HEALTHY) | (regions == UNHEALTHY))


def _sum_block(cell: Integers, shape: tuple[int, ...], block: Block) -> Floats:
    regions, labels, *votes = block.inputs
    at = np.unravel_index(np.flatnonzero(_is_disputed(regions)), regions.shape)
    dissent = np.mean([own[at] != labels[at] for own in votes], axis=0)
    return _sum_cells(np.transpose(at) + block.origin, dissent, cell, shape)


def _sum_cells(points: Integers, values: Floats, cell: Integers, shape: tuple[int, ...]) -> Floats:
    """Sum the values at some voxels, (n, axes), into the cells of a whole image of a shape."""
    cells = tuple(-(-np.array(shape) // cell))
    sums = np.bincount(np.ravel_multi_index((points // cell).T, cells), values, math.prod(cells))
    return sums.reshape(cells).astype(float)


class _Found(NamedTuple):
    """The voxels with gross dissent, along the last axis, and a count of all disputed voxels."""

    points: Integers
    consensus: Integers
    votes: Integers
    is_gross: Mask
    disputed: Integers
    """By the code of the consensus."""


class GrossDissent(NamedTuple):
    """The few voxels at which a member's anatomy is more than one voxel from the consensus's."""

    shape: tuple[int, ...]
    points: Integers
    """(n, axes)."""
    weights: Floats
    """(members, n)."""

    @classmethod
    def of(cls, run: Run) -> Self:
        """Find the voxels in one pass over the maps."""
        grid, find = run.grid, partial(_find_gross, run.derived(LOOKUPS))
        maps = canonical_inputs(run, run.structures, *corrections_of(run))
        _, found = map_blocks(find, maps, [], shape=BLOCK, halo=(1, 1, 1), merge=_merge)
        [found] = compute(found)
        # The order of the blocks must not decide how the sums are rounded.
        order = np.lexsort(found.points)
        to_image = grid.canonical.matrix(grid.shape).astype(int)
        points = found.points.T[order] @ to_image[:3, :3].T + to_image[:3, 3]
        return cls(grid.shape, points, _weights(found)[:, order])

    def by_cell(self, cell: Integers) -> Floats:
        return _sum_cells(self.points, self.weights.mean(axis=0), cell, self.shape)

    def in_box(self, box: Box) -> Floats:
        start, stop = np.transpose([(side.start, side.stop) for side in box])
        is_inside = ((start <= self.points) & (self.points < stop)).all(axis=1)
        dense = np.zeros((len(self.weights), *(stop - start)))
        dense[:, *(self.points[is_inside] - start).T] = self.weights[:, is_inside]
        return dense


def _find_gross(lookups: Lookups, block: Block) -> _Found:
    part, codes = lookups.near_head(block)
    consensus, *corrections = (each[part] for each in block.inputs[len(codes) :])
    codes, consensus = in_brain(codes), in_brain(consensus)
    is_open = np.zeros(block.inputs[0].shape, bool)
    is_open[block.core] = True
    is_open = is_open[part] & (codes != consensus).any(axis=0)
    for each in corrections:
        is_open &= each == 0
    at = np.argwhere(is_open)
    own, votes = consensus[*at.T], codes[:, *at.T]
    is_gross = votes != own
    member, voxel = np.nonzero(is_gross)
    for step in _NEIGHBOURS:  # Most of the dissent drops out at the first few neighbours.
        near = (at[voxel] + step).clip(0, np.subtract(consensus.shape, 1))
        is_near = codes[member, *near.T] == own[voxel]
        is_gross[member[is_near], voxel[is_near]] = False
        member, voxel = member[~is_near], voxel[~is_near]
    kept, first = np.unique(voxel), np.add(block.origin, [side.start for side in part])
    disputed = np.bincount(own, minlength=N_CODES)
    return _Found((at[kept] + first).T, own[kept], votes[:, kept], is_gross[:, kept], disputed)


def _merge(parts: Sequence[_Found]) -> _Found:
    *by_voxel, counts = zip(*parts, strict=True)
    points, consensus, votes, is_gross = (np.concatenate(each, axis=-1) for each in by_voxel)
    return _Found(points, consensus, votes, is_gross, np.sum(counts, axis=0))


def _weights(found: _Found) -> Floats:
    weights, sizes = found.is_gross.astype(float), found.disputed + _FEWEST_DISPUTED
    for own, votes in zip(weights, found.votes, strict=True):
        pairs = np.zeros((N_CODES, N_CODES))
        np.add.at(pairs, (found.consensus, votes), own)
        rates = (pairs.sum(axis=1) / sizes)[found.disputed > 0]
        usual = np.quantile(rates, _USUAL_QUANTILE) if own.any() else 0
        ours, theirs = _OTHER_SIDE[found.consensus], _OTHER_SIDE[votes]
        opposite = pairs[ours, theirs] / np.minimum(sizes[ours], sizes[theirs])
        own /= (1 + usual / _USUAL_RATE) ** 2 * (1 + opposite / _USUAL_RATE)
    return weights
