"""Run a function over the blocks of arrays, on threads or as a Dask graph.

A block function takes a `Block`. It reads the block's inputs, fills its outputs, which start as
zeros, and may return a small summary. It gives the same result for NumPy and for Dask arrays.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.boxes import Block
from napari_quorum.core.chunks import thread_pool
from napari_quorum.core.orientation import Reorientation

_POINTWISE_VOXELS = 2**19
"""The size of a block in `map_voxels`."""


def in_threads(tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    """Run tasks on threads of this process, and return their results in order.

    A Dask cluster is never used, as sending the arrays to it would cost more than the work.
    """
    if len(tasks) == 1:
        return [tasks[0]()]
    with thread_pool() as pool:
        return list(pool.map(operator.call, tasks))


def map_blocks(
    function: Callable[[Block], Any],
    inputs: Sequence[Array],
    dtypes: Sequence[DTypeLike],
    *,
    shape: Sequence[int],
    halo: Sequence[int],
    merge: Callable[[list[Any]], Any] | None = None,
) -> tuple[list[Array], Any]:
    """Apply ``function`` to blocks of at most ``shape``, each read with ``halo`` voxels around it.

    Returns an output for each of ``dtypes``, and the blocks' summaries as ``merge`` combines them.
    ``merge`` must also accept its own results. If any input is lazy, all results are lazy.
    """
    if any(map(is_lazy, inputs)):
        from napari_quorum.core.graphs.mapping import map_chunks

        return map_chunks(function, inputs, dtypes, shape, halo, merge)
    outputs = [np.zeros(inputs[0].shape, dtype) for dtype in dtypes]
    summaries = fill_blocks(function, inputs, outputs, shape, halo)
    return list(outputs), merge(summaries) if merge else None


def fill_blocks(
    function: Callable[[Block], Any],
    inputs: Sequence[NDArray[Any]],
    outputs: Sequence[NDArray[Any]],
    shape: Sequence[int],
    halo: Sequence[int],
) -> list[Any]:
    """Do `map_blocks` for NumPy arrays, into existing outputs. Returns each block's summary."""
    whole = Block(inputs, outputs, tuple(slice(0, n) for n in inputs[0].shape), (0,) * len(shape))
    return in_threads([partial(function, block) for block in whole.split(shape, halo)])


def memory_order(array: Array) -> Reorientation:
    """Find the axes in which an array runs forwards through memory, with the fastest axis last."""
    strides = np.zeros(array.ndim) if is_lazy(array) else np.array(array.strides)
    order = np.lexsort([-np.abs(strides), np.array(array.shape) > 1])
    return Reorientation(tuple(order.tolist()), tuple(np.flatnonzero(strides < 0).tolist()))


def map_voxels(
    function: Callable[[Block], Any],
    inputs: Sequence[Array],
    dtypes: Sequence[DTypeLike] = (),
    merge: Callable[[list[Any]], Any] | None = None,
) -> tuple[list[Array], Any]:
    """Do `map_blocks` for a function that uses neither a voxel's neighbours nor its position.

    The blocks follow the first input's order in memory, and each output block is contiguous.
    """
    first = inputs[0]
    storage = memory_order(next(filter(is_lazy, inputs), first))
    views = [storage.apply(array) for array in inputs]
    shape: list[int] = []
    remaining = _POINTWISE_VOXELS
    for length in reversed(views[0].shape):
        shape.insert(0, max(remaining, 1))
        remaining //= max(length, 1)
    halo = (0,) * first.ndim
    outputs, summary = map_blocks(function, views, dtypes, shape=shape, halo=halo, merge=merge)
    return [storage.undo(array) for array in outputs], summary
