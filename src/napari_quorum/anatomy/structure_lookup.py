"""Name the structure of each voxel from its tissue label, without the scan or the atlas.

The lookup table covers the brain with cells of about 2 mm. For each cell and each tissue, it holds
the most probable structure of that tissue. It is saved with a result, so the structures follow any
later change of the labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from napari_quorum.anatomy.networks import CLASSES
from napari_quorum.anatomy.structures import (
    CODE_DTYPE,
    KINDS,
    LESION,
    LESION_CODE,
    TISSUES,
    of_tissue,
)
from napari_quorum.core.arrays import Array, Floats, Integers, Labels
from napari_quorum.core.blocks import map_blocks
from napari_quorum.core.boxes import Block
from napari_quorum.kernels.fields import FieldGrid
from napari_quorum.kernels.jit import kernel

_MIDLINE_LEAD, _MIDLINE_LEAD_PER_LOG_ODDS = 25, 64
"""The lead is limited near the midline, so that the border between left and right lies on it."""
_MOST_BACKGROUND = 0.995
_BLOCK = (32, 128, 256)


def _likeliest(probabilities: Sequence[Floats]) -> tuple[Labels, Floats]:
    """Find the index of the highest of some probabilities, and its lead over the next."""
    best, *others = probabilities
    best, second, index = best.copy(), np.zeros_like(best), np.zeros(best.shape, np.uint8)
    for number, own in enumerate(others, 1):
        np.maximum(index, (own > best).view(np.uint8) * np.uint8(number), out=index)
        np.maximum(second, np.minimum(own, best), out=second)
        np.maximum(best, own, out=best)
    return index, best - second


@dataclass(frozen=True, eq=False)
class StructureLookup:
    """The most probable structure of each tissue, in each cell of a grid."""

    codes: Integers
    """(classes, z, y, x): FreeSurfer's code of the structure."""
    leads: Labels
    """From 1 to 255: how far it leads the next structure. This positions a border between cells."""
    corner: Floats
    """Where the first cell starts, in voxels along the scan's canonical axes."""
    cell: Floats
    """The size of a cell, in voxels."""

    def __post_init__(self) -> None:
        # The table may come from a file, and the kernel that reads it checks no bounds.
        shape = self.codes.shape
        has_shape = len(shape) == 4 and min(shape[1:]) > 1 and self.leads.shape == shape
        has_grid = np.isfinite([self.corner, self.cell]).all() and (self.cell > 0).all()
        if not (has_shape and has_grid and self.codes.dtype.kind == "u"):
            raise ValueError("its table of structures is damaged")

    @classmethod
    def of(cls, grid: FieldGrid, probabilities: Floats, right: Floats) -> Self:
        """Build the table from the probabilities of `networks.CLASSES`, (classes, z, y, x).

        ``right`` holds the log odds that a cell lies in the right half of the brain.
        """
        side, shape = (right > 0).view(np.uint8), (LESION, *grid.shape)
        codes, leads = np.full(shape, LESION_CODE, CODE_DTYPE), np.ones(shape, np.uint8)
        limit = np.minimum(_MIDLINE_LEAD + _MIDLINE_LEAD_PER_LOG_ODDS * np.abs(right), 255)
        # Outside the head, the probabilities are noise, which would make a saved table large.
        is_near = probabilities[0] < _MOST_BACKGROUND
        for i, names in enumerate(map(of_tissue, TISSUES)):
            index, lead = _likeliest([probabilities[CLASSES.index(name)] for name in names])
            pairs = [KINDS[name].codes[end] for name in names for end in (0, -1)]
            codes[i] = np.array(pairs, CODE_DTYPE).take(2 * index * is_near + side)
            leads[i] = np.minimum(1 + 254 * lead * is_near, limit)
        return cls(codes, leads, np.array(grid.corner, float), np.array(grid.cell, float))

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Convert the table to plain arrays. ``StructureLookup(**arrays)`` restores it."""
        return dict(vars(self))

    def structures(self, tissues: Array, origin: tuple[int, ...] = (0, 0, 0)) -> Array:
        """Convert tissue labels in canonical axes to structure codes, which are lazy if they are.

        If the labels are a box of the scan, ``origin`` is the index of their first voxel in it.
        A tissue that the table lacks gets the code 0.
        """
        n_codes, last = int(self.codes.max()) + 1, np.subtract(self.codes.shape[1:], 1.001)

        def look_up(block: Block) -> None:
            (labels,), (out,) = block.inputs, block.outputs
            if labels.any():
                first = np.add(origin, block.origin) - self.corner
                at = (first[:, None] + np.arange(max(labels.shape))) / self.cell[:, None] - 0.5
                at = at.clip(0, last[:, None])
                below, weights = at.astype(np.uint32), np.stack([1 - at % 1, at % 1])
                found = np.array(labels, CODE_DTYPE, order="C")
                _vote(self.codes, self.leads, below, weights, np.zeros(n_codes), found)
                out[...] = found

        (codes,), _ = map_blocks(look_up, [tissues], [CODE_DTYPE], shape=_BLOCK, halo=(0, 0, 0))
        return codes


@kernel
def _vote(
    codes: Integers,
    leads: Labels,
    below: Integers,
    weights: Floats,
    votes: Floats,
    labels: Integers,
) -> None:
    """Replace each label by the code that gets the most votes from the eight cells around it.

    A cell votes with its lead times its trilinear weight. ``below``, (axis, index), is the cell
    before a voxel, and ``weights``, (2, axis, index), are those of that cell and of the next.
    """
    for a in range(labels.shape[0]):
        for b in range(labels.shape[1]):
            for c in range(labels.shape[2]):
                t = labels[a, b, c] - 1
                if t < 0 or t >= len(codes):
                    labels[a, b, c] = 0
                    continue
                i, j, k = below[0, a], below[1, b], below[2, c]
                best, differ = codes[t, i, j, k], 0
                for n in range(8):
                    differ |= best ^ codes[t, i + (n >> 2), j + (n >> 1 & 1), k + (n & 1)]
                if differ:
                    most = 0.0
                    for n in range(8):
                        p, q, r = n >> 2, n >> 1 & 1, n & 1
                        near = weights[p, 0, a] * weights[q, 1, b] * weights[r, 2, c]
                        code = codes[t, i + p, j + q, k + r]
                        votes[code] += near * leads[t, i + p, j + q, k + r]
                        if votes[code] > most:
                            best, most = code, votes[code]
                    for n in range(8):
                        votes[codes[t, i + (n >> 2), j + (n >> 1 & 1), k + (n & 1)]] = 0
                labels[a, b, c] = best
