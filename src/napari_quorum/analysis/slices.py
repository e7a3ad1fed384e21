"""How diversity is spread over the slices of a volume."""

from functools import partial
from typing import NamedTuple

import numpy as np

from napari_quorum.core.arrays import Floats
from napari_quorum.core.blocks import map_blocks
from napari_quorum.core.boxes import Block
from napari_quorum.core.chunks import compute
from napari_quorum.ensemble.diversity import HEALTHY, UNHEALTHY
from napari_quorum.results.run import Run


class SliceProfile(NamedTuple):
    """One value for each slice along an axis of a result's arrays."""

    axis: int
    inside: Floats
    """Voxels in the mask. The next two count those of a region."""
    healthy: Floats
    unhealthy: Floats
    mean_diversity: Floats
    """NaN for a slice outside the mask."""


def slice_profile(result: Run, axis: int) -> SliceProfile:
    """Count the regions of each slice, in one pass."""
    shape = result.grid.shape
    axis = np.lib.array_utils.normalize_axis_index(axis, len(shape))
    _, summed = map_blocks(
        partial(_profile_block, axis=axis, length=shape[axis]),
        [result.regions, result.diversity],
        [],
        shape=[128] * len(shape),
        halo=[0] * len(shape),
        merge=sum,
    )
    inside, healthy, unhealthy, mass = compute(summed)[0]
    return SliceProfile(axis, inside, healthy, unhealthy, mass / np.where(inside, inside, np.nan))


def _profile_block(block: Block, axis: int, length: int) -> Floats:
    regions, diversity = block.inputs
    others = tuple(i for i in range(regions.ndim) if i != axis)
    maps = regions > 0, regions == HEALTHY, regions == UNHEALTHY, diversity
    sums, start = np.zeros((len(maps), length)), block.origin[axis]
    sums[:, start : start + regions.shape[axis]] = [m.sum(others, dtype=float) for m in maps]
    return sums
