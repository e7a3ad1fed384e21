"""Faults of real scans, to be laid on any head.

Each case takes a `Subject` and gives another. Places and sizes are in mm about the brain's centre,
along superior, anterior and right.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from real_scans import Subject
from scipy import ndimage
from scipy.spatial.transform import Rotation

import napari_quorum as nq


def on_grid(name, image, spacing, tissues, structures=None):
    """A subject from arrays whose axes are said to run to superior, anterior and right."""
    affine = np.eye(4)
    affine[:3, :3] = np.diag(spacing)[::-1]
    scan = nq.Volume(image, nq.Grid(image.shape, tuple(spacing), affine), name)
    return Subject(name, scan, tissues, structures)


def upright(subject):
    """The subject in canonical axes, with float voxels. The cases expect this."""
    grid = subject.scan.grid
    image, *truths = (
        None if array is None else np.ascontiguousarray(grid.to_canonical(array))
        for array in (subject.scan.data.astype(np.float32), subject.tissues, subject.structures)
    )
    return on_grid(subject.name, image, grid.canonical_spacing, *truths)


def _with(subject, image, tissues=None):
    scan = replace(subject.scan, data=image.astype(np.float32))
    return subject._replace(scan=scan, tissues=subject.tissues if tissues is None else tissues)


def _distance(subject, centre=(0, 0, 0), radii=(1, 1, 1)):
    middle = ndimage.center_of_mass(subject.tissues > 1)
    axes = zip(np.indices(subject.tissues.shape, sparse=True), middle, subject.scan.spacing)  # noqa: B905
    offsets = [((index - at) * mm).astype(np.float32) for index, at, mm in axes]
    return np.sqrt(sum(((o - c) / r) ** 2 for o, c, r in zip(offsets, centre, radii, strict=True)))


def _level(subject, tissue, share=0.5):
    return np.quantile(subject.scan.data[subject.tissues == tissue], share)


def _noise(subject):
    return np.random.default_rng(5).standard_normal(subject.tissues.shape, np.float32)


def stripped(subject):
    """Zero beyond the brain and the CSF in its sulci."""
    near = ndimage.uniform_filter((subject.tissues > 0).astype(np.float32), 5) > 0.3
    return _with(subject, subject.scan.data * (near | (subject.tissues > 0)))


def gain(subject, centre, width, fold):
    """A bell of gain, ``fold`` times as high at its centre as far away."""
    bell = np.exp(-0.5 * (_distance(subject, centre) / width) ** 2)
    return _with(subject, subject.scan.data * (1 + (fold - 1) * bell))


def mass(subject, centre, radius, brightness):
    """A mottled tumour, some times as bright as WM. It is left out of the truth."""
    inside = (_distance(subject, centre) < radius) & (subject.tissues > 0)
    mottle = ndimage.uniform_filter(_noise(subject), 4)
    tumour = brightness * _level(subject, 3) * (1 + 0.08 * mottle / mottle.std())
    return _with(subject, np.where(inside, tumour, subject.scan.data), subject.tissues * ~inside)


def spikes(subject, share, brightness):
    """Single voxels far brighter than any tissue. They are left out of the truth."""
    hit = np.random.default_rng(6).random(subject.tissues.shape, np.float32) < share
    hit &= subject.scan.data != 0
    image = np.where(hit, brightness * _level(subject, 3), subject.scan.data)
    return _with(subject, image, subject.tissues * ~hit)


def cavity(subject, centre, radii):
    """Fluid in place of tissue."""
    brain = ndimage.maximum_filter(subject.tissues > 1, 3) & (subject.scan.data != 0)
    inside = (_distance(subject, centre, radii) < 1) & brain
    fluid = _level(subject, 1, 0.3) + 0.03 * _level(subject, 3) * _noise(subject)
    tissues = np.where(inside, 1, subject.tissues).astype(np.uint8)
    return _with(subject, np.where(inside, np.abs(fluid), subject.scan.data), tissues)


def ringing(subject):
    """Stripped, then moved to and fro by splines, which leaves a faint residue all around."""
    image = stripped(subject).scan.data
    for move in ((0.3, -0.5, 0.45), (-0.3, 0.5, -0.45)):
        image = ndimage.shift(image, move)
    return _with(subject, image)


def standardised(subject, keep_zeros):
    """Stripped and z-scored, over the brain alone or over the whole array."""
    image = stripped(subject).scan.data
    where = image != 0 if keep_zeros else np.ones(image.shape, bool)
    return _with(subject, where * (image - image[where].mean()) / image[where].std())


def salt_and_pepper(subject):
    """As in an MP2RAGE: where there is no signal, any value is as likely."""
    white = _level(subject, 3)
    dark = (ndimage.uniform_filter(subject.scan.data, 3) < 0.15 * white) & (subject.tissues == 0)
    noise = np.random.default_rng(7).random(dark.shape, np.float32) * 1.35 * white
    return _with(subject, np.where(dark, noise, subject.scan.data))


def noisy(subject, share):
    """Rician noise, as a share of WM."""
    sigma, noise = share * _level(subject, 3), _noise(subject)
    return _with(subject, np.hypot(subject.scan.data + sigma * noise, sigma * noise[::-1]))


def infant(subject, zoom):
    """A small stripped brain on T1, before myelin makes WM the brighter tissue."""
    near = ndimage.maximum_filter(subject.tissues > 0, 3)
    tissues = np.where(near, np.maximum(subject.tissues, 1), 0)
    image = ndimage.gaussian_filter(np.float32([0, 30, 100, 72])[tissues], 0.5)
    image = np.abs(image + 3 * _noise(subject)) * near
    spacing = np.multiply(subject.scan.spacing, zoom)
    return on_grid(subject.name, image, spacing, subject.tissues, subject.structures)


def _moved(subject, move, spacing=None):
    image = move(subject.scan.data, 1)
    truths = (a if a is None else move(a, 0) for a in (subject.tissues, subject.structures))
    return on_grid(subject.name, image, spacing or subject.scan.spacing, *truths)


def misfiled(subject, order, flips):
    """Stored in another axis order than the header states."""
    spacing = [subject.scan.spacing[axis] for axis in order]
    return _moved(subject, lambda array, _: np.flip(array.transpose(order), flips), spacing)


def tilted(subject, degrees):
    """Turned about an axis, by the length of ``degrees``."""
    mm = np.array(subject.scan.spacing)
    matrix = Rotation.from_rotvec(degrees, degrees=True).as_matrix() * mm / mm[:, None]
    middle = np.array(ndimage.center_of_mass(subject.tissues > 1))
    offset = middle - matrix @ (middle + 12)
    shape = np.add(subject.tissues.shape, 24)
    return _moved(subject, lambda a, n: ndimage.affine_transform(a, matrix, offset, shape, order=n))


def thick(subject, axis, count):
    """Each ``count`` slices made one."""

    def merge(array, order):
        array = ndimage.uniform_filter1d(array, count, axis) if order else array
        return array.take(range(count // 2, array.shape[axis], count), axis)

    spacing = [mm * (count if i == axis else 1) for i, mm in enumerate(subject.scan.spacing)]
    return _moved(subject, merge, spacing)


def cut_short(subject, low, high):
    """A field of view between two heights."""
    middle = ndimage.center_of_mass(subject.tissues > 1)[0]
    start, stop = (max(round(middle + mm / subject.scan.spacing[0]), 0) for mm in (low, high))
    return _moved(subject, lambda array, _: array[start:stop])


CASES = {
    "Clean": lambda subject: subject,
    "Stripped": stripped,
    "Centre 3 times as bright": partial(gain, centre=(-5, 5, 0), width=38, fold=3),
    "Rim 2.5 times as bright": partial(gain, centre=(0, 0, 0), width=45, fold=0.35),
    "Surface coil behind": partial(gain, centre=(10, -110, 20), width=70, fold=3.5),
    "Mass of 45 mL": partial(mass, centre=(22, 18, 28), radius=22, brightness=1.8),
    "Faint deep mass": partial(mass, centre=(5, -25, -25), radius=17, brightness=1.5),
    "Hot voxels": partial(spikes, share=0.01, brightness=30),
    "Cavity": partial(cavity, centre=(15, 10, 48), radii=(32, 45, 28)),
    "Spline residue": ringing,
    "Z-scored": partial(standardised, keep_zeros=False),
    "Z-scored in the brain": partial(standardised, keep_zeros=True),
    "MP2RAGE background": salt_and_pepper,
    "Noise of 6%": partial(noisy, share=0.06),
    "Stripped, then noise": lambda subject: noisy(stripped(subject), 0.04),
    "Infant": partial(infant, zoom=0.66),
    "Coronal, filed as axial": partial(misfiled, order=(1, 0, 2), flips=(0,)),
    "Back to front": partial(misfiled, order=(0, 1, 2), flips=(1, 2)),
    "Nodding 30°": partial(tilted, degrees=(0, 0, 30)),
    "Turned 30° askew": partial(tilted, degrees=(20, -20, -10)),
    "Slices of 5 mm": partial(thick, axis=0, count=5),
    "Cut at the midbrain": partial(cut_short, low=-25, high=200),
    "Crown cut off": partial(cut_short, low=-200, high=30),
}
