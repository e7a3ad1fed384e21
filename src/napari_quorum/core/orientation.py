"""Changes in the order and direction of axes. Nothing is resampled."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from napari_quorum.core.arrays import Array, Floats

SAME_VOXEL = 0.05
"""How far apart two voxels may lie and be the same, in voxels: headers round their affines."""


class Reorientation(NamedTuple):
    """Flips, then a transposition, of an array's first axes. Further axes stay as they are."""

    order: tuple[int, ...]
    """For each new axis, the old one."""
    backwards: tuple[int, ...] = ()
    """The old axes that change direction."""

    @classmethod
    def to_canonical(cls, affine: Floats) -> Self:
        """To the axes that run closest to superior, anterior and right."""
        from nibabel.orientations import io_orientation

        world_axis, direction = io_orientation(affine).T
        order, backwards = np.argsort(-world_axis), np.flatnonzero(direction < 0)
        return cls(tuple(order.tolist()), tuple(backwards.tolist()))

    @classmethod
    def by_name(cls, old: str, new: str) -> Self:
        """From one order of the axes x, y and z to another. One that ``new`` lacks comes first."""
        return cls(tuple(sorted(range(len(old)), key=lambda axis: new.find(old[axis]))))

    @classmethod
    def between(cls, old: Sequence[int], new: Sequence[int], to_old: Floats) -> Self | None:
        """From one 3-D shape to another, if ``to_old`` maps the new voxels onto the old."""
        corners = np.array([(*c, 1) for c in itertools.product(*((0, n - 1) for n in new))])
        backwards = tuple(np.flatnonzero(to_old[:3, 3] > np.subtract(old, 1) / 2).tolist())
        for order in itertools.permutations(range(3)):
            error = abs(corners @ (cls(order, backwards).matrix(old) - to_old).T).max()
            if [old[axis] for axis in order] == list(new) and error < SAME_VOXEL:
                return cls(order, backwards)
        return None

    def apply(self, array: Array) -> Array:
        """A view with the new axes."""
        return transposed(self._flip(array), self.order)

    def undo(self, array: Array) -> Array:
        """A view with the old axes."""
        return self._flip(transposed(array, np.argsort(self.order).tolist()))

    def matrix(self, shape: Sequence[int]) -> Floats:
        """From new indices to those of the old array, which has ``shape``; homogeneous."""
        matrix = np.eye(len(shape) + 1)[:, [*self.order, -1]]
        for axis in self.backwards:
            matrix[axis] *= -1
            matrix[axis, -1] = shape[axis] - 1
        return matrix

    def _flip(self, array: Array) -> Array:
        steps = (-1 if axis in self.backwards else None for axis in range(len(self.order)))
        return array[tuple(slice(None, None, step) for step in steps)]


def name_axes(stated: Sequence[str]) -> str:
    """A stack's axes: as its file names them, or else z, y and x, as is the custom."""
    names = [name.lower() for name in stated]
    if len(set(names) & set("xyz")) == len(names):
        return "".join(names)
    return "zyx"[-len(names) :]


def transposed(array: Array, first: Sequence[int]) -> Array:
    """A view with the axes ``first`` in front. Where nothing moves, Dask gets no further task."""
    order = [*first, *(axis for axis in range(array.ndim) if axis not in first)]
    return array if order == sorted(order) else array.transpose(order)
