"""Find a shifted copy of an image within the image itself."""

import numpy as np
from scipy import fft

from napari_quorum.core.arrays import Array

_LINES = 900
_NEAREST = 8
"""Voxels. At shorter shifts an image resembles itself anyway."""


def ghosting(image: Array) -> float:
    """The strength of the strongest ghost along any axis of a 3-D image, as a share of the image.

    Fine detail correlates with itself only at a ghost's shift. This needs no air around the head.
    """
    strengths = [_along(np.moveaxis(image, axis, -1)) for axis in range(3)]
    return float(np.fmax.reduce(strengths))


def _along(image: Array) -> float:
    rows, columns, length = image.shape
    if length < 4 * _NEAREST or max(rows, columns) < 2:
        return np.nan
    # Differences across the line too, or the head's two sides would pass for each other's ghosts.
    across = [(1, 0)] * (rows > 1) + [(0, 1)] * (columns > 1)
    count = rows - (rows > 1), columns - (columns > 1)
    i, j = np.random.default_rng(0).integers(count, size=(_LINES, 2)).T
    lines = image[i, j].astype(np.float32)
    detail = np.concatenate([lines - image[i + di, j + dj] for di, dj in across])
    detail = np.nan_to_num(detail, posinf=0, neginf=0)
    detail = detail - np.roll(detail, 1, axis=1)
    if not detail.any():
        return np.nan
    # A few bright voxels must not decide it.
    limit = (
        3 * np.quantile(abs(detail[::8][detail[::8] != 0]), 0.9) if detail[::8].any() else np.inf
    )
    spectrum = fft.rfft(detail.clip(-limit, limit) / min(limit, abs(detail).max()))
    likeness = fft.irfft((abs(spectrum) ** 2).sum(axis=0), length)
    # A ghost makes a narrow peak, and layers such as the scalp a broad one.
    likeness = 2 * likeness - np.roll(likeness, 1) - np.roll(likeness, -1)
    shift = _NEAREST + int(abs(likeness[_NEAREST : length // 2 + 1]).argmax())
    # At half the length, the shifts to both sides coincide.
    return float(abs(likeness[shift]) / likeness[0] / (2 if 2 * shift == length else 1))
