"""The coil's gain, from how far tissue of a known kind lies from its usual brightness."""

import numpy as np

from napari_quorum.anatomy.raster import Raster
from napari_quorum.core.arrays import Floats


def smooth_fit(sums: Raster, sigma: float, passes: int) -> Floats:
    """A smooth field through weighted values; ``sums`` holds w x, then w.

    One weighted blur flattens a peak and the slope at the rim. Each further pass adds the blur of
    what is still left.
    """
    total, weight = sums.values
    reach = Raster(weight, sums.axes).blurred(sigma).values
    reach += 2e-3 * reach.max() + 1e-20
    field: Floats = np.full_like(total, total.sum() / (weight.sum() + 1e-20))
    for _ in range(passes):
        field += Raster(total - weight * field, sums.axes).blurred(sigma).values / reach
    return field
