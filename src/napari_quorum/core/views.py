"""Slice and stack arrays that may be lazy.

Dask's own slicing and stacking make a task for each chunk at once, which is slow for a large
volume. These functions give the same voxels, and make the tasks only when they are needed.
"""

from collections.abc import Sequence

import numpy as np

from napari_quorum.core.arrays import Array, Lazy, is_lazy

Index = Sequence[int | slice]
"""An integer or a slice for each of an array's first axes."""


def view(array: Array, index: Index, first: Sequence[int] = ()) -> Array:
    """Get ``array[index]``, and move its axes ``first`` to the front. Chunks stay apart."""
    if is_lazy(array):
        from napari_quorum.core.graphs.selection import select

        selected: Array = select(array, index, first)
        return selected
    part = array[tuple(index)] if index else array
    order = [*first, *(axis for axis in range(part.ndim) if axis not in first)]
    return part if order == sorted(order) else part.transpose(order)


def cut(array: Array, index: Index, first: Sequence[int] = ()) -> Array:
    """Do `view` for a part that fits in memory.

    Of a lazy array it is one chunk. `compute` takes any number of cuts in one visit to each chunk.
    """
    if not is_lazy(array):
        return view(array, index, first)
    from napari_quorum.core.graphs import collection

    part: Array = collection.cut(array, index, first)
    return part


def stack(rows: Sequence[Lazy]) -> Array:
    """Do `numpy.stack`. A row that is taken from a lazy stack is the array that went into it."""
    if not all(map(is_lazy, rows)) or len({(row.chunks, row.dtype) for row in rows}) > 1:
        return np.stack(rows)
    from napari_quorum.core.graphs.selection import stack_rows

    stacked: Array = stack_rows(rows)
    return stacked
