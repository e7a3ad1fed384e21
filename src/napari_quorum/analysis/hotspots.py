"""The largest connected unhealthy regions: where to look first."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_quorum.analysis.whole import whole
from napari_quorum.core.arrays import Array, Labels, Mask
from napari_quorum.core.boxes import Box
from napari_quorum.core.chunks import compute
from napari_quorum.ensemble.diversity import UNHEALTHY
from napari_quorum.results.run import Run


class Hotspot(NamedTuple):
    """Unhealthy voxels that share faces."""

    voxels: int
    ml: float
    """NaN where the voxel size is not known."""
    mean_diversity: float
    classes: tuple[str, ...]
    """The two answers with the most votes there, the leading one first."""
    voxel: tuple[int, ...]
    """The index of its voxel nearest to its centre. The centre of a shell would lie outside it."""


def find_hotspots(result: Run, count: int = 20) -> list[Hotspot]:
    """The ``count`` largest unhealthy regions, largest first."""
    (regions,) = whole("Ranking the unhealthy regions", [result.regions])
    return [_describe(result, box, inside) for box, inside in _largest(regions, count)]


def largest_regions(regions: Labels, count: int) -> Mask:
    """Where the ``count`` largest unhealthy regions of a map of regions lie."""
    mask = np.zeros_like(regions, bool)
    for box, inside in _largest(regions, count):
        mask[box] |= inside
    return mask


def _largest(regions: Labels, count: int) -> Iterator[tuple[Box, Mask]]:
    """The box of each region, and its voxels in that box."""
    unhealthy = np.ascontiguousarray(regions == UNHEALTHY)
    numbers = ndimage.label(unhealthy)[0]
    boxes, sizes = ndimage.find_objects(numbers), np.bincount(numbers[unhealthy], minlength=1)[1:]
    for i in np.argsort(-sizes, kind="stable")[:count]:
        yield boxes[i], numbers[boxes[i]] == i + 1


def _describe(result: Run, box: Box, inside: Mask) -> Hotspot:
    maps: list[Array] = [result.diversity, *(member.labels for member in result.members.values())]
    diversity, *votes = (crop[inside] for crop in compute(*(each[box] for each in maps)))
    support = np.bincount(np.concatenate(votes))
    names = ("background", *result.class_names)
    points = np.argwhere(inside) + [side.start for side in box]
    offsets = (points - points.mean(axis=0)) * (result.grid.spacing or 1)
    return Hotspot(
        voxels=len(points),
        ml=len(points) * (result.grid.voxel_ml or math.nan),
        mean_diversity=float(diversity.mean(dtype=float)),
        classes=tuple(names[label] for label in np.argsort(-support, kind="stable")[:2]),
        voxel=tuple(points[np.square(offsets).sum(axis=1).argmin()].tolist()),
    )
