"""Block functions as Dask graphs, for volumes that are not in memory."""

import operator
import os
import sys
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_quorum.core.arrays import Array, Lazy, is_lazy
from napari_quorum.core.boxes import Block, grow, shift

CHUNK_VOXELS = 2**22
"""The size of a Dask chunk: enough work to hide the scheduler's cost, with 80 MB of outputs."""

_SLAB = 64
_MERGED_AT_ONCE = 4


def thread_pool() -> ThreadPoolExecutor:
    """As many threads as Dask would use. None outlives its pass."""
    import dask.system

    return ThreadPoolExecutor(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)


def _forget_dasks_pools() -> None:
    """A forked process has none of their threads. They serve a user's `np.asarray` of a map."""
    if threaded := sys.modules.get("dask.threaded"):
        vars(threaded)["default_pool"] = None
        threaded.pools.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_dasks_pools)


def compute(*values: Any) -> tuple[Any, ...]:
    """Compute those of ``values`` that are lazy, in one graph, so that they share their chunks."""
    if not any(map(is_lazy, values)):
        return values
    import dask.base
    from dask.cache import Cache
    from dask.callbacks import Callback

    # napari registers a cache while it slices a layer, and that is not safe across threads.
    callbacks = [
        hooks
        for hooks in Callback.active.copy()
        if not isinstance(getattr(hooks[0], "__self__", None), Cache)
    ]
    with thread_pool() as pool:
        # Optimising each value by itself would rename the tasks that they share.
        options = {"optimize_graph": False, "callbacks": callbacks}
        return tuple(dask.base.compute(*values, pool=dask.config.get("pool", pool), **options))


def tidy_chunks(arrays: Sequence[Lazy]) -> list[Array]:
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


def map_chunks(
    function: Callable[[Block], Any],
    inputs: Sequence[Lazy],
    dtypes: Sequence[DTypeLike],
    shape: Sequence[int],
    halo: Sequence[int],
    merge: Callable[[list[Any]], Any] | None,
) -> tuple[list[Array], Any]:
    """`map_blocks` for lazy inputs: lazy outputs, and a Delayed for any summary."""
    import dask.array as da

    model = next(filter(is_lazy, inputs))
    halo = [min(depth, length) for depth, length in zip(halo, model.shape, strict=True)]
    chunks = tuple(map(_at_least, halo, model.chunks))
    arrays = [da.asarray(array).rechunk(chunks) for array in inputs]
    if any(halo):
        arrays = [da.overlap.overlap(array, tuple(halo), "none") for array in arrays]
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
    return outputs, _merged(packed.map_blocks(operator.getitem, -1, meta=nothing), merge)


def _merged(each: Lazy, merge: Callable[[list[Any]], Any]) -> Any:
    """A Delayed of all chunks' summaries. Chaining `delayed` would copy the graph for each link."""
    from dask.delayed import Delayed
    from dask.highlevelgraph import HighLevelGraph

    # Dask follows a chain in order, and so sweeps the volume with only two slabs waiting to serve
    # as halos. Under a tree it wanders, and comes to hold most of the input.
    indices = np.indices(each.numblocks)
    indices = indices.transpose(0, *np.argsort(each.numblocks, kind="stable")[::-1] + 1)
    keys = [(each.name, *index) for index in indices.reshape(each.ndim, -1).T.tolist()]
    name = f"merged-{each.name}"
    chain: dict[Any, Any] = {}
    for link, start in enumerate(range(0, len(keys), _MERGED_AT_ONCE)):
        earlier = [(name, link - 1)] * bool(link)
        chain[name, link] = merge, [*earlier, *keys[start : start + _MERGED_AT_ONCE]]
    graph = HighLevelGraph.from_collections(name, chain, dependencies=[each])
    return Delayed((name, link), graph, layer=name)


def _at_least(least: int, sizes: Sequence[int]) -> tuple[int, ...]:
    """Chunk sizes with those below ``least`` joined to a neighbour."""
    joined = [0]
    for size in sizes:
        joined += [0] * (joined[-1] >= max(least, 1))
        joined[-1] += size
    return tuple(joined if joined[-1] >= least else [*joined[:-2], sum(joined[-2:])])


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
