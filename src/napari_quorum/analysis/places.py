"""The places worth a visit: where the most tissue is likely to be wrong."""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from napari_quorum.anatomy.structures import WM, structure_table
from napari_quorum.core.arrays import Floats, Integers, Labels, Mask
from napari_quorum.core.blocks import map_blocks, memory_order
from napari_quorum.core.boxes import Block, Box
from napari_quorum.core.chunks import compute
from napari_quorum.ensemble.diversity import CORRECTED
from napari_quorum.results.run import Run

_CELLS, _LEAST_CELL = 56, 2
"""Doubt is summed over cells, about this many along the image's longest side."""
_RADIUS = 2.5
"""Of a place, in cells: about 10 mm in a head."""
_FLUID = 0.1
"""The weight of a dispute between CSF and GM. Experts' protocols differ all along that border."""


class Place(NamedTuple):
    """The disputed voxels around a peak of doubt."""

    name: str
    """The structure that holds most of them, or else the classes in dispute."""
    voxel: tuple[int, ...]
    """The index of the one nearest to the peak."""
    mm: tuple[float, ...] | None
    """Its scanner coordinates: right, anterior and superior."""
    voxels: int
    ml: float
    """NaN where the voxel size is not known, as is the next."""
    wrong_ml: float
    """Its volume, weighted by the share of members that dissent. Places are ranked by this."""
    mean_diversity: float
    classes: tuple[str, ...]
    """The two answers with the most votes there, the leading one first."""
    votes: Mapping[str, str]
    """The class that each member gives most of it."""
    box: Box
    mask: Mask
    """Its voxels within the box."""


def find_places(result: Run, count: int = 20) -> list[Place]:
    """The ``count`` places with the most volume likely to be wrong, the worst first.

    Thin disputes line every boundary, so places go by how much doubt lies together. Corrected
    voxels are settled, and belong to none.
    """
    from scipy import ndimage

    spacing = np.array(result.grid.spacing or [1.0] * len(result.grid.shape))
    mm = max((spacing * result.grid.shape).max() / _CELLS, _LEAST_CELL * spacing.min())
    mm = min(mm, 4.0) if result.anatomy else mm
    cell = np.maximum(np.rint(mm / spacing), 1).astype(int)
    doubt, size = _doubt_by_cell(result, cell), cell * spacing / mm
    density = ndimage.gaussian_filter(doubt, 0.4 * _RADIUS / size, mode="constant")
    grids, places = np.ogrid[tuple(map(slice, doubt.shape))], list[tuple[float, Place]]()
    while len(places) < 2 * count and (density := density * (doubt > 0)).any():
        peak = np.array(np.unravel_index(density.argmax(), density.shape))
        away = sum(np.square((g - p) * s) for g, p, s in zip(grids, peak, size, strict=True))
        places.append(_describe(result, (peak + 0.5) * cell - 0.5, _RADIUS * mm / spacing))
        density[away < (2 * _RADIUS) ** 2] = 0
    return [place for _, place in sorted(places, key=lambda pair: -pair[0])[:count]]


def _doubt(votes: Labels, labels: Labels, in_brain: bool) -> Floats:
    """The share of the ``votes``, (members, voxels), that dissent from ``labels``."""
    dissent = (votes != labels).astype(np.float32)
    if in_brain:
        dissent[(votes != WM) & (labels != WM)] *= _FLUID
    return np.asarray(dissent.mean(axis=0))


def _doubt_by_cell(result: Run, cell: Integers) -> Floats:
    storage = memory_order(result.labels)._replace(backwards=())
    maps = [result.regions, result.labels, *(member.labels for member in result.members.values())]
    maps, cell = list(map(storage.apply, maps)), cell[[*storage.order]]
    shape = tuple(-(-np.array(maps[0].shape) // cell))
    function = partial(_sum_cells, cell=cell, shape=shape, in_brain=result.anatomy is not None)
    blocks = (32, 256, 256) if len(cell) == 3 else (1024, 1024)
    _, summed = map_blocks(function, maps, [], shape=blocks, halo=[0] * len(cell), merge=sum)
    return np.asarray(storage.undo(compute(summed)[0]))


def _sum_cells(block: Block, cell: Integers, shape: tuple[int, ...], in_brain: bool) -> Floats:
    regions, labels, *votes = block.inputs
    at = np.unravel_index(np.flatnonzero((regions > 1) & (regions != CORRECTED)), regions.shape)
    doubt = _doubt(np.array([own[at] for own in votes]), labels[at], in_brain)
    cells = [(along + start) // n for along, start, n in zip(at, block.origin, cell, strict=True)]
    sums = np.bincount(np.ravel_multi_index(cells, shape), doubt, math.prod(shape))
    return sums.reshape(shape).astype(float)


def _describe(result: Run, middle: Floats, radii: Floats) -> tuple[float, Place]:
    """The voxels likely to be wrong around ``middle``, and the place."""
    grid, names = result.grid, ("background", *result.class_names)
    ends = np.clip([np.ceil(middle - radii), np.floor(middle + radii) + 1], 0, grid.shape).astype(
        int
    )
    box = tuple(slice(int(a), int(b)) for a, b in ends.T)
    maps = [result.regions, result.diversity, result.labels, result.structures]
    maps += [member.labels for member in result.members.values()]
    regions, diversity, labels, codes, *votes = compute(*(m if m is None else m[box] for m in maps))
    away = sum(np.square((g - m) / r) for g, m, r in zip(np.ogrid[box], middle, radii, strict=True))
    mask = (away <= 1) & (regions > 1) & (regions != CORRECTED)
    points, cast = np.argwhere(mask) + ends[0], np.array(votes)[:, mask]
    leading = np.argsort(-np.bincount(cast.ravel(), minlength=2), kind="stable")[:2]
    classes = tuple(names[label] for label in leading)
    offsets = (points - middle) / radii
    voxel = tuple(points[np.square(offsets).sum(axis=1).argmin()].tolist())
    ml = len(points) * (grid.voxel_ml or math.nan)
    wrong = float(_doubt(cast, labels[mask], result.anatomy is not None).sum())
    return wrong, Place(
        name=" or ".join(classes)
        if codes is None
        else _name(codes[mask], classes, result.sides_known),
        voxel=voxel,
        mm=None
        if grid.affine is None
        else tuple((grid.affine @ [*(*voxel, 0)[:3], 1])[:3].tolist()),
        voxels=len(points),
        ml=ml,
        wrong_ml=ml * wrong / len(points),
        mean_diversity=float(diversity[mask].mean(dtype=float)),
        classes=classes,
        votes={
            name: names[np.bincount(own).argmax()]
            for name, own in zip(result.members, cast, strict=True)
        },
        box=box,
        mask=mask,
    )


def _name(codes: Integers, classes: tuple[str, ...], sides_known: bool) -> str:
    """White matter and outer CSF border on everything, so their neighbour says more."""
    counts = np.bincount(codes, minlength=256).astype(float)
    counts[0], counts[[2, 41, 24]] = 0, counts[[2, 41, 24]] / 4
    return (
        structure_table(sides_known)[int(counts.argmax())].title
        if counts.any()
        else " or ".join(classes)
    )
