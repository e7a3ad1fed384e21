"""A segmented brain on cells of about 2 mm. The registration reads this, and not the scan.

So it does not depend on the contrast, the bias field or the skull, and works on a saved run.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_quorum.anatomy.structure_lookup import StructureLookup
from napari_quorum.anatomy.structures import CSF, GM, KINDS, NUCLEI, WM, of_tissue
from napari_quorum.core.arrays import Array, Floats, Integers, Mask
from napari_quorum.core.axes import Axes, Axis, box_covering, crop, voxel_axes
from napari_quorum.core.chunks import compute
from napari_quorum.core.views import cut
from napari_quorum.core.volume import Grid
from napari_quorum.registration.raster import Raster

_CHANNELS = (
    {"cortex": 0.3, "cerebellum": 0.3}
    | dict.fromkeys(NUCLEI, 0.6)
    | dict.fromkeys(of_tissue(WM), 1),
    dict.fromkeys(("thalamus", "putamen", "hippocampus"), 0.5)
    | dict.fromkeys((*of_tissue(CSF)[1:], "cerebellum"), -0.5)
    | {"amygdala": -0.3},
)
"""The brightness of each structure in two images. The first is like a T1 scan. In the second, those
neighbours differ that are alike in the first."""
_LANDMARKS = [code for name in of_tissue(GM) for code in KINDS[name].codes]
_LEAST_SAMPLES_PER_CELL = 1.9
"""Along each axis. Of a finer scan, only every second or third voxel is read."""


class Tissues(NamedTuple):
    """The tissues in the cells of a `StructureLookup`."""

    shares: Floats
    """(3, z, y, x): the fraction of a cell that is CSF, GM and WM. A lesion counts as WM."""
    codes: Integers
    """With the same shape, the structure that each tissue is in a cell."""
    axes: Axes
    """The cells' centres, in mm as on `voxel_axes`."""
    in_view: Mask
    """(z, y, x): whether a cell lies in the scan."""

    @classmethod
    def of(cls, votes: Sequence[Array], lookup: StructureLookup, grid: Grid) -> "Tissues":
        """Average the members' label maps, which have the axes of ``grid``."""
        voxels = voxel_axes(grid)
        cells = zip(lookup.corner, lookup.cell, lookup.codes.shape[1:], voxels, strict=True)
        axes = tuple(Axis((at + n / 2) * v.step, n * v.step, size) for at, n, size, v in cells)
        steps = (max(math.floor(n / _LEAST_SAMPLES_PER_CELL), 1) for n in lookup.cell)
        parts = zip(box_covering(voxels, axes), steps, strict=True)
        box = tuple(slice(part.start, part.stop, step) for part, step in parts)
        sampled = compute(*(cut(grid.to_canonical(labels), box) for labels in votes))
        axes_read = crop(voxels, box)
        at_least = []
        for tissue in (CSF, GM, WM):
            count = np.zeros(sampled[0].shape, np.uint8)
            for labels in sampled:
                count += (labels >= tissue).view(np.uint8)
            at_least.append(Raster(count, axes_read).averaged(axes).values / len(votes))
        shares = np.stack([at_least[0] - at_least[1], at_least[1] - at_least[2], at_least[2]])
        z, y, x = (
            np.abs(own.positions - scan.positions.mean()) <= scan.size * scan.step / 2
            for own, scan in zip(axes, voxels, strict=True)
        )
        return cls(shares, lookup.codes[:WM], axes, z[:, None, None] & y[:, None] & x)

    def completed(self, lookup: StructureLookup) -> "Tissues":
        """Add the brain that the learned prior sees outside the mask, as if a user's is small.

        A table's lead is about the probability of its tissue, except between two structures.
        """
        prior = lookup.leads[:WM] / np.float32(255)
        is_lacking = (prior[GM - 1] + prior[WM - 1] > 0.5) & self.in_view
        empty = 1 - self.shares.sum(axis=0)
        return self._replace(shares=self.shares + prior * (empty * is_lacking))

    def share_of(self, name: str) -> Floats:
        """Get the fraction of each cell that is one of the `KINDS`."""
        kind = KINDS[name]
        row = kind.structure.tissue - 1
        is_own = (self.codes[row] == kind.codes[0]) | (self.codes[row] == kind.codes[-1])
        return np.asarray(self.shares[row] * is_own)

    def paint(self) -> Raster:
        """Make the images that are registered, (channels, z, y, x)."""
        images = np.zeros((len(_CHANNELS), *self.shares.shape[1:]), np.float32)
        for image, channel in zip(images, _CHANNELS, strict=True):
            values = np.zeros(np.iinfo(self.codes.dtype).max + 1, np.float32)
            for name, value in channel.items():
                values[list(KINDS[name].codes)] = value
            for shares, codes in zip(self.shares, self.codes, strict=True):
                image += shares * values.take(codes)
        return Raster(images, self.axes)

    def landmarks(self) -> Floats:
        """Measure each structure of GM, (structures, 4): its centroid in mm, and its mm³."""
        at = np.nonzero(self.shares[GM - 1] > 0)
        codes, mass = self.codes[GM - 1][at], self.shares[GM - 1][at]
        moments = [mass * axis.positions[i] for axis, i in zip(self.axes, at, strict=True)]
        *sums, cells = (
            np.bincount(codes, weights, max(_LANDMARKS) + 1)[_LANDMARKS]
            for weights in (*moments, mass)
        )
        volume = cells * math.prod(axis.step for axis in self.axes)
        return np.column_stack([*(sums / (cells + 1e-9)), volume])
