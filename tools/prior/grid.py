"""The network's grid, and random fields on it."""

from functools import cache

import numpy as np

SHAPE, VOXEL_MM = (80, 96, 80), 2
AXES = np.meshgrid(
    *((np.arange(n, dtype=np.float32) - (n - 1) / 2) * VOXEL_MM for n in SHAPE),
    indexing="ij",
    sparse=True,
)
"""The place of each voxel in mm from the grid's centre, as three arrays that broadcast."""


@cache
def _interpolation(nodes, size):
    apart = np.linspace(0, nodes - 1, size) - np.arange(nodes)[:, None]
    weights = np.exp(-0.5 * (apart / 0.6) ** 2)
    return (weights / np.linalg.norm(weights, axis=0)).astype(np.float32)


def random_field(rng, mm):
    """A smooth field of variance 1, whose random values lie about `mm` apart."""
    field = rng.standard_normal([round(n * VOXEL_MM / mm) + 2 for n in SHAPE], np.float32)
    for size in SHAPE:
        field = np.tensordot(field, _interpolation(len(field), size), (0, 0))
    return field


def offsets_from(centre):
    """Each voxel's offset from a place, in mm, as three arrays that broadcast."""
    return [axis - float(at) for axis, at in zip(AXES, centre, strict=True)]


def distance_from(centre, stretch=(1, 1, 1)):
    """Each voxel's distance from a place, in mm. `stretch` turns spheres into ellipsoids."""
    pairs = zip(offsets_from(centre), stretch, strict=True)
    return np.sqrt(sum((offset / float(by)) ** 2 for offset, by in pairs))


def height_along(direction):
    """Each voxel's place along a direction, in mm."""
    unit = np.asarray(direction) / np.linalg.norm(direction)
    return sum(axis * float(part) for axis, part in zip(AXES, unit, strict=True))


def random_place(rng, mask):
    """The place in mm of a random voxel of a mask, or the centre if it has none."""
    if not len(voxels := np.flatnonzero(mask)):
        return np.zeros(3)
    index = np.unravel_index(rng.choice(voxels), SHAPE)
    return (np.array(index) - (np.array(SHAPE) - 1) / 2) * VOXEL_MM


def white_noise(rng):
    """Independent values of variance 1. A random part of one long row is quicker than new ones."""
    row, size = _noise_row(), np.prod(SHAPE)
    return row[rng.integers(len(row) - size) :][:size].reshape(SHAPE)


@cache
def _noise_row():
    return np.random.default_rng(0).standard_normal(8 * np.prod(SHAPE), np.float32)
