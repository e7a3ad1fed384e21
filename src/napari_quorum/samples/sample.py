"""A sample, and the simulated scan of a map of tissues."""

from typing import NamedTuple

import numpy as np

from napari_quorum.core.arrays import Floats, Labels
from napari_quorum.core.volume import Volume
from napari_quorum.samples.artifacts import add_gain, add_rician_noise

_PARTIAL_VOLUME = 0.5
"""The blur between tissues, as a σ in voxels."""


class Sample(NamedTuple):
    """An image and its truth, on one grid."""

    image: Volume
    """float32."""
    truth: Volume
    """uint8: 0 outside, and 1..c by rising intensity."""
    n_classes: int


def acquire(tissues: Labels, levels: list[float], noise: float, gain: float, seed: int) -> Floats:
    """An MR image in which tissue i has ``levels[i - 1]``, and which is 0 where ``tissues`` is."""
    from scipy.ndimage import gaussian_filter

    inside = tissues > 0
    # The darkest tissue continues past the rim, so that the background does not bleed in.
    painted = np.array([levels[0], *levels], np.float32)[tissues]
    image = gaussian_filter(painted, _PARTIAL_VOLUME) * inside
    image = add_gain(image, gain, mask=inside, seed=seed)
    return add_rician_noise(image, noise, mask=inside, seed=seed)
