"""Phantoms drawn from formulas."""

from collections.abc import Sequence

import numpy as np

from napari_quorum.core.volume import Grid, Volume
from napari_quorum.parameters import Parameter
from napari_quorum.samples.artifacts import LEVEL, add_gain
from napari_quorum.samples.sample import Sample, acquire

_LENGTH = Parameter(0, "Voxels along an axis.", int, low=8, high=4096)
_SHARE = Parameter(0.0, "A share of the pixels.", float, low=0, high=1)

_LEVELS_2D = (0.1, 0.35, 0.6, 0.85)
_FIELD_OF_VIEW = (144.0, 180.0, 144.0)


def phantom_2d(
    size: int = 256,
    *,
    noise: float = 0.06,
    salt_and_pepper: float = 0.02,
    sinusoid: float = 0.05,
    gain: float = 0.0,
    seed: int = 0,
) -> Sample:
    """Four classes at 0.1, 0.35, 0.6 and 0.85, under the three noises of Al-Taie 2015.

    ``noise`` is the Gaussian's σ, ``salt_and_pepper`` the share of pixels set to 0 or 1, and
    ``sinusoid`` the amplitude of four waves across the image. The background is class 1, so
    every pixel has a class.
    """
    size = _LENGTH.check("size", size)
    y, x = np.ix_(*[np.linspace(-1, 1, size)] * 2)
    radius, angle = np.hypot(x / 0.8, y / 0.92), np.arctan2(y, x)
    truth = np.ones((size, size), np.uint8)
    truth[radius < 1] = 2
    truth[radius < 0.84 + 0.05 * np.sin(11 * angle)] = 3
    truth[radius < 0.6 + 0.13 * np.sin(7 * angle)] = 4
    truth[np.hypot((np.abs(x) - 0.13) / 0.07, (y + 0.08) / 0.24) < 1] = 2
    for centre, extent in ((-0.16, 0.065), (0.0, 0.04), (0.11, 0.02)):
        truth[np.hypot(x - centre, y - 0.3) < extent] = 3

    rng = np.random.default_rng(seed)
    image = add_gain(np.take(_LEVELS_2D, truth - 1), gain, seed=seed)
    image += rng.normal(0, LEVEL.check("noise", noise), truth.shape)
    image += LEVEL.check("sinusoid", sinusoid) * np.sin(4 * np.pi * x)
    hit = rng.random(truth.shape) < _SHARE.check("salt_and_pepper", salt_and_pepper)
    image[hit] = rng.integers(2, size=hit.sum())
    grid = Grid(truth.shape)
    return Sample(Volume(image, grid, "phantom_2d"), Volume(truth, grid, "phantom_2d_truth"), 4)


def phantom_3d(
    shape: int | Sequence[int] = (72, 90, 72),
    *,
    noise: float = 0.05,
    gain: float = 0.2,
    seed: int = 0,
) -> Sample:
    """Three folded shells at 0.3, 0.7 and 1 on a zero background, with Rician noise and a gain.

    ``noise`` is the σ of the noise, and the gain spans 1 ± ``gain``/2. The axes run to right,
    anterior and superior over 144 x 180 x 144 mm, whatever the ``shape``. A dark ball lies on
    the phantom's left only, which tells a mirrored view from a true one.
    """
    if np.shape(shape) not in ((), (3,)):
        raise ValueError(f"shape must be one length or three, but it is {shape!r}.")
    lengths = tuple(_LENGTH.check("shape", n) for n in np.broadcast_to(shape, 3).tolist())
    x, y, z = np.ix_(*(np.linspace(-1, 1, n, dtype=np.float32) for n in lengths))
    radius = np.sqrt(x**2 + y**2 + z**2)
    gyroid = np.sin(9 * x) * np.cos(9 * y) + np.sin(9 * y) * np.cos(9 * z)
    gyroid += np.sin(9 * z) * np.cos(9 * x)
    truth = (radius < 0.94).astype(np.uint8)
    truth[radius < np.minimum(0.86 + 0.08 * gyroid, 0.89)] = 2
    truth[radius < 0.66 + 0.11 * gyroid] = 3
    truth[((np.abs(x) - 0.13) / 0.09) ** 2 + (y / 0.32) ** 2 + (z / 0.16) ** 2 < 1] = 1
    truth[(x + 0.4) ** 2 + (y - 0.2) ** 2 + z**2 < 0.11**2] = 1

    spacing = np.divide(_FIELD_OF_VIEW, lengths)
    affine = np.diag([*spacing, 1])
    affine[:3, 3] = (spacing - _FIELD_OF_VIEW) / 2
    grid = Grid(lengths, tuple(spacing.tolist()), affine)
    image = acquire(truth, [0.3, 0.7, 1.0], noise, gain, seed)
    return Sample(Volume(image, grid, "phantom_3d"), Volume(truth, grid, "phantom_3d_truth"), 3)
