"""The background of an MP2RAGE, where air and bone hold noise as bright as tissue."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_quorum.core.arrays import Floats


def _roughness(values: Floats) -> Floats:
    """The least second difference along any axis. An edge is smooth along one, and noise none."""
    inner = values[1:-1, 1:-1, 1:-1]
    sums = (
        values[2:, 1:-1, 1:-1] + values[:-2, 1:-1, 1:-1],
        values[1:-1, 2:, 1:-1] + values[1:-1, :-2, 1:-1],
        values[1:-1, 1:-1, 2:] + values[1:-1, 1:-1, :-2],
    )
    first, second, third = (np.abs(pair - 2 * inner) for pair in sums)
    return np.asarray(np.minimum(np.minimum(first, second), third))


def without_speckle(sample: NDArray[Any], zero: float, usual: float) -> Floats | None:
    """A copy with such noise set to ``zero``; None unless most corners of the scan hold it.

    ``usual`` is how far tissue lies above ``zero``.
    """
    ends = slice(8), slice(-8, None)
    corners = [sample[z, y, x].astype(np.float32) for z in ends for y in ends for x in ends]
    rough = float(np.median([_roughness(np.nan_to_num(corner)).mean() for corner in corners]))
    if rough < 0.15 * usual or np.median(corners) < zero + 0.4 * usual:
        return None
    from scipy import ndimage

    values = np.nan_to_num(
        np.array(sample, np.float32, order="C"), nan=zero, posinf=zero, neginf=zero
    )
    around = ndimage.uniform_filter(np.minimum(_roughness(np.pad(values, 1, "reflect")), rough), 3)
    values[around > 0.4 * rough] = zero
    return values
