"""Run a function over the blocks of arrays, in memory or as a Dask graph.

A block function reads blocks of the inputs, fills blocks of the outputs, which start as zeros,
and may return a small summary. It sees the same voxels on both paths.
"""

import itertools
import operator
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_quorum.arrays import Array, is_lazy
from napari_quorum.volume import transposed

Box = tuple[slice, ...]

CHUNK_VOXELS = 2**22
"""The size of a Dask chunk: enough work to hide the scheduler's cost, with 80 MB of outputs."""

_SLAB = 64
_POINTWISE_VOXELS = 2**19
_MERGED_AT_ONCE = 32


class Block(NamedTuple):
    """The work of one call of a block function."""

    inputs: Sequence[NDArray[Any]]
    """With a halo, which is cut short at the edge of the volume."""
    outputs: Sequence[NDArray[Any]]
    core: Box
    """The part of the inputs that the outputs cover."""
    origin: tuple[int, ...]
    """Where the inputs' first voxel lies in the volume."""

    def split(self, shape: Sequence[int], halo: Sequence[int]) -> list["Block"]:
        """Views that cover this block with blocks of at most ``shape``."""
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


def grow(box: Box, margin: Sequence[int]) -> Box:
    """``box`` with a margin, which stops at 0."""
    return tuple(slice(max(s.start - m, 0), s.stop + m) for s, m in zip(box, margin, strict=True))


def shift(box: Box, origin: Sequence[int]) -> Box:
    """``box`` as seen from ``origin``."""
    return tuple(slice(s.start - o, s.stop - o) for s, o in zip(box, origin, strict=True))


