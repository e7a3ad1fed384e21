"""Find slices that are darker or brighter than their neighbours."""

import math

import numpy as np

from napari_quorum.core.arrays import Array, Mask
from napari_quorum.core.boxes import bounding_box

_LINES_ACROSS = 32
"""About this many lines, squared, are read along each axis."""
_LEAST_AREA = 1 / 3
"""Of the largest slice. Near the ends of a brain, whole slices pass from one tissue to another."""
_DARKEST = 1e-30
"""Stands for no signal, which has no logarithm."""


def slice_step(image: Array, inside: Mask) -> float:
    """The largest step in brightness between neighbouring slices, along any axis of a 3-D image.

    It is a share of the brighter slice, and 0 in ``image`` means no signal. A step counts only as
    far as three quarters of the voxels ``inside`` share it. Anatomy, such as the gap between the
    hemispheres, changes fewer voxels than that in one direction.
    """
    if (box := bounding_box(inside)) is None:
        return math.nan
    image, inside = image[box], inside[box]
    steps = [_along(axis, image, inside) for axis in range(3) if image.shape[axis] > 1]
    return 1 - math.exp(-max(steps, default=math.nan))


def _along(axis: int, image: Array, inside: Mask) -> float:
    """The largest step along one axis, as the logarithm of a ratio."""
    lines = tuple(
        slice(None, None, 1 if other == axis else max(length // _LINES_ACROSS, 1))
        for other, length in enumerate(image.shape)
    )
    values, inside = (
        np.moveaxis(array[lines], axis, 0).reshape(image.shape[axis], -1)
        for array in (image, inside)
    )
    is_pair = inside[1:] & inside[:-1]
    areas = is_pair.sum(axis=1)
    wide = np.flatnonzero(areas >= max(_LEAST_AREA * areas.max(), 1))
    logs = np.log(np.fmax(values, _DARKEST, dtype=float))
    with np.errstate(invalid="ignore"):
        ratios = np.sort(np.where(is_pair, np.diff(logs, axis=0), np.nan), axis=1)
    quarter = areas[wide] // 4
    rise, fall = ratios[wide, quarter], -ratios[wide, areas[wide] - 1 - quarter]
    return float(np.fmax.reduce(np.r_[rise, fall], initial=0))
