"""Binary morphology with balls, whose radii are in voxels. The array's edge is not an outline."""

import numpy as np
from scipy import ndimage

from napari_quorum.core.arrays import Mask

_FAR = 120
"""The squared radius in the units of `dilate`. Twice this still fits a byte."""


def dilate(mask: Mask, radius: float) -> Mask:
    """The voxels within ``radius`` of ``mask``.

    This is a distance transform that stops at the radius, one axis at a time and in bytes.
    SciPy's exact transform is too slow for the two dozen calls that a head needs.
    """
    distance = np.where(np.ascontiguousarray(mask), np.uint8(0), np.uint8(_FAR + 1))
    for axis in range(mask.ndim):
        before = np.moveaxis(distance.copy(), axis, 0)
        after = np.moveaxis(distance, axis, 0)
        for k in range(1, int(radius) + 1):
            cost = round(_FAR * (k / radius) ** 2)
            np.minimum(after[k:], before[:-k] + cost, out=after[k:])
            np.minimum(after[:-k], before[k:] + cost, out=after[:-k])
    return distance <= _FAR


def erode(mask: Mask, radius: float) -> Mask:
    """The voxels with no gap in ``mask`` within ``radius``."""
    return ~dilate(~mask, radius)


def wrap(mask: Mask, radius: float) -> Mask:
    """``mask`` with its holes filled, and the clefts that a ball of ``radius`` cannot enter."""
    # Without a margin, a mask that comes near the array's edge would stick to it.
    margin = int(radius) + 1
    closed = erode(dilate(np.pad(mask, margin), radius), radius)
    closed = closed[(slice(margin, -margin),) * mask.ndim]
    if mask.ndim == 2:
        return np.asarray(ndimage.binary_fill_holes(closed))
    # Slice by slice, as the ventricles of a slab are open on its two faces.
    across = int(np.argmin(mask.shape))
    gaps = np.pad(~np.moveaxis(closed, across, 0), [(0, 0), (1, 1), (1, 1)], constant_values=True)
    in_plane = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])
    parts, _ = ndimage.label(gaps, in_plane)
    return np.ascontiguousarray(np.moveaxis(parts[:, 1:-1, 1:-1] != parts[:, :1, :1], 0, across))


def main_parts(mask: Mask, share: float) -> Mask:
    """The connected parts that have at least ``share`` of the size of the largest."""
    parts, _ = ndimage.label(mask)
    sizes = np.bincount(parts[mask], minlength=1)
    return np.asarray((sizes >= max(share * sizes.max(), 1))[parts])
