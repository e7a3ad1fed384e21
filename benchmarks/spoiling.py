"""Ways in which a scan goes wrong. Each takes canonical voxels, and gives them and any mask."""

import numpy as np
from scipy import fft, ndimage

from napari_quorum import samples


def noise(share):
    """Rician, as a share of the white matter's signal."""

    def spoil(image, labels, spacing):
        return samples.add_rician_noise(image, share * np.median(image[labels == 3])), None

    return spoil


def ghost(share, shift, axis):
    """A copy, shifted by a share of the field of view."""

    def spoil(image, labels, spacing):
        return image + share * np.roll(image, round(shift * image.shape[axis]), axis), None

    return spoil


def motion(share, mm):
    """The head lies elsewhere while a share of the lines of k-space are read."""

    def spoil(image, labels, spacing):
        moved = np.random.default_rng(0).random(image.shape[1]) < share
        moved[:3] = moved[-2:] = False
        still, shifted = (
            fft.fft(np.roll(image, round(n / spacing[2]), 2), axis=1) for n in (0, mm)
        )
        return abs(fft.ifft(np.where(moved[:, None], shifted, still), axis=1)), None

    return spoil


def blur(mm):
    def spoil(image, labels, spacing):
        return ndimage.gaussian_filter(image, mm / np.array(spacing)), None

    return spoil


def _beyond(labels, share, axis):
    """The first slice beyond which that share of the brain lies."""
    counts = (labels > 1).sum(axis=tuple({0, 1, 2} - {axis})).cumsum()
    return int(np.searchsorted(counts, (1 - share) * counts[-1]))


def cut(share):
    """The field of view ends below the top of the brain."""
    return lambda image, labels, spacing: (image[: _beyond(labels, share, 0)], None)


def blanked(share):
    """The front of the brain is filled with zeros."""

    def spoil(image, labels, spacing):
        return image * (np.arange(image.shape[1]) < _beyond(labels, share, 1))[:, None], None

    return spoil


def band(factor, count, axis):
    """Some slices through the middle of the brain are darker or brighter."""

    def spoil(image, labels, spacing):
        image, start = image.copy(), _beyond(labels, 0.4, axis)
        np.moveaxis(image, axis, 0)[start : start + count] *= factor
        return image, None

    return spoil


def mask(grown=0, shifted=0):
    """The right mask, grown or shrunk, and shifted to the side, in mm."""

    def spoil(image, labels, spacing):
        inside = np.roll(labels > 0, round(shifted / spacing[2]), 2)
        if grown:
            far = ndimage.distance_transform_edt(inside == (grown < 0), spacing) > abs(grown)
            inside = far == (grown < 0)
        return image, inside

    return spoil


def as_t2(image, labels, spacing):
    """The brain's order of brightness turned over."""
    return np.where(labels > 0, (1.5 * np.median(image[labels == 3]) - image).clip(0), image), None


SPOILS = {
    "noise-4": noise(0.04),
    "noise-10": noise(0.1),
    "ghost-8": ghost(0.08, 1 / 2, 1),
    "ghost-25": ghost(0.25, 1 / 7, 2),
    "motion-15": motion(0.15, 6),
    "motion-30": motion(0.3, 4),
    "blur-1": blur(1),
    "blur-2": blur(2),
    "cut-4": cut(0.04),
    "cut-25": cut(0.25),
    "blanked-3": blanked(0.03),
    "blanked-6": blanked(0.06),
    "slices-30": band(0.3, 4, 0),
    "slices-80": band(0.8, 2, 1),
    "slices-140": band(1.4, 1, 2),
    "mask-tight": mask(grown=-5),
    "mask-loose": mask(grown=8),
    "mask-shifted-5": mask(shifted=5),
    "mask-shifted-10": mask(shifted=10),
    "contrast": as_t2,
}
"""By name, which gives the strength in % or mm."""
