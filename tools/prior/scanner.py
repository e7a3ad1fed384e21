"""What a scanner and a processing pipeline do to an image."""

import numpy as np
from grid import AXES, SHAPE, VOXEL_MM, distance_from, height_along, random_field
from materials import IS_TISSUE
from scipy import ndimage

CHANCES = {
    "strong bias field": 0.12,
    "thick slices": 0.42,
    "blur": 0.3,
    "sharpening": 0.15,
    "ghost": 0.08,
    "uneven slices": 0.1,
    "noisy air": 0.03,
    "stripped": 0.33,
    "short stack": 0.3,
    "defaced": 0.08,
}


def random_faults(rng):
    """A random set of the keys of `CHANCES`."""
    return {name for name, chance in CHANCES.items() if rng.random() < chance}


def acquire(rng, image, faults):
    """Add a bias field, the limits of resolution, artefacts and noise."""
    u = rng.uniform
    log_bias = u(0, 0.15) * random_field(rng, u(50, 110))
    if "strong bias field" in faults:  # an array coil brightens the rim, and 7 T the centre
        log_bias += u(-1, 0.8) * (distance_from(rng.normal(0, 10, 3)) / 80).clip(0, 1.2) ** 2
    image = image * np.exp(log_bias)
    if "ghost" in faults:
        image += u(0, 0.1) * np.roll(image, rng.integers(8, 48), rng.integers(2))
    if "noisy air" in faults:  # as in MP2RAGE
        image += (image < 0.12) * (u(0.3, 0.7) + u(0.05, 0.25) * _white_noise(rng))
    image = np.abs(image + 0.08 * u() ** 2 * _white_noise(rng))
    slice_axis = rng.choice(3, p=(0.17, 0.15, 0.68))
    side = u(0, 0.22) * ("blur" in faults) - u(0, 0.12) * ("sharpening" in faults)
    for axis, size in enumerate(SHAPE):
        matrix = np.eye(size) * (1 - 2 * side) + side * (np.eye(size, k=1) + np.eye(size, k=-1))
        if axis == slice_axis and "thick slices" in faults:
            matrix = _thick_slices(rng, size, "uneven slices" in faults)
        image = np.tensordot(image, matrix.astype(np.float32), (0, 1))
    return image.clip(0) ** float(np.exp(rng.normal(0, 0.1)))


def _white_noise(rng):
    return rng.standard_normal(SHAPE, np.float32)


def _thick_slices(rng, size, is_uneven):
    """The matrix that averages voxels into slices, maybe with gaps, and interpolates them back."""
    step = rng.uniform(2.4, 8) / VOXEL_MM
    centres = np.arange(rng.uniform(-step, 0), size + step, step)
    apart = abs(np.arange(size) - centres[:, None])
    average = np.clip(step * rng.uniform(0.3, 0.55) + 0.5 - apart, 1e-9, 1)
    average /= average.sum(axis=1, keepdims=True)
    average *= np.exp(rng.normal(0, 0.04 * is_uneven, (len(centres), 1)))
    is_nearest = rng.random() < 0.25
    back = (step / 2 + 0.5 - apart if is_nearest else 1 - apart / step).clip(0, 1)
    return (back / back.sum(axis=0)).T @ average


def kept_region(rng, patient, faults):
    """The mask of the voxels that the field of view, defacing and skull stripping leave."""
    u, kept = rng.uniform, np.ones(SHAPE, bool)
    if "stripped" in faults:
        error = u(0, 1.2) * random_field(rng, 25)
        if rng.random() < 0.55:  # along the brain
            tissue = ndimage.uniform_filter(patient.where(IS_TISSUE).astype(np.float32), 3)
            kept = (tissue + 0.05 * error > u(0.05, 0.45)) | (patient.depth > u(9, 20))
            kept |= patient.to_ventricle < 2
        else:  # along the skull
            kept = patient.depth + error > u(-3.5, 2.5)
    if "short stack" in faults:
        axis = rng.choice(3, p=(0.15, 0.1, 0.75))
        height = height_along(np.eye(3)[axis] + rng.normal(0, 0.08, 3))
        end = float(AXES[axis].max())
        lost = u(0, 1, 2) ** 2 * (55, 40)
        kept &= (height > lost[0] - end) & (height < end - lost[1])
    if "defaced" in faults:
        kept &= height_along(rng.normal((0, 0.75, -0.65), 0.1)) < u(45, 85)
    return kept
