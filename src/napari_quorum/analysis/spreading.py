"""Spread a user's brush marks to the similar voxels around them.

This is seeded region growing. A mark spreads step by step to touching voxels that have the label
which it replaces. It passes no other mark and no earlier correction. It takes a voxel if::

    (distance / reach)² + (intensity difference / limit)² ≤ 1

Both the distance and the difference are measured from the mark. So a mark spreads farthest
through voxels that look just like it.

A mark within reach of its own label says that their boundary is to move as far as the mark. It
says nothing about the voxels behind it, so it takes none that lies further from that label.

Last, a voxel keeps its new label only if most of its neighbours have that label too. This removes
the thin arms by which a mark would leak into tissue that was right.
"""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_quorum.analysis.marks import Marks
from napari_quorum.anatomy.structures import STRUCTURES
from napari_quorum.core.arrays import Array, Floats, Integers, Labels, Mask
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
_SPECK, _SOLID = 5, 0.3
"""A voxel is a speck, and no boundary, if its label fills less than this of a cube of this size."""
_MAJORITY_ROUNDS = 3
_OWN_WEIGHT = 0.6
"""A voxel's weight when its intensity is averaged with its neighbours', to reduce the noise."""


class Stroke(NamedTuple):
    """The voxels that a user has painted."""

    voxels: Integers
    """(axes, n)."""
    values: Integers
    are_structures: bool = False
    """See `Marks`."""

    @classmethod
    def of(cls, marks: Array, are_structures: bool = False) -> "Stroke":
        """Find the voxels that are not 0 in a map of marks."""
        voxels = np.array(compute(*_nonzero(marks)))
        values = marks[*voxels] if isinstance(marks, np.ndarray) else compute(marks[marks != 0])[0]
        return cls(voxels, values, are_structures)


def default_reach(grid: Grid) -> float:
    """Get the default reach in mm, which is the length of three voxels."""
    return min(REACH.default * statistics.geometric_mean(grid.spacing or [1.0]), REACH.high)


def spread(result: Run, stroke: Stroke, reach: float, image: Array | None) -> Marks:
    """Find the marks of a stroke that spreads up to ``reach`` mm. It must not be empty."""
    _check(result, stroke)
    spacing = np.array(result.grid.spacing or [1.0] * len(stroke.voxels))
    around = tuple(slice(along.min(), along.max() + 1) for along in stroke.voxels)
    # The margin also holds the neighbours of the voxels that are reached, and the nearest boundary.
    box = grow(around, np.ceil(2 * reach / spacing).astype(int) + 2)
    shown = result.structures if stroke.are_structures else result.labels
    scan = result.labels if image is None else image  # without a scan, intensities have no effect
    maps = shown, scan, result.corrections
    labels, values, earlier = compute(*(each if each is None else each[box] for each in maps))
    seeds = stroke.voxels - np.array([part.start for part in box])[:, None]
    marks = np.zeros(labels.shape, np.uint8)
    marks[*seeds] = stroke.values
    seeds = seeds[:, _label_of(stroke.values) != labels[*seeds]]
    if reach and seeds.size:
        limits = _limits(result, values, labels[*seeds], marks[*seeds], stroke.are_structures)
        limits += np.inf if image is None else 1e-30
        old = labels.astype(int) if earlier is None else np.where(earlier, -1, labels.astype(int))
        step, is_painted = spacing / max(reach, 1e-3), marks != 0
        _flood(marks, seeds, labels, old, values, limits, step)
        _keep_majority(marks, is_painted, labels, step)
    return Marks(box, marks, stroke.are_structures)


def _check(result: Run, stroke: Stroke) -> None:
    allowed, words = range(1, result.n_classes + 1), f"class numbers from 1 to {result.n_classes}"
    if stroke.are_structures:
        words = f"these codes of FreeSurfer: {', '.join(map(str, STRUCTURES))}"
    is_known = np.isin(stroke.values, [*(STRUCTURES if stroke.are_structures else allowed), ERASE])
    if len(wrong := stroke.values[~is_known]):
        raise ValueError(
            f"The marks hold the value {wrong[0]:g}. Use {words}, or {ERASE} to take a voxel out "
            "of the mask."
        )


def _label_of(marks: Integers) -> Integers:
    return np.where(marks == ERASE, 0, marks)


def _nonzero(marks: Array) -> Sequence[Array]:
    """Do as `np.nonzero` does, but faster for a few marks, by first finding the planes with any."""
    if not isinstance(marks, np.ndarray):
        return tuple(np.nonzero(marks))
    planes = np.flatnonzero(marks.any(axis=tuple(range(1, marks.ndim))))
    first, *others = np.nonzero(marks[planes])
    return planes[first], *others


