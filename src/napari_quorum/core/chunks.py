"""Block functions as Dask graphs, for volumes that are not in memory."""

import operator
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_quorum.core.arrays import Array, is_lazy
from napari_quorum.core.boxes import Block, grow, shift

CHUNK_VOXELS = 2**22
"""The size of a Dask chunk: enough work to hide the scheduler's cost, with 80 MB of outputs."""

_SLAB = 64
_MERGED_AT_ONCE = 32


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


def map_chunks(
    function: Callable[[Block], Any],
    inputs: Sequence[Array],
    dtypes: Sequence[DTypeLike],
    shape: Sequence[int],
    halo: Sequence[int],
    merge: Callable[[list[Any]], Any] | None,
) -> tuple[list[Array], Any]:
    """`map_blocks` for lazy inputs: lazy outputs, and a Delayed for any summary."""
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