def _cover(box: Box, shape: Sequence[int]) -> list[Box]:
    def cuts(whole: slice, most: int) -> list[slice]:
        length = whole.stop - whole.start
        parts = max(-(-length // most), 1)
        edges = [whole.start + length * i // parts for i in range(parts + 1)]
        return [slice(*pair) for pair in itertools.pairwise(edges)]

    return list(itertools.product(*map(cuts, box, shape)))


def in_threads(tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    """Run tasks on Dask's threads in this process, whichever scheduler is the default.

    What is in memory here stays here: sending it to a cluster would cost more than the work.
    """
    if len(tasks) == 1:
        return [tasks[0]()]
    import dask.system
    import dask.threaded

    results: list[Any] = [None] * len(tasks)
    waiting = deque(enumerate(tasks))

    # Each thread helps itself: a trip through the scheduler would leave it idle between tasks.
    def work() -> None:
        try:
            for index, task in _taken_from(waiting):
                results[index] = task()
        finally:
            waiting.clear()

    n_threads = min(dask.config.get("num_workers", None) or dask.system.CPU_COUNT, len(tasks))
    graph = {f"thread-{i}": (work,) for i in range(n_threads)}
    # Without callbacks, as napari's cache registers one that is not safe across threads.
    dask.threaded.get(graph, list(graph), callbacks=())
    return results


def _taken_from(queue: deque[Any]) -> Iterator[Any]:
    with suppress(IndexError):
        while True:
            yield queue.popleft()


def compute(*values: Any) -> tuple[Any, ...]:
    """Compute those of ``values`` that are lazy, in one graph, so that they share their chunks."""
    if not any(map(is_lazy, values)):
        return values
    import dask.base

    # Optimising each value by itself would rename the tasks that they share.
    callbacks = [(None, _slab_by_slab, None, None, None)]
    return tuple(dask.base.compute(*values, optimize_graph=False, callbacks=callbacks))


def _slab_by_slab(graph: Any, state: dict[str, Any]) -> None:
    """Make the local scheduler sweep a volume, so that only two slabs wait to serve as halos.

    Dask's own order wanders through a graph with overlaps, and comes to hold most of the input.
    """
    blocks = [key for key in graph if isinstance(key, tuple) and len(key) == 4]
    padded = [key for key in blocks if str(key[0]).startswith("overlap-")]
    if not padded:
        return
    axes = 1 + np.argsort(-np.max([key[1:] for key in padded], axis=0), kind="stable")
    pending = sorted(padded, key=lambda key: [key[axis] for axis in axes], reverse=True)
    turn: dict[Any, int] = {}
    while pending:
        if (key := pending.pop()) not in turn:
            turn[key] = len(turn)
            pending.extend(state["dependencies"][key])
    state["ready"].sort(key=lambda key: turn.get(key, len(turn)), reverse=True)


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
        return _map_chunks(function, inputs, dtypes, shape, halo, merge)
    outputs = [np.zeros(inputs[0].shape, dtype) for dtype in dtypes]
    whole = Block(inputs, outputs, tuple(slice(0, n) for n in inputs[0].shape), (0,) * len(shape))
    summaries = in_threads([partial(function, block) for block in whole.split(shape, halo)])
    return list(outputs), merge(summaries) if merge else None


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
    strides = np.zeros(first.ndim) if any(map(is_lazy, inputs)) else np.array(first.strides)
    forwards = tuple(slice(None, None, -1 if stride < 0 else None) for stride in strides)
    order = np.argsort(-np.abs(strides), kind="stable").tolist()
    views = [transposed(array[forwards], order) for array in inputs]
    shape: list[int] = []
    room = _POINTWISE_VOXELS
    for length in reversed(views[0].shape):
        shape.insert(0, max(room, 1))
        room //= max(length, 1)
    halo = (0,) * first.ndim
    outputs, summary = map_blocks(function, views, dtypes, shape=shape, halo=halo, merge=merge)
    return [transposed(array, np.argsort(order).tolist())[forwards] for array in outputs], summary


def tidy_chunks(arrays: Sequence[Array]) -> list[Array]:
    """3-D arrays, with any lazy ones in chunks that suit a pass with a halo.

    Slivers would be mostly halo, and small chunks mostly scheduling. New chunks are whole
    multiples or fractions of the old, and stay short along an axis that is stored slice by slice.
    """
    model = next(filter(is_lazy, arrays), None)
    if model is None:
        return list(arrays)
    chunks, room = list(model.chunksize), CHUNK_VOXELS
    for rank, axis in enumerate(sorted(range(3), key=lambda i: (model.shape[i] > 1, chunks[i]))):
        old, wanted = chunks[axis], max(round(room ** (1 / (3 - rank))), 1)
        wanted = min(wanted, _SLAB) if rank == 0 and old < _SLAB / 4 else wanted
        new = old * round(wanted / old) if old < wanted else -(-old // round(old / wanted))
        chunks[axis] = min(new, model.shape[axis])
        room //= chunks[axis]
    return [array.rechunk(chunks) if is_lazy(array) else array for array in arrays]


def _map_chunks(
    function: Callable[[Block], Any],
    inputs: Sequence[Array],
    dtypes: Sequence[DTypeLike],
    shape: Sequence[int],
    halo: Sequence[int],
    merge: Callable[[list[Any]], Any] | None,
) -> tuple[list[Array], Any]:
    import dask.array as da
    from dask.array.overlap import ensure_minimum_chunksize, overlap_internal
    from dask.delayed import delayed

    model = next(filter(is_lazy, inputs))
    halo = [min(depth, length) for depth, length in zip(halo, model.shape, strict=True)]
    chunks = tuple(map(ensure_minimum_chunksize, halo, model.chunks))
    arrays = [da.asarray(array).rechunk(chunks) for array in inputs]
    if any(halo):
        arrays = [overlap_internal(array, dict(enumerate(halo))) for array in arrays]
    task = _ChunkTask(function, dtypes, shape, halo, merge, chunks)
    nothing = np.empty((0,) * model.ndim, object)
    # A fresh name spares Dask from hashing the fitted fields inside the task.
    name = f"quorum-{uuid.uuid4().hex}"
    packed = da.map_blocks(task, *arrays, name=name, chunks=chunks, meta=nothing)
    outputs = [
        packed.map_blocks(operator.getitem, i, meta=nothing.astype(dtype))
        for i, dtype in enumerate(dtypes)
    ]
    if merge is None:
        return outputs, None
    each = packed.map_blocks(operator.getitem, -1, meta=nothing)
    level = each.to_delayed(optimize_graph=False).ravel().tolist()
    while len(level) > 1:
        starts = range(0, len(level), _MERGED_AT_ONCE)
        level = [delayed(merge)(level[i : i + _MERGED_AT_ONCE]) for i in starts]
    return outputs, level[0]


class _ChunkTask:
    """Runs a block function over one Dask chunk; returns the outputs, then the summary."""

    def __init__(
        self,
        function: Callable[[Block], Any],
        dtypes: Sequence[DTypeLike],
        shape: Sequence[int],
        halo: Sequence[int],
        merge: Callable[[list[Any]], Any] | None,
        chunks: Sequence[Sequence[int]],
    ) -> None:
        self.function, self.dtypes, self.merge = function, dtypes, merge
        self.shape, self.halo = shape, halo
        self.edges = [np.cumsum([0, *sizes]).tolist() for sizes in chunks]

    def __call__(self, *inputs: NDArray[Any], block_id: Sequence[int] = ()) -> tuple[Any, ...]:
        box = tuple(slice(e[i], e[i + 1]) for e, i in zip(self.edges, block_id, strict=True))
        origin = tuple(s.start for s in grow(box, self.halo))
        outputs = [np.zeros([s.stop - s.start for s in box], dtype) for dtype in self.dtypes]
        chunk = Block(inputs, outputs, shift(box, origin), origin)
        summaries = [self.function(block) for block in chunk.split(self.shape, self.halo)]
        return (*outputs, self.merge(summaries) if self.merge else None)
