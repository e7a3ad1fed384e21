"""The passes of an evaluation that need each voxel, and not just its pattern of votes."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from napari_quorum.core.arrays import Array, Integers, Labels, Mask
from napari_quorum.core.blocks import map_voxels
from napari_quorum.core.boxes import Block
from napari_quorum.core.chunks import compute
from napari_quorum.ensemble.alignment import overlap_table

# The leading bits of a float32 rise with it, and bin 0..1 with a relative width of 0.2% or less.
_DROPPED_BITS = 14
_BINS = (int(np.float32(1).view(np.uint32)) >> _DROPPED_BITS) + 1


@dataclass(frozen=True, eq=False)
class Truth:
    """A truth in the terms of one result."""

    codes: Array
    """uint8: the rank of each voxel's value, or 0."""
    regions: Array
    classes: Labels
    """The label that is right for each code."""
    scores_zero: bool
    """Whether code 0 is scored inside the mask."""
    excused: int
    """A label that is not scored at code 0, as the truth leaves that class out there."""

    def is_scored(self, labels: Array, codes: Array, inside: Mask) -> Mask:
        """Which voxels, or which patterns of votes, are scored."""
        return _is_scored(labels, codes, inside, self.scores_zero, self.excused)

    def error_map(self, labels: Array) -> Array:
        """uint8: 1 where a scored voxel of ``labels`` is wrong."""
        function = partial(_error_block, self.classes, (self.scores_zero, self.excused))
        return map_voxels(function, [labels, self.codes, self.regions], [np.uint8])[0][0]

    def histogram(self, labels: Array, doubt: Array) -> Integers:
        """(rising bins of ``doubt``, right or wrong) over the scored voxels inside the mask."""
        function = partial(_histogram_block, self.classes, (self.scores_zero, self.excused))
        _, summed = map_voxels(function, [labels, self.codes, self.regions, doubt], merge=sum)
        histogram: Integers = compute(summed)[0]
        return histogram


def _is_scored(labels: Array, codes: Array, inside: Mask, scores_zero: bool, excused: int) -> Mask:
    return np.asarray((codes > 0) | (inside & scores_zero & (labels != excused)))


def _error_block(classes: Labels, rule: tuple[bool, int], block: Block) -> None:
    labels, codes, regions = block.inputs
    scored = _is_scored(labels, codes, regions > 0, *rule)
    block.outputs[0][...] = scored & (labels != classes[codes])


def _histogram_block(classes: Labels, rule: tuple[bool, int], block: Block) -> Integers:
    labels, codes, regions, doubt = block.inputs
    chosen = (regions > 0) & _is_scored(labels, codes, regions > 0, *rule)
    bins = np.abs(doubt[chosen], dtype=np.float32).view(np.uint32) >> _DROPPED_BITS
    wrong = labels[chosen] != classes[codes[chosen]]
    return overlap_table(np.minimum(bins, _BINS - 1), wrong.view(np.uint8), (_BINS, 2))
