"""Measure a head in which no brain was found, because its stated voxel size may be wrong."""

from typing import NamedTuple

import numpy as np

from napari_quorum.anatomy.brain import find_brain
from napari_quorum.anatomy.scaled_scan import NoBrainError
from napari_quorum.core.arrays import Array, Floats
from napari_quorum.core.subsample import every_nth
from napari_quorum.core.volume import Grid, Volume

_SUBSAMPLED_LENGTH = 110
"""The scan is subsampled to about this many voxels along each axis."""
_HEAD_DEVIATION_MM = (35, 42, 33)
"""The standard deviation of the positions of a head's voxels: upwards, forwards and sideways.

A skull-stripped brain has less and a head with its neck has more, but the locator can make up
for both differences.
"""
_TOLERATED_FACTOR = 1.2
"""The locator makes up for a wrong size up to this factor, so it is not tried again for less."""
_NARROWEST_HEAD_MM, _LONGEST_SCAN_MM = 120, 2000
_TO_RAS = np.eye(4)[[2, 1, 0, 3]]


class HeadSize(NamedTuple):
    """The size and shape of a head, according to the scan's stated voxel size."""

    ml: float
    """The intracranial volume in mL."""
    distortion: float
    """The atlas's largest stretch divided by its smallest. It is near 1 for a natural head."""


def could_be_head(grid: Grid) -> bool:
    """Tell whether a volume has a stated size that suits a scan of a head, or of a slab of one."""
    if grid.spacing is None or len(grid.shape) < 3 or 1 in grid.shape:
        return False
    _, middle, longest = sorted(np.multiply(grid.shape, grid.spacing).tolist())
    return bool(middle >= _NARROWEST_HEAD_MM and longest <= _LONGEST_SCAN_MM)


def size_of_head(image: Array, spacing: Floats) -> HeadSize | None:
    """Look for a brain as if the object in the image had the size of a head, and measure it.

    ``image`` has canonical axes, and ``spacing`` is its stated voxel size in mm. The result is
    converted back to that stated size. It is None if no brain is found in this way either.
    """
    steps = tuple(max(round(length / _SUBSAMPLED_LENGTH), 1) for length in image.shape)
    image, stated = np.asarray(every_nth(image, steps), np.float32), spacing * steps
    values = np.nan_to_num(image, nan=0, posinf=0, neginf=0)
    # Measure from the background's level, which is not 0 in a skull-stripped, z-scored scan.
    signal = abs(values - np.median(values[[0, -1]][:, [0, -1]]))
    positions = np.argwhere(signal > signal.mean())
    if not (len(positions) and (deviation := positions.std(axis=0)).all()):
        return None
    # The stated size may be wrong by one factor, or by a different one along each axis.
    factors = _HEAD_DEVIATION_MM / (deviation * stated)
    for factor in (np.cbrt(factors.prod()), factors):
        is_new = np.abs(np.log(factor)).max() > np.log(_TOLERATED_FACTOR)
        if is_new and (size := _size_under(stated * factor, image, stated)):
            return size
    return None


def _size_under(trial: Floats, image: Array, stated: Floats) -> HeadSize | None:
    """Look for a brain with the ``trial`` voxel size, and measure it with the ``stated`` one."""
    grid = Grid(image.shape, tuple(trial.tolist()), _TO_RAS * np.r_[trial, 1])
    try:
        brain = find_brain(Volume(image, grid))
    except NoBrainError:
        return None
    ml = np.count_nonzero(brain.mask) * stated.prod() / 1000 / (1 - brain.outside)
    return HeadSize(float(ml), float(np.linalg.cond((stated / trial)[:, None] * brain.stretch)))
