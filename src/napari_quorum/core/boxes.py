"""Boxes of a volume, and the blocks on which a block function works."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Box = tuple[slice, ...]
"""A slice along each axis."""


class Block(NamedTuple):
    """The arrays for one call of a block function."""

    inputs: Sequence[NDArray[Any]]
    """The block of each input with its halo: a margin, which ends at the edge of the volume."""
    outputs: Sequence[NDArray[Any]]
    """The block of each output, without a halo."""
    core: Box
    """The part of the inputs that the outputs cover."""
    origin: tuple[int, ...]
    """The index in the whole volume of the inputs' first voxel."""

    def split(self, shape: Sequence[int], halo: Sequence[int]) -> list["Block"]:
        """Divide this block into blocks of at most ``shape``, which are views of its arrays."""
        parts = []
        for box in _cover(self.core, shape):
            read = grow(box, halo)
            start = [s.start for s in read]
            write = shift(box, [s.start for s in self.core])
            parts.append(
                Block(
                    [array[read] for array in self.inputs],
                    [array[write] for array in self.outputs],
                    shift(box, start),
                    tuple(map(operator.add, self.origin, start)),
                )
            )
        return parts


def bounding_box(mask: NDArray[Any]) -> Box | None:
    """Find the smallest box around the voxels of a 3-D mask, or None if the mask is empty."""
    planes = np.flatnonzero(mask.any(axis=(1, 2)))
    if len(planes) == 0:
        return None
    projection = np.asarray(mask[planes[0] : planes[-1] + 1].any(axis=0))
    rows, columns = (np.flatnonzero(projection.any(axis=axis)) for axis in (1, 0))
    return tuple(slice(int(at[0]), int(at[-1]) + 1) for at in (planes, rows, columns))


def grow(box: Box, margin: Sequence[int]) -> Box:
    """Add a margin to a box. Its start stops at 0, but its end may lie beyond the array."""
    return tuple(slice(max(s.start - m, 0), s.stop + m) for s, m in zip(box, margin, strict=True))


def shift(box: Box, origin: Sequence[int]) -> Box:
    """Express a box in indices that start at ``origin``."""
    return tuple(slice(s.start - o, s.stop - o) for s, o in zip(box, origin, strict=True))


def _cover(box: Box, shape: Sequence[int]) -> list[Box]:
    """Divide a box into nearly equal boxes of at most ``shape``."""

    def cuts(whole: slice, most: int) -> list[slice]:
        length = whole.stop - whole.start
        parts = max(-(-length // most), 1)
        edges = [whole.start + length * i // parts for i in range(parts + 1)]
        return [slice(*pair) for pair in itertools.pairwise(edges)]

    return list(itertools.product(*map(cuts, box, shape)))


def has_voxel(shape: Sequence[int], voxel: Sequence[int]) -> bool:
    """Tell whether an index lies in an array of a shape. A negative index does not."""
    return len(voxel) == len(shape) and all(0 <= i < n for i, n in zip(voxel, shape, strict=True))
