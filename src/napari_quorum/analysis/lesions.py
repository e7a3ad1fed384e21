"""List a run's lesions: the connected parts of the class Lesion."""

import math
from typing import NamedTuple

import numpy as np

from napari_quorum.analysis.whole import whole
from napari_quorum.anatomy.structures import CSF, LESION, structure_table
from napari_quorum.core.arrays import Integers, Mask
from napari_quorum.core.boxes import Box, bounding_box, grow, shift
from napari_quorum.results.data import Derived
from napari_quorum.results.run import Run

TOUCHING = np.ones((3, 3, 3), bool)
"""Voxels belong to one lesion if they share a face, an edge or a corner."""


class Lesion(NamedTuple):
    """One connected lesion, from `Result.lesions`.

    Attributes
    ----------
    ml
        Its volume in mL.
    place
        The structure that surrounds most of it, such as "left cerebral white matter".
    mm
        The scanner coordinates of ``voxel`` in mm (right, anterior, superior), or None if the image
        has no affine.
    voxel
        The index of its voxel that is nearest to its centre.
    voxels
        The number of its voxels.
    box
        The slices that cut the lesion out of a map of the result.
    mask
        A boolean array with the shape of that box, which is true at the lesion's voxels.

    Examples
    --------
    >>> scan = nq.samples.brain(3).image
    >>> known = np.zeros(scan.data.shape, bool)
    >>> known[20:24, 38:42, 36:40] = True
    >>> largest = nq.segment(scan, lesions=known).lesions()[0]
    >>> largest.voxels, largest.place
    (64, 'left cerebral white matter')
    """

    ml: float
    place: str
    mm: tuple[float, ...] | None
    voxel: tuple[int, ...]
    voxels: int
    box: Box
    mask: Mask


def lesions_of(run: Run) -> tuple[Lesion, ...]:
    """Get the lesions, the largest first. A run without the class Lesion has none."""
    return run.derived(LESIONS)


def _find(run: Run) -> tuple[Lesion, ...]:
    if not (run.has_lesion_class and run.volumes["Lesion"].voxels):
        return ()
    from scipy import ndimage  # slow to import

    labels, structures = whole("A list of lesions", [run.labels, run.structures])
    around = bounding_box(is_lesion := labels == LESION)
    assert around is not None
    parts, found = ndimage.label(is_lesion[around], TOUCHING)[0], []
    for number, within in enumerate(ndimage.find_objects(parts), 1):
        box = shift(within, [-side.start for side in around])
        found.append(_describe(run, box, parts[within] == number, structures))
    # Lesions of equal size are ordered by their place, which does not depend on the storage order.
    return tuple(sorted(found, key=lambda lesion: (-lesion.voxels, lesion.mm or lesion.voxel)))


def _describe(run: Run, box: Box, mask: Mask, structures: Integers) -> Lesion:
    grid, corner = run.grid, [side.start for side in box]
    points = np.argwhere(mask) + corner
    offsets = (points - points.mean(axis=0)) * (grid.spacing or 1)
    voxel = tuple(points[np.square(offsets).sum(axis=1).argmin()].tolist())
    mm = None if grid.affine is None else tuple((grid.affine @ [*voxel, 1])[:3].tolist())
    ml = len(points) * (grid.voxel_ml or math.nan)
    return Lesion(ml, _place(run, box, mask, structures), mm, voxel, len(points), box, mask)


def _place(run: Run, box: Box, mask: Mask, structures: Integers) -> str:
    """Name the main structure among the voxels that touch a lesion. Fluid counts last."""
    from scipy import ndimage

    wide = grow(box, (1, 1, 1))
    own = np.zeros(structures[wide].shape, bool)
    own[shift(box, [side.start for side in wide])] = mask
    codes = structures[wide][ndimage.binary_dilation(own, TOUCHING) & ~own]
    table = structure_table(run.sides_known)
    solid = codes[np.isin(codes, [code for code, each in table.items() if each.tissue != CSF])]
    chosen = solid if solid.size else codes[codes > 0]
    return table[int(np.bincount(chosen).argmax())].title if chosen.size else "outside the brain"


LESIONS = Derived(_find, ("labels", "anatomy", "structure_corrections"))
