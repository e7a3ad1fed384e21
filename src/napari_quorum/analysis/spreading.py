"""Spread a user's brush marks to the similar voxels around them.

This is seeded region growing. A mark spreads step by step to touching voxels that have the label
which it replaces. It passes no other mark and no earlier correction. It takes a voxel if::

    (distance / reach)² + (intensity difference / limit)² ≤ 1

Both the distance and the difference are measured from the mark. So a mark spreads farthest
through voxels that look just like it.
"""

import copy
import statistics
from collections.abc import Sequence

import numpy as np

from napari_quorum.core.arrays import Array, Floats, Integers, Labels
from napari_quorum.core.boxes import grow
from napari_quorum.core.chunks import compute
from napari_quorum.core.volume import Grid
from napari_quorum.parameters import Parameter
from napari_quorum.results.corrections import ERASE
from napari_quorum.results.run import Run

REACH = Parameter(3.0, "How far a mark spreads, in mm. With 0, it does not spread.", float, 0, 15)

_SIMILARITY = 0.25
"""The limit on the intensity difference, as a fraction of the smallest gap between two centres."""
_DIRECTION_FACTOR = 2
"""The limit is this many times larger towards the mark's class, and smaller away from it."""
_UNANIMOUS_REACH = 0.6
"""A mark on a disputed voxel spreads into unanimous voxels by only this fraction of the reach."""
_OWN_WEIGHT = 0.6
"""A voxel's weight when its intensity is averaged with its neighbours', to reduce the noise."""


def default_reach(grid: Grid) -> float:
    """Get the default reach in mm, which is the length of three voxels."""
    return min(REACH.default * statistics.geometric_mean(grid.spacing or [1.0]), REACH.high)


def spread_marks(result: Run, marks: Array, reach: float, image: Array | None) -> Array:
    """Add ``marks`` to a copy of the result's corrections, and spread them up to ``reach`` mm."""
    where = np.array(compute(*_nonzero(marks)))
    spacing = np.array(result.grid.spacing or [1.0] * marks.ndim)
    earlier = result.corrections
    corrections = np.zeros_like(result.labels) if earlier is None else copy.copy(earlier)
    if where.size == 0:
        return corrections
    around = tuple(slice(along.min(), along.max() + 1) for along in where)
    # The margin of 2 holds the neighbours that are averaged into a voxel's intensity.
    box = grow(around, np.ceil(reach / spacing).astype(int) + 2)
    scan = result.labels if image is None else image  # without a scan, intensities have no effect
    maps = marks, corrections, result.labels, result.diversity, scan
    painted, corrected, labels, diversity, values = compute(*(each[box] for each in maps))
    seeds = where - np.array([part.start for part in box])[:, None]
    classes = painted[*seeds]
    if len(wrong := classes[~np.isin(classes, [*range(1, result.n_classes + 1), ERASE])]):
        raise ValueError(
            f"The marks hold the value {wrong[0]:g}. Use class numbers from 1 to "
            f"{result.n_classes}, or {ERASE} to take a voxel out of the mask."
        )
    corrected = corrected.copy()
    corrected[*seeds] = classes
    is_change = np.where(classes == ERASE, 0, classes) != labels[*seeds]
    if reach and is_change.any():
        seeds, step = seeds[:, is_change], spacing / max(reach, 1e-3)
        limits = _limits(result, values, labels[*seeds], corrected[*seeds])
        limits += np.inf if image is None else 1e-30
        _flood(corrected, seeds, labels, diversity, values, limits, step)
    corrections[box] = corrected
    return corrections


def _nonzero(marks: Array) -> Sequence[Array]:
    """Do as `np.nonzero` does, but faster for a few marks, by first finding the planes with any."""
    if not isinstance(marks, np.ndarray):
        return tuple(np.nonzero(marks))
    planes = np.flatnonzero(marks.any(axis=tuple(range(1, marks.ndim))))
    first, *others = np.nonzero(marks[planes])
    return planes[first], *others


def _limits(result: Run, values: Floats, old: Labels, new: Labels) -> Floats:
    """Compute how much darker and how much brighter than each mark a voxel may be, as (2, marks).

    ``old`` and ``new`` are the labels of the marked voxels before and after the correction.
    """
    if (centers := result.class_levels) is None:
        return np.full((2, len(old)), _SIMILARITY * np.nanstd(values))
    levels = np.full(ERASE + 1, np.nan)
    levels[1 : len(centers) + 1] = centers
    factor = _DIRECTION_FACTOR ** np.nan_to_num(np.sign(levels[new] - levels[old]))
    limit = _SIMILARITY * np.diff(np.sort(centers)).min()
    return np.asarray(limit * np.stack([1 / factor, factor]))


def _flood(
    corrected: Labels,
    seeds: Integers,
    labels: Labels,
    diversity: Floats,
    values: Floats,
    limits: Floats,
    step: Floats,
) -> None:
    """Grow all ``seeds`` (axes, seeds) at the same time, and write their classes to ``corrected``.

    ``step`` is the voxel size along each axis, as a fraction of the reach.
    """
    faces = np.hstack([np.eye(len(step), dtype=int), -np.eye(len(step), dtype=int)])[:, :, None]
    last = np.array(corrected.shape)[:, None, None] - 1

    def brightness(at: Integers) -> Floats:
        around = values[*(at[:, None] + faces).clip(0, last)].mean(axis=0, dtype=float)
        return np.asarray(_OWN_WEIGHT * values[*at] + (1 - _OWN_WEIGHT) * around)

    level, old, new = brightness(seeds), labels[*seeds], corrected[*seeds]
    is_disputed = diversity[*seeds] > 0
    front, seed_of = seeds, np.arange(seeds.shape[1])
    while seed_of.size:
        at = (front[:, None] + faces).clip(0, last).reshape(len(step), -1)
        seed_of = np.tile(seed_of, faces.shape[1])
        is_open = (corrected[*at] == 0) & (labels[*at] == old[seed_of])
        at, seed_of = at[:, is_open], seed_of[is_open]
        cost = np.square((at - seeds[:, seed_of]) * step[:, None]).sum(axis=0)
        cost[is_disputed[seed_of] & (diversity[*at] == 0)] /= _UNANIMOUS_REACH**2
        change = brightness(at) - level[seed_of]
        cost += np.square(change / np.where(change < 0, *limits[:, seed_of]))
        # If several seeds can take a voxel, the one with the lowest cost gets it.
        best_first = np.argsort(cost, kind="stable")[: np.count_nonzero(cost <= 1)]
        flat = np.ravel_multi_index(tuple(at[:, best_first]), corrected.shape)
        taken = best_first[np.unique(flat, return_index=True)[1]]
        front, seed_of = at[:, taken], seed_of[taken]
        corrected[*front] = new[seed_of]
