"""The opinions on a scan's anatomy, of which each member believes one.

The network's two passes and the warped atlas make different errors. A member that believes only one
of them shows where it departs from the others. The "combined" opinion is the most accurate one.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from napari_quorum.anatomy import atlas
from napari_quorum.anatomy.learned_prior import LearnedPrior
from napari_quorum.anatomy.networks import CLASSES, PASSES
from napari_quorum.anatomy.penalties import Levels, penalties_of
from napari_quorum.anatomy.structure_lookup import StructureLookup, likeliest_structures
from napari_quorum.anatomy.structures import KINDS, NUCLEI
from napari_quorum.anatomy.warping import AtlasFit
from napari_quorum.core.arrays import Floats, Integers
from napari_quorum.core.blas import serial_blas
from napari_quorum.kernels.fields import Field

_SHARED = [CLASSES.index(name) for name in (*NUCLEI, "white", "brainstem")]
"""The classes whose borders with each other hardly show in a scan. There, the network and the atlas
have equal weight in the combined opinion. The atlas has none at any other border, because it cannot
follow disease."""
_FROM_ATLAS = atlas.table(atlas.OUTER, *([name] for name in KINDS))
"""From the atlas's classes to the network's, without the last two: lesion and missing."""
_NEAR = 0.01
"""A cell is near a nucleus if the network gives one this probability."""
_MOST_BACKGROUND = 0.995
"""A cell with more than this probability of background lies outside the head in every opinion."""
_CELLS_AT_ONCE = 2**15
"""So many cells' probabilities fit a processor's cache."""


class Opinion(NamedTuple):
    """What a member needs of the anatomy that it believes."""

    penalties: Field
    """The firm and then the cortical set of `penalties_of`. Each has the rows of GM and WM, minus
    that of CSF."""
    structure_lookup: StructureLookup


@dataclass(frozen=True, eq=False)
class Opinions:
    """Makes each opinion when it is first asked for."""

    prior: LearnedPrior
    fit: AtlasFit
    levels: Levels
    may_widen_mask: bool
    """Whether an opinion may see brain outside the mask. It may not if the scan has no signal
    there, or if the user has drawn the mask."""
    _made: dict[tuple[str, str], Opinion] = field(default_factory=dict)

    def __call__(self, anatomy: str = "combined", warp: str = "fine") -> Opinion:
        """Get an opinion. The arguments are those of `Assumptions`."""
        key = anatomy, "" if anatomy in PASSES else warp
        if key not in self._made:
            self._made[key] = self._make(*key)
        return self._made[key]

    @serial_blas()
    def _make(self, anatomy: str, warp: str) -> Opinion:
        prior, grid = self.prior, self.prior.grid(self.prior.image.axes)
        background, right = prior.probabilities[0].ravel(), prior.right.ravel()
        near = np.flatnonzero(background < _MOST_BACKGROUND)
        believed = partial(self._probabilities, anatomy, self._atlas_points(warp) if warp else None)

        def read(p: Floats, sides: Floats) -> tuple[Any, ...]:
            sets = penalties_of(p, self.levels)
            rows = (sets[:, 1:] - sets[:, :1]).reshape(-1, len(sides))
            return rows, *likeliest_structures(p, sides, self.may_widen_mask)

        parts = [read(np.eye(len(CLASSES), 1, dtype=np.float32), right[:1])]  # only background
        for cells in np.array_split(near, len(near) // _CELLS_AT_ONCE + 1):
            parts.append(read(believed(cells), right[cells]))
        column = np.zeros(len(right), np.intp)
        column[near] = np.arange(1, len(near) + 1)
        penalties, codes, leads = (
            np.concatenate(rows, axis=1).take(column, axis=1) for rows in zip(*parts, strict=True)
        )
        return Opinion(Field(grid, penalties), StructureLookup.on(grid, codes, leads))

    def _atlas_points(self, warp: str) -> Floats:
        """Get the position of each cell in the atlas, (3, cells)."""
        own, axes = self.fit.warp, self.prior.image.axes
        own = replace(own, coarse=None if warp == "affine" else own.coarse)
        points = own.points(axes)
        if warp == "fine":
            own.refine(points, axes)
        return points.reshape(3, -1)

    def _probabilities(self, anatomy: str, points: Floats | None, cells: Integers) -> Floats:
        """Compute the probabilities of the network's classes at some cells, (classes, n)."""
        if points is None:
            return self.prior.passes[anatomy].reshape(len(CLASSES), -1).take(cells, axis=1)
        p = self.prior.probabilities.reshape(len(CLASSES), -1).take(cells, axis=1)
        is_deep = p[_SHARED[: len(NUCLEI)]].sum(axis=0) > _NEAR
        if anatomy == "atlas":
            # It knows no lesion, no cut and no fold of the cortex. Where the prior must decide on
            # the folds, as in thick slices, the network keeps most of the weight.
            theirs = _FROM_ATLAS @ self.fit.atlas.at(points.take(cells, axis=1))
            rows, weight = slice(len(theirs)), np.maximum(is_deep, np.float32(self.levels.clarity))
            return _with_rows(p, rows, weight * theirs + (1 - weight) * p[rows])
        deep = np.flatnonzero(is_deep)
        theirs = _FROM_ATLAS[_SHARED] @ self.fit.atlas.at(points.take(cells[deep], axis=1))
        ours = p[:, deep]
        p[:, deep] = _with_rows(ours, _SHARED, ours[_SHARED] + theirs)
        return p


def _with_rows(p: Floats, rows: slice | list[int], proportions: Floats) -> Floats:
    """Divide the total of some rows of ``p`` anew, in other proportions. This changes ``p``."""
    p[rows] = proportions * (p[rows].sum(axis=0) / (proportions.sum(axis=0) + 1e-9))
    return p
