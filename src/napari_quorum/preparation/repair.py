"""Mend what would take a class for itself: hot voxels, and the gaps of a further channel."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_quorum.core.arrays import Array, Floats, Mask
from napari_quorum.core.blocks import map_blocks, map_voxels
from napari_quorum.core.boxes import Block
from napari_quorum.preparation.background import Background, clumping, is_noisy

_BLOCK = (64, 128, 256)
_FACES = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
_BANDS = 32


def find_fences(image: NDArray[Any], inside: Mask, n_classes: int) -> tuple[float, float] | None:
    """The values beyond which voxels are wild, if any are.

    Wild voxels lie past an empty gap wider than the range of all the rest, which partial volume
    would fill for anything real. They are scattered, or else very few and very far.
    """
    values = np.sort(image[inside].astype(float))
    fences = [-np.inf, np.inf]
    for side, sign in enumerate((-1, 1) if len(values) >= 100 else ()):
        rising = sign * values[::sign]
        tail = rising[int(0.8 * len(values)) :]
        gaps, ranges = np.diff(tail), tail[:-1] - rising[len(values) // 20]
        for i in np.flatnonzero((gaps > ranges) & (ranges > 0))[:1]:
            fence = sign * (tail[i] + ranges[i] / 2)
            wild = inside & (image > fence if sign > 0 else image < fence)
            is_speck = len(tail) - i < 0.02 * len(values) and gaps[i] > 10 * ranges[i]
            if (clumping(wild) < 0.3 or (is_speck and n_classes > 2)) and is_noisy(values):
                fences[side] = fence
    return (fences[0], fences[1]) if np.isfinite(fences).any() else None


def despeckle(image: Array, mask: Array | None, fences: tuple[float, float]) -> Array:
    """Each wild voxel becomes the median of its sound neighbours, or NaN if it has none."""
    inputs = [image] if mask is None else [image, mask]
    dtypes = [np.result_type(image.dtype, np.float32)]
    function = partial(_despeckle, fences=fences)
    return map_blocks(function, inputs, dtypes, shape=_BLOCK, halo=(1, 1, 1))[0][0]


def _despeckle(block: Block, fences: tuple[float, float]) -> None:
    (image, *masks), (out,) = block.inputs, block.outputs
    sound = (image >= fences[0]) & (image <= fences[1]) & np.isfinite(image)
    out[...] = image[block.core]
    wild = np.argwhere(~sound[block.core] & np.isfinite(out))
    usable = np.pad(sound & masks[0] if masks else sound, 1)
    around = (wild + [part.start for part in block.core] + _FACES[:, None]).T
    values = image[*np.minimum(around.T, np.array(image.shape) - 1).T].astype(out.dtype)
    values = np.sort(np.where(usable[*around + 1], values, np.nan), axis=1)
    out[*wild.T] = values[np.arange(len(wild)), (np.isfinite(values).sum(axis=1) - 1) // 2]


def is_cut_out(image: NDArray[Any], present: Mask) -> bool:
    """Whether what is left of an image is one piece, as after stripping or a short field of view.

    Otherwise its blanks are values like any other, as between the cells of a thresholded stain.
    """
    from scipy import ndimage

    sizes = np.bincount(ndimage.label(present)[0][present], minlength=1)
    return bool(sizes.max() > 0.9 * sizes.sum()) and is_noisy(image[present])


def fill_gaps(
    first: Array, other: Array, blank: Background | None, pairs: Sequence[NDArray[Any]]
) -> Array:
    """``other``, with what is usual for the first channel's value where it has none of its own.

    There the first channel alone decides. ``pairs`` are the two's values where both have one.
    """
    order = np.lexsort(pairs[::-1])
    usual = [[np.median(band) for band in np.array_split(row[order], _BANDS)] for row in pairs]
    function = partial(_fill, blank=blank, usual=np.array(usual))
    return map_voxels(function, [first, other], [np.float32])[0][0]


def _fill(block: Block, blank: Background | None, usual: Floats) -> None:
    (first, other), (out,) = block.inputs, block.outputs
    missing = ~np.isfinite(other) if blank is None else ~np.isfinite(other) | ~blank.excludes(other)
    out[...] = other
    out[missing] = np.interp(first[missing], usual[0], usual[1])
