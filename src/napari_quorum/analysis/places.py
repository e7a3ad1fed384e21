"""Find the places to review first: those where the members' dissent lies close together.

Single voxels say little. So the `dissent` is summed over coarse cells and smoothed, and each peak
of that map is the middle of a place.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from napari_quorum.anatomy.structures import KINDS, structure_table
from napari_quorum.core.arrays import Array, Floats, Integers, Mask
from napari_quorum.core.boxes import Box
from napari_quorum.core.chunks import compute
from napari_quorum.results.run import Run
from napari_quorum.results.structure_votes import in_brain, votes_in

NOT_BRAIN = "not brain"

_CELLS, _LEAST_CELL = 56, 2
"""The longest side of the image has about this many cells, each of at least this many voxels."""
_RADIUS = 2.5
"""The radius of a place, in cells. It is about 10 mm in a head."""
_LARGEST_BRAIN_CELL_MM = 4.0
_SMOOTHING = 0.4 * _RADIUS
"""The standard deviation, in cells, of the Gaussian that is applied before peaks are found."""
_LEAST_DISSENT = 0.25
"""A voxel belongs to a place if it has this fraction of the largest dissent there."""
_UNSPECIFIC_CODES = 0, *KINDS["white"].codes
"""Cerebral WM and the outside border on most structures, so a place is named after the other."""


class Place(NamedTuple):
    """A spot to review, from `Result.places`: the most disputed voxels around a peak.

    Attributes
    ----------
    name
        In brain mode, the more specific of the two ``answers``. Otherwise it names both.
    voxel
        The index of the voxel at which the place is thickest.
    mm
        That voxel's scanner coordinates in mm (right, anterior, superior), or None if the image has
        no affine.
    voxels
        The number of disputed voxels.
    ml
        Their volume in mL. It is NaN if the voxel size is unknown, and so is ``wrong_ml``.
    wrong_ml
        Their volume weighted by the fraction of the members that disagree with the consensus. In a
        brain, each member counts as far as its dissent is unusual. Places are ranked by this.
    mean_diversity
        Their mean diversity from 0 to 1: `structure_diversity` in a brain, and otherwise D.
    classes
        The names of the two classes with the most votes there, the leading one first.
    votes
        By member name, the class that the member gives to most of the voxels.
    box
        The slices that cut the place out of a map of the result.
    mask
        A boolean array with the shape of that box, which is true at the place's voxels.
    rival
        The name of the member that departs most from the consensus there.
    answers
        What the consensus and that member mainly see there: two structures, or else two classes.
    mni_at
        The result's `Result.mni_at`, from which `mni` comes.

    Examples
    --------
    >>> result = nq.segment(nq.samples.phantom_2d().image, 4, members=["fcm", "sfcm", "frbs"])
    >>> place = result.places()[0]
    >>> disputed = result.diversity[place.box][place.mask]
    >>> len(disputed) == place.voxels, bool(disputed.min() > 0)
    (True, True)
    >>> list(place.votes)
    ['fcm', 'sfcm', 'frbs']
    """

    name: str
    voxel: tuple[int, ...]
    mm: tuple[float, ...] | None
    voxels: int
    ml: float
    wrong_ml: float
    mean_diversity: float
    classes: tuple[str, ...]
    votes: Mapping[str, str]
    box: Box
    mask: Mask
    rival: str
    answers: tuple[str, str]
    mni_at: Callable[[tuple[int, ...]], tuple[float, ...] | None]

    @property
    def mni(self) -> tuple[float, ...] | None:
        """The MNI coordinates of ``voxel``, or None. The first use registers the brain."""
        return self.mni_at(self.voxel)


def find_places(result: Run, count: int = 20) -> list[Place]:
    """Find up to ``count`` places, the worst first. Corrected voxels belong to no place."""
    from scipy import ndimage

    from napari_quorum.analysis.dissent import dissent_of

    spacing = np.array(result.grid.spacing or [1.0] * len(result.grid.shape))
    mm = max((spacing * result.grid.shape).max() / _CELLS, _LEAST_CELL * spacing.min())
    mm = min(mm, _LARGEST_BRAIN_CELL_MM) if result.anatomy else mm
    cell, dissent = np.maximum(np.rint(mm / spacing), 1).astype(int), dissent_of(result)
    sums, size = dissent.by_cell(cell), cell * spacing / mm
    density = ndimage.gaussian_filter(sums, _SMOOTHING / size, mode="constant") * (sums > 0)
    grids, found = np.ogrid[tuple(map(slice, sums.shape))], list[tuple[Box, Floats]]()
    # The peaks are only roughly in the final order, so twice as many as needed are measured.
    while len(found) < 2 * count and density.any():
        peak = np.array(np.unravel_index(density.argmax(), density.shape))
        box, ball = _ball((peak + 0.5) * cell - 0.5, _RADIUS * mm / spacing, result.grid.shape)
        by_member = dissent.in_box(box) * ball
        total = by_member.sum(axis=0)
        found.append((box, by_member * (total >= _LEAST_DISSENT * total.max())))
        offsets = [(g - p) * s for g, p, s in zip(grids, peak, size, strict=True)]
        density[sum(map(np.square, offsets)) < (2 * _RADIUS) ** 2] = 0  # keep the next peaks away
    found.sort(key=lambda pair: -pair[1].sum())
    return [_describe(result, *pair) for pair in found[:count]]


def _ball(middle: Floats, radii: Floats, shape: tuple[int, ...]) -> tuple[Box, Mask]:
    """Get the box and the mask of an ellipsoid, whose ``middle`` and ``radii`` are in voxels."""
    ends = np.clip([np.ceil(middle - radii), np.floor(middle + radii) + 1], 0, shape)
    box = tuple(slice(int(start), int(stop)) for start, stop in ends.T)
    offsets = [(g - m) / r for g, m, r in zip(np.ogrid[box], middle, radii, strict=True)]
    return box, np.asarray(sum(map(np.square, offsets)) <= 1)


def answer_map(result: Run) -> Array:
    """Get the map in which the answers at a place are given: the structures, or else the labels."""
    return result.labels if result.structures is None else result.structures


def main_dispute(result: Run, consensus: Integers, other: Integers) -> tuple[int, int]:
    """Find the most frequent pair of different values in two answers for some voxels."""
    pairs = np.array([consensus, other], int)
    pairs = in_brain(pairs) if result.anatomy else pairs
    values, counts = np.unique(pairs, axis=1, return_counts=True)
    first, second = values[:, np.argmax(counts + pairs.size * (values[0] != values[1]))].tolist()
    return first, second


def answer_name(result: Run, value: int) -> str:
    """Put a value of `main_dispute` into words."""
    if result.anatomy:
        return structure_table(result.sides_known)[value].title if value else NOT_BRAIN
    return ("background", *result.class_names)[value]


def _describe(result: Run, box: Box, dissent: Floats) -> Place:
    """Describe a place, from each member's ``dissent`` in its box."""
    from scipy import ndimage

    grid, names = result.grid, ("background", *result.class_names)
    mask: Mask = dissent.sum(axis=0) > 0
    maps = [result.structure_diversity if result.anatomy else result.diversity]
    maps += [member.labels for member in result.members.values()]
    diversity, *labels = compute(*(each[box] for each in maps if each is not None))
    # The planes through this voxel are to show as much of the place as they can.
    thickness = ndimage.gaussian_filter(dissent.sum(axis=0), 1.0, mode="constant") * mask
    peak = np.unravel_index(thickness.argmax(), mask.shape)
    voxel = tuple(int(i) + side.start for i, side in zip(peak, box, strict=True))
    mm = None if grid.affine is None else (grid.affine @ [*(*voxel, 0)[:3], 1])[:3]

    [consensus], rival = compute(answer_map(result)[box]), dissent[:, mask].sum(axis=1).argmax()
    pair = main_dispute(result, consensus[mask], votes_in(result, box)[rival][mask])
    answers = answer_name(result, pair[0]), answer_name(result, pair[1])
    is_vague = pair[0] in _UNSPECIFIC_CODES and pair[1] != 0
    cast = np.array(labels)[:, mask]
    leading = np.argsort(-np.bincount(cast.ravel(), minlength=2), kind="stable")[:2]
    favorites = [names[np.bincount(own).argmax()] for own in cast]
    voxel_ml = grid.voxel_ml or math.nan
    return Place(
        name=answers[is_vague] if result.anatomy else " or ".join(answers),
        voxel=voxel,
        mm=None if mm is None else tuple(mm.tolist()),
        voxels=int(mask.sum()),
        ml=int(mask.sum()) * voxel_ml,
        wrong_ml=float(dissent.mean(axis=0).sum()) * voxel_ml,
        mean_diversity=float(diversity[mask].mean(dtype=float)),
        classes=tuple(names[label] for label in leading),
        votes=dict(zip(result.members, favorites, strict=True)),
        box=box,
        mask=mask,
        rival=list(result.members)[rival],
        answers=answers,
        mni_at=result.mni_at,
    )