def _limits(result: Run, values: Floats, old: Labels, new: Labels, are_structures: bool) -> Floats:
    """Compute how much darker and how much brighter than each mark a voxel may be, as (2, marks).

    ``old`` and ``new`` are the labels of the marked voxels before and after the correction.
    """
    if (centers := result.class_levels) is None:
        return np.full((2, len(old)), _SIMILARITY * np.nanstd(values))
    levels = np.full(ERASE + 1, np.nan)
    levels[1 : len(centers) + 1] = centers
    if are_structures:
        tissues = [
            STRUCTURES[code].tissue if code in STRUCTURES else 0 for code in range(ERASE + 1)
        ]
        levels = levels[tissues]
    factor = _DIRECTION_FACTOR ** np.nan_to_num(np.sign(levels[new] - levels[old]))
    limit = _SIMILARITY * np.diff(np.sort(centers)).min()
    return np.asarray(limit * np.stack([1 / factor, factor]))


def _share(mask: Mask, size: int, step: Floats) -> Floats:
    """Average a mask over cubes, but not across slices that are thicker than half the reach."""
    from scipy import ndimage  # slow to import

    return np.asarray(
        ndimage.uniform_filter(mask.astype(np.float32), np.where(step > 0.5, 1, size))
    )


def _keep_majority(marks: Labels, is_painted: Mask, labels: Labels, step: Floats) -> None:
    """Take back the spread where most neighbours would have another label."""
    for value in np.unique(marks[is_painted]):
        for _ in range(_MAJORITY_ROUNDS):
            has_label = np.where(marks, marks == value, labels == _label_of(value))
            marks[(marks == value) & ~is_painted & (_share(has_label, 3, step) < 0.5)] = 0


def _depths(labels: Labels, new: Integers, step: Floats) -> tuple[Floats, Integers]:
    """Measure the distance from each of the ``new`` labels, (distinct labels, *axes).

    Also return the row of each. The unit is the reach, and all distances beyond it count the same.
    """
    from scipy import ndimage  # slow to import

    distinct, rows = np.unique(new, return_inverse=True)
    depths = np.full((len(distinct), *labels.shape), np.inf, np.float32)
    for depth, label in zip(depths, distinct, strict=True):
        is_other = (labels != label) | (_share(labels == label, _SPECK, step) < _SOLID)
        if not is_other.all():
            depth[...] = ndimage.distance_transform_edt(is_other, step)
    depths[depths > 1] = np.inf
    return depths, rows


def _flood(
    marks: Labels,
    seeds: Integers,
    labels: Labels,
    old: Integers,
    values: Floats,
    limits: Floats,
    step: Floats,
) -> None:
    """Grow all ``seeds`` (axes, seeds) at the same time, and add them to ``marks``.

    ``old`` holds the ``labels``, with −1 where they were corrected before. ``step`` is the voxel
    size along each axis, as a fraction of the reach.
    """
    faces = np.hstack([np.eye(len(step), dtype=int), -np.eye(len(step), dtype=int)])[:, :, None]
    last = np.array(marks.shape)[:, None, None] - 1

    def brightness(at: Integers) -> Floats:
        around = values[*(at[:, None] + faces).clip(0, last)].mean(axis=0, dtype=float)
        return np.asarray(_OWN_WEIGHT * values[*at] + (1 - _OWN_WEIGHT) * around)

    level, replaced, new = brightness(seeds), labels[*seeds], marks[*seeds]
    depths, rows = _depths(labels, _label_of(new), step)
    deepest = depths[rows, *seeds]
    front, seed_of = seeds, np.arange(seeds.shape[1])
    while seed_of.size:
        at = (front[:, None] + faces).clip(0, last).reshape(len(step), -1)
        seed_of = np.tile(seed_of, faces.shape[1])
        is_open = (marks[*at] == 0) & (old[*at] == replaced[seed_of])
        is_open &= depths[rows[seed_of], *at] <= deepest[seed_of]
        at, seed_of = at[:, is_open], seed_of[is_open]
        cost = np.square((at - seeds[:, seed_of]) * step[:, None]).sum(axis=0)
        change = brightness(at) - level[seed_of]
        cost += np.square(change / np.where(change < 0, *limits[:, seed_of]))
        # If several seeds can take a voxel, the one with the lowest cost gets it.
        best_first = np.argsort(cost, kind="stable")[: np.count_nonzero(cost <= 1)]
        flat = np.ravel_multi_index(tuple(at[:, best_first]), marks.shape)
        taken = best_first[np.unique(flat, return_index=True)[1]]
        front, seed_of = at[:, taken], seed_of[taken]
        marks[*front] = new[seed_of]
