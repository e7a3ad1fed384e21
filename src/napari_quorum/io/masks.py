"""Which voxels of a mask are inside, whether it is hard, soft, a label map or a stripped scan."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_quorum.core.arrays import Array, Mask
from napari_quorum.core.chunks import compute
from napari_quorum.io.read import LABEL_ROUNDING

_SAMPLE_VOXELS = 2**24
_FEWEST_SHADES = 16
"""Whole numbers that all lie below this are labels."""


def inside(data: Array) -> Array:
    """A boolean array, lazy if ``data`` is. ``data`` holds no NaN."""
    step = math.ceil((data.size / _SAMPLE_VOXELS) ** (1 / data.ndim))
    (sample,) = compute(data[(slice(None, None, step),) * data.ndim])
    top = float(sample.max())
    is_whole = sample.dtype.kind != "f" or bool(top > 0.5 and _is_near_whole(sample).all())
    if top > 0 and not (is_whole and top < _FEWEST_SHADES):
        sample = sample.round() if is_whole else sample
        height = _height(sample, top)
        if _is_soft(sample, height, is_whole):
            return data >= height / 2
        if not is_whole and _is_near_whole(sample[sample >= min(top, 0.5)]).mean() < 0.3:
            return abs(data) > _residue(abs(sample))
    return abs(data) >= 0.5 if data.dtype.kind == "f" and top > 0 else data != 0


def _is_near_whole(values: NDArray[Any]) -> Mask:
    near: Mask = abs(values - values.round()) < LABEL_ROUNDING
    return near


def _residue(scan: NDArray[Any]) -> float:
    """The most that resampling left in the background of a stripped scan."""
    faint = 0.01 * float(np.median(scan[scan >= scan.mean()]))
    return faint if np.count_nonzero(scan) > 1.1 * np.count_nonzero(scan > faint) else 0


def _height(sample: NDArray[Any], top: float) -> float:
    """The value deep inside, which splines overshoot at the edge."""
    if 1 < top < 1.6:
        return 1
    return float(np.median(sample[sample > top / 2])) if sample.min() < -0.01 * top else top


def _is_soft(sample: NDArray[Any], height: float, is_whole: bool) -> bool:
    """A soft mask has a flat top, and its other values lie on the slope up to it.

    Labels lie in flat patches instead, and a scan has peaks and pits at every level.
    """
    below_top, upper = sample < 0.85 * height, sample[sample > height / 2]
    flat_top, near_top = ((abs(upper / height - 1) < within).mean() for within in (0.03, 0.15))
    holds_most = upper.sum(dtype=float) > abs(sample).sum(dtype=float) / 2
    is_mostly_top = holds_most and flat_top > 0.4 and near_top > 0.7
    if is_mostly_top and not is_whole:
        return True
    between = below_top & (sample > 0.15 * height)
    where = np.nonzero(between if between.any() else below_top & (sample > 0))
    values = sample[where]
    rises, falls = np.zeros((2, len(values)), bool)
    for axis, length in enumerate(sample.shape):
        for way in (-1, 1):
            along = (where[axis] + way).clip(0, length - 1)
            beside = sample[*where[:axis], along, *where[axis + 1 :]]
            rises |= beside > values
            falls |= beside < values
    needed = 0.7 if is_mostly_top and len(np.unique(values)) >= _FEWEST_SHADES else 0.98
    return bool(values.size and flat_top > 0.02 and (rises & falls).mean() > needed)
