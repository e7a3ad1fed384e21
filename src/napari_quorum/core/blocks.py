"""Run a function over the blocks of arrays, in memory or as a Dask graph.

A block function reads blocks of the inputs, fills blocks of the outputs, which start as zeros,
and may return a small summary. It sees the same voxels on both paths.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.boxes import Block
from napari_quorum.core.chunks import map_chunks, thread_pool
from napari_quorum.core.orientation import Reorientation

_POINTWISE_VOXELS = 2**19


def in_threads(tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    """Run tasks in this process, as sending arrays to a cluster would cost more than the work."""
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
    """Apply ``function`` to blocks of at most ``shape``; return the outputs and merged summary.

    Where any input is a Dask array, all are lazy. ``merge`` must accept its own results.
    """
    if any(map(is_lazy, inputs)):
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
    """The same in memory, into outputs that exist. Returns each block's summary."""
    whole = Block(inputs, outputs, tuple(slice(0, n) for n in inputs[0].shape), (0,) * len(shape))
    return in_threads([partial(function, block) for block in whole.split(shape, halo)])


def memory_order(array: Array) -> Reorientation:
    """The step to axes along which an array runs forwards through memory, fastest last."""
    strides = np.zeros(array.ndim) if is_lazy(array) else np.array(array.strides)
    order = np.lexsort([-np.abs(strides), np.array(array.shape) > 1])
    return Reorientation(tuple(order.tolist()), tuple(np.flatnonzero(strides < 0).tolist()))


def map_voxels(
    function: Callable[[Block], Any],
    inputs: Sequence[Array],
    dtypes: Sequence[DTypeLike] = (),
    merge: Callable[[list[Any]], Any] | None = None,
) -> tuple[list[Array], Any]:
    """`map_blocks` for a function that looks at no neighbour and at no position.

    Blocks follow the first input's order in memory, and each output block is contiguous.
    """
    first = inputs[0]
    storage = memory_order(next(filter(is_lazy, inputs), first))
    views = [storage.apply(array) for array in inputs]
    shape: list[int] = []
    room = _POINTWISE_VOXELS
    for length in reversed(views[0].shape):
        shape.insert(0, max(room, 1))
        room //= max(length, 1)
    halo = (0,) * first.ndim
    outputs, summary = map_blocks(function, views, dtypes, shape=shape, halo=halo, merge=merge)
    return [storage.undo(array) for array in outputs], summary
