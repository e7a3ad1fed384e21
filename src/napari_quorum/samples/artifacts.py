"""What a scanner does to an image: a smooth gain, and Rician noise."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from napari_quorum.core.arrays import Floats
from napari_quorum.parameters import Parameter

LEVEL = Parameter(0.0, "A noise level.", float, low=0)
_STRENGTH = Parameter(0.0, "The span of a gain field.", float, low=0, high=1.9)
_WAVES = 3


def smooth_gain(
    shape: Sequence[int], strength: float, *, mask: ArrayLike | None = None, seed: int = 0
) -> Floats:
    """A random field that spans 1 ± ``strength``/2 inside ``mask``, as float32.

    This is BrainWeb's convention: its 20% non-uniformity is a ``strength`` of 0.2. The field is a
    sum of plane waves, none shorter than the image.
    """
    strength = _STRENGTH.check("The gain's strength", strength)
    rng = np.random.default_rng(seed)
    axes = np.ix_(*(np.linspace(0, 1, n, dtype=np.float32) for n in shape))
    field = np.zeros(shape, np.float32)
    for _ in range(_WAVES):
        direction = rng.normal(size=len(shape))
        cycles = (direction / np.linalg.norm(direction) * rng.uniform(0.3, 0.9)).tolist()
        turns = sum(k * axis for k, axis in zip(cycles, axes, strict=True)) + rng.random()
        field += np.cos(2 * np.pi * turns)
    inside = field if mask is None else field[np.asarray(mask, bool)]
    if inside.size == 0 or np.ptp(inside) == 0:
        return np.ones(shape, np.float32)
    field = (field - inside.min()) / np.ptp(inside) - 0.5
    # The field runs on outside the mask, where it must stay a gain.
    return np.asarray(np.maximum(1 + strength * field, 0.05), np.float32)


def add_gain(
    image: ArrayLike, strength: float, *, mask: ArrayLike | None = None, seed: int = 0
) -> Floats:
    """``image`` times `smooth_gain`, as float32."""
    gain = smooth_gain(np.shape(image), strength, mask=mask, seed=seed)
    gain *= np.asarray(image, np.float32)
    return gain


def add_rician_noise(
    image: ArrayLike, sigma: float, *, mask: ArrayLike | None = None, seed: int = 0
) -> Floats:
    """The magnitude of ``image`` plus complex Gaussian noise, as float32.

    ``sigma`` is in the image's units; BrainWeb's 3% is 0.03 times the brightest tissue. Noise
    already in the image adds in quadrature. Voxels outside ``mask`` stay as they are.
    """
    sigma = LEVEL.check("The noise level", sigma)
    noisy = np.array(image, np.float32)
    where = ... if mask is None else np.asarray(mask, bool)
    signal = noisy[where]
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *signal.shape), np.float32)
    noisy[where] = np.hypot(signal + sigma * real, sigma * imaginary)
    return noisy
