"""Measure ghosting: a faint, shifted copy of an image within the image itself."""

import numpy as np
from scipy import fft

from napari_quorum.core.arrays import Array

_LINES = 900
"""The number of random lines of voxels that are read along each axis."""
_LEAST_SHIFT = 8
"""The smallest shift of a ghost, in voxels. At smaller shifts every image resembles itself."""
_RINGING_LAGS, _LEAST_RISE = range(2, 6), 1.2
"""A peak counts if it is this many times as high as all values at these smaller shifts."""
_CLIP_FACTOR, _CLIP_QUANTILE = 3, 0.9
"""The detail is clipped at this multiple of this quantile of its absolute values."""


def ghosting(image: Array) -> float:
    """Measure the strongest ghost along any axis of a 3-D image, as a fraction of the image.

    The fine detail of an image is uncorrelated with itself at any large shift, except at the shift
    of a ghost. So the result is the highest narrow peak of the detail's autocorrelation, divided by
    its value at no shift. Unlike the usual ghost-to-signal ratio, this needs no air around the
    head.
    """
    strengths = [_along(np.moveaxis(image, axis, -1)) for axis in range(3)]
    return float(np.fmax.reduce(strengths))


def _along(image: Array) -> float:
    """Measure the strongest ghost along the last axis. It is NaN for a small or flat image."""
    rows, columns, length = image.shape
    if length < 4 * _LEAST_SHIFT or max(rows, columns) < 2:
        return np.nan
    # Take differences across the lines as well as along them. Otherwise the two sides of the head
    # would look like ghosts of each other.
    across = [(1, 0)] * (rows > 1) + [(0, 1)] * (columns > 1)
    count = rows - (rows > 1), columns - (columns > 1)
    i, j = np.random.default_rng(0).integers(count, size=(_LINES, 2)).T
    lines = image[i, j].astype(np.float32)
    detail = np.concatenate([lines - image[i + di, j + dj] for di, dj in across])
    detail = np.nan_to_num(detail, posinf=0, neginf=0)
    detail = detail - np.roll(detail, 1, axis=1)
    if not detail.any():
        return np.nan
    # Clip the detail, so that a few bright voxels cannot decide the result.
    some = abs(detail[::8])
    limit = _CLIP_FACTOR * np.quantile(some[some > 0], _CLIP_QUANTILE) if some.any() else np.inf
    spectrum = fft.rfft(detail.clip(-limit, limit) / min(limit, abs(detail).max()))
    correlation = fft.irfft((abs(spectrum) ** 2).sum(axis=0), length)
    # The second difference keeps a ghost's narrow peak, and removes the broad peaks that layers
    # such as the scalp make.
    correlation = 2 * correlation - np.roll(correlation, 1) - np.roll(correlation, -1)
    # An interpolated image rings, but ever less as the shift grows. A ghost's peak is a rise.
    heights = abs(correlation)
    before = np.max([np.roll(heights, lag) for lag in _RINGING_LAGS], axis=0)
    peaks = np.where(heights > _LEAST_RISE * before, heights, 0)
    shift = _LEAST_SHIFT + int(peaks[_LEAST_SHIFT : length // 2 + 1].argmax())
    # At half the length the shifts to the left and right coincide, which doubles the peak.
    return float(peaks[shift] / correlation[0] / (2 if 2 * shift == length else 1))
