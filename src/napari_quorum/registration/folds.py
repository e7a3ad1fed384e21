"""Find and remove the folds of a warp: the places where two points get the same target."""

import itertools

import numpy as np

from napari_quorum.core.arrays import Floats
from napari_quorum.registration.raster import Raster

LEAST_JACOBIAN = 0.1
"""A warp may shrink a place to this fraction of its volume."""
_FIRST_BLUR, _BLUR_GROWTH = 0.7, 1.12
"""σ of the first repair, in steps of the grid, and the factor that widens each further one."""


def least_jacobians(shift: Raster, linear: Floats) -> Floats:
    """Compute how x → ``linear`` x + shift(x) changes the volume, relative to ``linear`` alone.

    The shift is linear between its nodes, so the Jacobian determinant at a node has one value in
    each of the eight cells around it. The smallest is returned. Beyond the grid, the shift is that
    of the edge.
    """
    relative = np.einsum("ij,j...->i...", np.linalg.inv(linear).astype(np.float32), shift.values)
    slopes = []
    for i, axis in enumerate(shift.axes):
        ends = relative.take([0], i + 1), relative.take([-1], i + 1)
        slope = np.diff(relative, axis=i + 1, prepend=ends[0], append=ends[1]) / axis.step
        slope[i] += 1
        before = (slice(None),) * (i + 1)
        slopes.append((slope[*before, :-1], slope[*before, 1:]))
    least = np.full(relative.shape[1:], np.inf, np.float32)
    for b, c in itertools.product(*slopes[1:]):
        normal = [b[i - 2] * c[i - 1] - b[i - 1] * c[i - 2] for i in range(3)]
        for a in slopes[0]:
            np.minimum(least, a[0] * normal[0] + a[1] * normal[1] + a[2] * normal[2], out=least)
    return least


def unfolded(shift: Raster, linear: Floats) -> Raster:
    """Blur the shift around each node that is below `LEAST_JACOBIAN`, until none is left.

    The blur widens with each round. So the loop ends, at the latest when the shift is constant.
    """
    sigma = _FIRST_BLUR * shift.axes[0].step
    while (is_folded := least_jacobians(shift, linear) < LEAST_JACOBIAN).any():
        near = Raster(is_folded.astype(np.float32), shift.axes).blurred(sigma).values
        # A single node must get the whole blur, however wide that is.
        share = np.minimum(near * (2 * np.pi * (sigma / shift.axes[0].step) ** 2) ** 1.5 * 2, 1)
        values = shift.values + share.astype(np.float32) * (shift.blurred(sigma)[0] - shift.values)
        shift, sigma = Raster(values, shift.axes), sigma * _BLUR_GROWTH
    return shift
