"""What a scanner and a processing pipeline do to an image."""

import numpy as np
from grid import (
    SHAPE,
    VOXEL_MM,
    distance_from,
    height_along,
    random_field,
    random_place,
    white_noise,
)
from materials import CLASS_OF, IS_TISSUE
from materials import Material as M
from scipy import ndimage

CHANCES = {
    "strong bias field": 0.12,
    "thick slices": 0.4,
    "blur": 0.3,
    "sharpening": 0.15,
    "ghost": 0.1,
    "uneven slices": 0.1,
    "noisy air": 0.03,
    "saturated": 0.1,
    "wrong zero": 0.12,
    "stripped": 0.33,
    "short stack": 0.28,
    "defaced": 0.08,
    "part erased": 0.03,
    "cerebrum only": 0.06,
}
_HALF_BRAIN_MM = np.array([(-78, 78), (-94, 94), (-88, 74)])
"""Along each axis, the ends of the box that just holds a brain, from its centre."""
_BESIDE_AIR = {
    (0, 45, -18): (-1, -0.2),
    (0, 80, 5): (0.2, 1.5),
    (55, -5, -30): (0.2, 1.5),
    (-55, -5, -30): (0.2, 1.5),
}
"""By place, the range of the gain in signal that the distortion of a diffusion image causes."""
_IS_CEREBRUM = IS_TISSUE & ~np.isin(CLASS_OF, (M.cerebellum, M.arbor, M.brainstem))


def random_faults(rng):
    """A random set of the keys of `CHANCES`."""
    return {name for name, chance in CHANCES.items() if rng.random() < chance}


def acquire(rng, image, faults):
    """Add a bias field, the limits of resolution, artefacts and noise."""
    u = rng.uniform
    log_bias = u(0, 0.17) * random_field(rng, u(40, 110))
    if "strong bias field" in faults:  # an array coil brightens the rim, and 7 T the centre
        log_bias += u(-1.1, 0.8) * (distance_from(rng.normal(0, 10, 3)) / 80).clip(0, 1.2) ** 2
        log_bias += u(0, 0.005) * height_along(rng.normal(size=3))
    image = image * np.exp(log_bias * ("calibrated" not in faults))
    if "ghost" in faults:
        image += u(0, 0.12) * np.roll(image, int(2 + 46 * u() ** 2), rng.integers(2))
    if "noisy air" in faults:  # as in MP2RAGE
        image += (image < u(0.08, 0.2)) * (u(0.3, 0.7) + u(0.05, 0.25) * white_noise(rng))
    noise = 0.09 * u() ** 2
    image = np.sqrt((image + noise * white_noise(rng)) ** 2 + u(0, 4) * noise**2)
    slice_axis = rng.choice(3, p=(0.17, 0.15, 0.68))
    side = u(0, 0.25) * ("blur" in faults) - u(0, 0.12) * ("sharpening" in faults)
    for axis, size in enumerate(SHAPE):
        own = side * u(0.6, 1.1)
        matrix = np.eye(size) * (1 - 2 * own) + own * (np.eye(size, k=1) + np.eye(size, k=-1))
        if axis == slice_axis and "thick slices" in faults:
            matrix = _thick_slices(rng, size, "uneven slices" in faults) @ matrix
        image = np.tensordot(image, matrix.astype(np.float32), (0, 1))
    return image.clip(0)


def rescale(rng, image, inside, faults):
    """Move the zero or the top of the range, as a program does that normalises intensities."""
    if len(brain := image[::3, ::3, ::3][inside[::3, ::3, ::3]]):
        darkest, brightest = np.percentile(brain, (1, 98)).tolist()
        if "wrong zero" in faults:
            image = (image - darkest * rng.uniform(0, 1)).clip(0)
        if "saturated" in faults:
            image = np.minimum(image, brightest * rng.uniform(0.9, 1.4))
    return image


def distort(rng, image, patient):
    """Echo-planar imaging loses signal beside the air in the skull's base, and piles it up."""
    image = image.copy()
    for place, gains in _BESIDE_AIR.items():
        near = np.exp(-0.5 * (distance_from(rng.normal(place, 5)) / rng.uniform(5, 18)) ** 2)
        image *= 1 + rng.uniform(*gains) * near * (1 - patient.depth / 20).clip(0, 1)
    return image


def _thick_slices(rng, size, is_uneven):
    """The matrix that averages voxels into slices, maybe with gaps, and interpolates them back."""
    step = rng.uniform(2.4, 8) / VOXEL_MM
    centres = np.arange(rng.uniform(-step, 0), size + step, step)
    apart = abs(np.arange(size) - centres[:, None])
    average = np.clip(step * rng.uniform(0.3, 0.55) + 0.5 - apart, 1e-9, 1)
    average /= average.sum(axis=1, keepdims=True)
    average *= np.exp(rng.normal(0, 0.04 * is_uneven, (len(centres), 1)))
    is_nearest = rng.random() < 0.2
    back = (step / 2 + 0.5 - apart if is_nearest else 1 - apart / step).clip(0, 1)
    return (back / back.sum(axis=0)).T @ average


def left_by_stripping(rng, patient):
    """The share of each voxel that skull stripping leaves."""
    u = rng.uniform
    error = u(0, 1.2) * random_field(rng, 25)
    if rng.random() < 0.4:  # along the skull
        return ((patient.depth + error - u(-3.5, 2.5)) / u(1, 3) + 0.5).clip(0, 1)
    tissue = IS_TISSUE[patient.samples[..., 0]].astype(np.float32)
    tissue = ndimage.uniform_filter(tissue, rng.choice((3, 5), p=(0.7, 0.3))) + 0.05 * error
    kept = ((tissue - u(0.08, 0.45)) / u(0.1, 0.4) + 0.5).clip(0, 1)
    return np.maximum(kept, (patient.depth > u(7, 20)) | (patient.to_ventricle < 2))


def in_view(rng, patient, centre, size, faults):
    """The mask of the voxels that the field of view and defacing leave.

    The brain lies at `centre` on the grid, and has `size` times its usual length there.
    """
    u = rng.uniform

    def height(direction):
        direction = direction / np.linalg.norm(direction)
        return (height_along(direction) - float(direction @ centre)) / size

    room = u(5, 60, (3, 2))
    room[2, 0] *= 2  # for the neck
    if "short stack" in faults:
        room[rng.choice(3, p=(0.15, 0.1, 0.75))] = -(u(0, 1, 2) ** 2) * (55, 40)
    kept = np.ones(SHAPE, bool)
    for axis, (low, high) in enumerate(_HALF_BRAIN_MM + room * (-1, 1)):
        along = height(np.eye(3)[axis] + rng.normal(0, 0.08, 3) * (u() < 0.4))
        kept &= (along > low) & (along < high)
    if "defaced" in faults:
        kept &= height(rng.normal((0, 0.75, -0.65), 0.1)) < u(35, 85)
    if "part erased" in faults:  # as by a wrong mask
        place = random_place(rng, (patient.depth > 0) & (patient.depth < 8))
        kept &= distance_from(place) + 4 * random_field(rng, 25) > size * u(15, 45)
    if {"cerebrum only", "stripped"} <= faults:
        materials = patient.samples[..., 0]
        others = IS_TISSUE[materials] & ~_IS_CEREBRUM[materials]
        cerebrum, others = (_blurred(mask) for mask in (_IS_CEREBRUM[materials], others))
        kept &= cerebrum >= others
    return kept


def _blurred(mask):
    return ndimage.uniform_filter(mask.astype(np.float32), 5).round(3)
