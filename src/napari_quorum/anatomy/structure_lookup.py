"""Name the structure of each voxel from its tissue label, without the scan or the atlas.

A lookup table covers the brain with cells of about 2 mm. For each cell and each tissue, it holds
the most probable structure of that tissue. It is saved with a result, so the structures follow any
later change of the labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from napari_quorum.anatomy.networks import CLASSES
from napari_quorum.anatomy.structures import (
    CODE_DTYPE,
    GM,
    KINDS,
    LESION,
    LESION_CODE,
    TISSUES,
    WM,
    of_tissue,
)
from napari_quorum.core.arrays import Array, Floats, Integers, Labels
from napari_quorum.core.blocks import map_blocks
from napari_quorum.core.boxes import Block, Box
from napari_quorum.kernels.fields import FieldGrid
from napari_quorum.kernels.jit import inline, kernel

_MIDLINE_LEAD, _MIDLINE_LEAD_PER_LOG_ODDS = 25, 64
"""The lead is limited near the midline, so that the border between left and right lies on it."""
_SURELY_BRAIN = 0.8
"""From this probability of GM or WM on, a table names a structure even outside the mask."""
_OUTSIDE_ROW = LESION
"""The row for the label 0. It follows those of the four classes."""
_UNSETTLED = np.iinfo(CODE_DTYPE).max
_BLOCK = (32, 128, 256)


def likeliest_structures(
    probabilities: Floats, right: Floats, may_widen_mask: bool
) -> tuple[Integers, Labels]:
    """Compute a table's codes and leads at some cells, (rows, n).

    ``probabilities`` are those of `networks.CLASSES`, (classes, n). ``right`` holds the log odds
    that a cell lies in the right half of the brain.
    """
    side, shape = (right > 0).view(np.uint8), (_OUTSIDE_ROW + 1, len(right))
    codes, leads = np.full(shape, LESION_CODE, CODE_DTYPE), np.ones(shape, np.uint8)
    limit = np.minimum(_MIDLINE_LEAD + _MIDLINE_LEAD_PER_LOG_ODDS * np.abs(right), 255)
    totals = {}
    for i, tissue in enumerate(TISSUES):
        own = [probabilities[CLASSES.index(name)] for name in of_tissue(tissue)]
        (index, lead), totals[tissue] = _likeliest(own), sum(own)
        pairs = [KINDS[name].codes[end] for name in of_tissue(tissue) for end in (0, -1)]
        codes[i] = np.array(pairs, CODE_DTYPE).take(2 * index + side)
        leads[i] = np.minimum(1 + 254 * lead, limit)
    is_brain = may_widen_mask & (totals[GM] + totals[WM] > _SURELY_BRAIN)
    codes[_OUTSIDE_ROW] = is_brain * np.where(totals[GM] > totals[WM], codes[GM - 1], codes[WM - 1])
    return codes, leads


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
    """The most probable structure of each class, in each cell of a grid."""

    codes: Integers
    """(rows, z, y, x): FreeSurfer's code of the structure. There is a row for each class. A
    member's table has one more, with the brain that its anatomy sees outside the mask."""
    leads: Labels
    """From 1 to 255: how far it leads the next structure. This positions a border between cells."""
    corner: Floats
    """Where the first cell starts, in voxels along the scan's canonical axes."""
    cell: Floats
    """The size of a cell, in voxels."""

    def __post_init__(self) -> None:
        # The table may come from a file, and the kernel that reads it checks no bounds.
        shape = self.codes.shape
        has_shape = len(shape) == 4 and shape[0] <= _OUTSIDE_ROW + 1 and min(shape[1:]) > 1
        has_shape = has_shape and self.leads.shape == shape
        has_grid = np.isfinite([self.corner, self.cell]).all() and (self.cell > 0).all()
        if not (has_shape and has_grid and self.codes.dtype.kind == "u"):
            raise ValueError("its table of structures is damaged")

    @classmethod
    def on(cls, grid: FieldGrid, codes: Integers, leads: Labels) -> Self:
        """Make the table from the `likeliest_structures` of all cells of a grid."""
        shape, corner, cell = (-1, *grid.shape), np.array(grid.corner), np.array(grid.cell)
        return cls(
            codes.reshape(shape), leads.reshape(shape), corner.astype(float), cell.astype(float)
        )

    def within_mask(self) -> Self:
        """Get the table that names no structure outside the mask."""
        return replace(self, codes=self.codes[:_OUTSIDE_ROW], leads=self.leads[:_OUTSIDE_ROW])

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Convert the table to plain arrays. ``StructureLookup(**arrays)`` restores it."""
        return dict(vars(self))

    def has_grid_of(self, other: "StructureLookup") -> bool:
        """Tell whether two tables have the same cells."""
        pairs = zip(*((t.codes.shape[1:], t.corner, t.cell) for t in (self, other)), strict=True)
        return all(np.array_equal(*pair) for pair in pairs)

    def structures(self, tissues: Array, origin: tuple[int, ...] = (0, 0, 0)) -> Array:
        """Convert tissue labels in canonical axes to structure codes, which are lazy if they are.

        If the labels are a box of the scan, ``origin`` is the index of their first voxel in it.
        A tissue that the table lacks gets the code 0.
        """
        lookups = Lookups([self])

        def look_up(block: Block) -> None:
            if len(self.codes) > _OUTSIDE_ROW or block.inputs[0].any():
                block.outputs[0][...] = lookups(block.inputs, np.add(origin, block.origin))[0]

        (codes,), _ = map_blocks(look_up, [tissues], [CODE_DTYPE], shape=_BLOCK, halo=(0, 0, 0))
        return codes


class Lookups:
    """Looks up several label maps at once, each in its own table. All tables have one grid."""

    def __init__(self, tables: Sequence[StructureLookup]) -> None:
        distinct = list(dict.fromkeys(tables))
        self._first, self._which = tables[0], np.array(list(map(distinct.index, tables)))
        shape = len(distinct), _OUTSIDE_ROW + 1, *self._first.codes.shape[1:]
        self._codes, self._leads = np.zeros(shape, CODE_DTYPE), np.zeros(shape, np.uint8)
        for codes, leads, table in zip(self._codes, self._leads, distinct, strict=True):
            codes[: len(table.codes)], leads[: len(table.codes)] = table.codes, table.leads
        # Most voxels lie between eight cells that have one code in all tables.
        settled = self._codes[0].copy()
        settled[(self._codes[1:] != settled).any(axis=0)] = _UNSETTLED
        for axis in (1, 2, 3):
            along = np.moveaxis(settled, axis, 0)
            along[:-1] |= (along[:-1] != along[1:]) * CODE_DTYPE(_UNSETTLED)
        self._settled = settled

    def __call__(self, labels: Sequence[Labels], origin: Sequence[int] | Integers) -> Integers:
        """Get the codes, (maps, z, y, x), of one box of the maps, which starts at ``origin``."""
        found, table = np.array(labels, CODE_DTYPE, order="C"), self._first
        first, last = np.subtract(origin, table.corner), np.subtract(table.codes.shape[1:], 1.001)
        at = (first[:, None] + np.arange(max(found.shape[1:]))) / table.cell[:, None] - 0.5
        at = at.clip(0, last[:, None])
        below, weights = at.astype(np.uint32), np.stack([1 - at % 1, at % 1])
        tables = self._codes, self._leads, self._settled, self._which
        _look_up(*tables, below, weights, np.zeros(_UNSETTLED + 1), found)
        return found

    def near_head(self, block: Block) -> tuple[Box, Integers]:
        """Get the part of a block that the cells cover, and the codes of its first inputs there."""
        table, labels = self._first, block.inputs[: len(self._which)]
        ends = np.ceil([table.corner, table.corner + table.cell * table.codes.shape[1:]])
        start, stop = np.clip(ends.astype(int) - block.origin, 0, labels[0].shape)
        part = tuple(map(slice, start, stop))
        return part, self([each[part] for each in labels], start + block.origin)


@kernel
def _look_up(
    codes: Integers,
    leads: Labels,
    settled: Integers,
    which: Integers,
    below: Integers,
    weights: Floats,
    votes: Floats,
    labels: Integers,
) -> None:
    """Replace each label by the code that gets the most votes from the eight cells around it.

    A cell votes with its lead times its trilinear weight. ``below``, (axis, index), is the cell
    before a voxel, and ``weights``, (2, axis, index), are those of that cell and of the next.
    """
    for a in range(labels.shape[1]):
        for b in range(labels.shape[2]):
            i, j = below[0, a], below[1, b]
            for m in range(len(labels)):
                for c in range(labels.shape[3]):
                    label, k = labels[m, a, b, c], below[2, c]
                    row = np.uint32(label - 1 if 0 < label <= LESION else _OUTSIDE_ROW)
                    code = settled[row, i, j, k]
                    if code == _UNSETTLED:
                        code = _vote(codes, leads, which[m], row, i, j, k, weights, a, b, c, votes)
                    labels[m, a, b, c] = code


@inline
def _vote(
    codes: Integers,
    leads: Labels,
    t: int,
    row: Any,
    i: int,
    j: int,
    k: int,
    weights: Floats,
    a: int,
    b: int,
    c: int,
    votes: Floats,
) -> Any:
    best, differ = codes[t, row, i, j, k], 0
    for n in range(8):
        differ |= best ^ codes[t, row, i + (n >> 2), j + (n >> 1 & 1), k + (n & 1)]
    if differ:
        most = 0.0
        for n in range(8):
            p, q, r = n >> 2, n >> 1 & 1, n & 1
            near = weights[p, 0, a] * weights[q, 1, b] * weights[r, 2, c]
            code = codes[t, row, i + p, j + q, k + r]
            votes[code] += near * leads[t, row, i + p, j + q, k + r]
            if votes[code] > most:
                best, most = code, votes[code]
        for n in range(8):
            votes[codes[t, row, i + (n >> 2), j + (n >> 1 & 1), k + (n & 1)]] = 0
    return best
