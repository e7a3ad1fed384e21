"""Change the order and direction of an array's axes, without resampling it."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from napari_quorum.core.arrays import Array, Floats, is_lazy
from napari_quorum.core.views import Index, cut, view

SAME_VOXEL = 0.05
"""Two positions this close, in voxels, count as the same, as headers round their affines."""


class Reorientation(NamedTuple):
    """Flips and then a transposition of an array's first axes. Any further axes are unchanged."""

    order: tuple[int, ...]
    """For each new axis, the number of the old axis that it comes from."""
    backwards: tuple[int, ...] = ()
    """The old axes that are flipped."""

    @classmethod
    def to_canonical(cls, affine: Floats) -> Self:
        """Find the change to the axes that run closest to superior, anterior and right."""
        from nibabel.orientations import io_orientation

        world_axis, direction = io_orientation(affine).T
        order, backwards = np.argsort(-world_axis), np.flatnonzero(direction < 0)
        return cls(tuple(order.tolist()), tuple(backwards.tolist()))

    @classmethod
    def by_name(cls, old: str, new: str) -> Self:
        """Find the change between two orders of the axes, such as from "xyz" to "zyx".

        An axis that ``new`` lacks comes first.
        """
        return cls(tuple(sorted(range(len(old)), key=lambda axis: new.find(old[axis]))))

    @classmethod
    def between(cls, old: Sequence[int], new: Sequence[int], to_old: Floats) -> Self | None:
        """Find the change between two 3-D shapes that equals an affine, or None if there is none.

        ``to_old`` is the 4 x 4 affine from the new indices to the old ones.
        """
        corners = np.array([(*c, 1) for c in itertools.product(*((0, n - 1) for n in new))])
        backwards = tuple(np.flatnonzero(to_old[:3, 3] > np.subtract(old, 1) / 2).tolist())
        for order in itertools.permutations(range(3)):
            error = abs(corners @ (cls(order, backwards).matrix(old) - to_old).T).max()
            if [old[axis] for axis in order] == list(new) and error < SAME_VOXEL:
                return cls(order, backwards)
        return None

    def apply(self, array: Array) -> Array:
        """Get a view of ``array`` with the new axes."""
        return transposed(self._flip(array), self.order)

    def undo(self, array: Array) -> Array:
        """Get a view with the old axes, of an array that has the new ones."""
        return self._flip(transposed(array, np.argsort(self.order).tolist()))

    def cut(self, array: Array, index: Index) -> Array:
        """Do `views.cut` for an array that has the new axes, with an entry of ``index`` for each.

        A lazy array is cut along its old axes. It can then share a pass with arrays that have them.
        """
        if not is_lazy(array) or array.ndim != len(self.order):
            return cut(array, index)
        old: dict[int, int | slice] = {}
        for axis, length, along in zip(self.order, array.shape, index, strict=True):
            chosen = range(length)[:: -1 if axis in self.backwards else 1][along]
            old[axis] = chosen if isinstance(chosen, int) else _as_slice(chosen)
        kept = [axis for axis in self.order if isinstance(old[axis], slice)]
        order = [sorted(kept).index(axis) for axis in kept]
        return cut(self.undo(array), [old[axis] for axis in sorted(old)], order)

    def matrix(self, shape: Sequence[int]) -> Floats:
        """Get the affine from the new indices to those of the old array, which has ``shape``."""
        matrix = np.eye(len(shape) + 1)[:, [*self.order, -1]]
        for axis in self.backwards:
            matrix[axis] *= -1
            matrix[axis, -1] = shape[axis] - 1
        return matrix

    def _flip(self, array: Array) -> Array:
        steps = (-1 if axis in self.backwards else None for axis in range(len(self.order)))
        return view(array, [slice(None, None, step) for step in steps])


def _as_slice(indices: range) -> slice:
    if not indices:
        return slice(0)
    return slice(indices.start, None if indices.stop < 0 else indices.stop, indices.step)


def name_axes(stated: Sequence[str]) -> str:
    """Name a stack's axes. The file's own names are used if they are x, y and z, or else "zyx"."""
    names = [name.lower() for name in stated]
    if len(set(names) & set("xyz")) == len(names):
        return "".join(names)
    return "zyx"[-len(names) :]


def transposed(array: Array, first: Sequence[int]) -> Array:
    """Move the axes ``first`` to the front. If none moves, a Dask array gets no further task."""
    return view(array, (), first)
