"""Read a regular subsample of an image: every n-th voxel along each axis."""

from collections.abc import Sequence
from typing import Any

from napari_quorum.core.arrays import Array
from napari_quorum.core.boxes import Box
from napari_quorum.core.chunks import compute
from napari_quorum.core.views import cut, view


def every_nth(array: Array, steps: int | Sequence[int], *, centered: bool = False) -> Array:
    """Get a view of every n-th voxel, with one step for all axes or a step for each.

    The view starts at the first voxel. If it is ``centered``, it follows `centered_slices`.
    """
    return view(array, _slices(array.shape, steps, centered))


def read_every_nth(
    arrays: Sequence[Array | None], steps: int | Sequence[int], *, centered: bool = False
) -> tuple[Any, ...]:
    """Do `every_nth` for several arrays, and read any lazy ones in one pass. None stays None."""
    return compute(*(a if a is None else cut(a, _slices(a.shape, steps, centered)) for a in arrays))


def _slices(shape: Sequence[int], steps: int | Sequence[int], centered: bool) -> Box:
    steps = [steps] * len(shape) if isinstance(steps, int) else steps
    if centered:
        return centered_slices(shape, steps)
    return tuple(slice(None, None, step) for step in steps)


def centered_slices(shape: Sequence[int], steps: Sequence[int]) -> Box:
    """Select every n-th voxel, with equal margins at the two ends of each axis.

    With an odd step, the same voxels are selected if an axis is reversed. An axis that is no
    longer than its step is kept whole, as it may have no middle voxel.
    """
    slices = []
    for length, step in zip(shape, steps, strict=True):
        margins = (length - 1) % step
        if margins % 2 and step % 2 and length > step:
            margins += step
        slices.append(slice(margins // 2, length - margins // 2, step if length > step else 1))
    return tuple(slices)
