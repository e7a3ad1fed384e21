"""Run a block function over each chunk of some Dask arrays."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from napari_quorum.core.arrays import Array, Lazy, is_lazy
from napari_quorum.core.boxes import Block, Box, grow, shift
from napari_quorum.core.graphs.collection import merged
from napari_quorum.core.graphs.halo import with_halos
from napari_quorum.core.graphs.layer import (
    Call,
    ChunkLayer,
    Index,
    box_of,
    chunk_of,
    edges_of,
    unique_name,
)
from napari_quorum.core.graphs.selection import rechunk


def map_chunks(
    function: Callable[[Block], Any],
    inputs: Sequence[Lazy],
    dtypes: Sequence[DTypeLike],
    shape: Sequence[int],
    halo: Sequence[int],
    merge: Callable[[list[Any]], Any] | None,
) -> tuple[list[Array], Any]:
    """Do `map_blocks` for lazy inputs. The outputs are lazy, and any summary is a Dask Delayed."""
    chunks = next(filter(is_lazy, inputs)).chunks
    arrays = [rechunk(array if is_lazy(array) else da.asarray(array), chunks) for array in inputs]
    if any(halo):
        arrays = [with_halos(arrays, halo)]
    task = _ChunkTask(function, dtypes, shape, halo, merge)
    call = partial(_chunk_call, task, arrays, edges_of(chunks))
    results = ChunkLayer(unique_name("quorum"), chunks, call, arrays).as_array(object)
    outputs = [_item(results, i, dtype) for i, dtype in enumerate(dtypes)]
    return outputs, merged(_item(results, len(dtypes), object), merge) if merge else None


@dataclass(eq=False)
class _ChunkTask:
    """Runs a block function over one Dask chunk, and returns its outputs and then its summary."""

    function: Callable[[Block], Any]
    dtypes: Sequence[DTypeLike]
    shape: Sequence[int]
    halo: Sequence[int]
    merge: Callable[[list[Any]], Any] | None

    def __call__(self, box: Box, *chunks: Any) -> tuple[Any, ...]:
        inputs = chunks[0] if any(self.halo) else chunks  # `with_halos` gives them as one list
        origin = tuple(s.start for s in grow(box, self.halo))
        outputs = [np.zeros([s.stop - s.start for s in box], dtype) for dtype in self.dtypes]
        chunk = Block(inputs, outputs, shift(box, origin), origin)
        summaries = [self.function(block) for block in chunk.split(self.shape, self.halo)]
        return (*outputs, self.merge(summaries) if self.merge else None)


def _chunk_call(
    task: _ChunkTask, arrays: Sequence[Lazy], edges: Sequence[Sequence[int]], index: Index
) -> Call:
    return task, box_of(edges, index), *(chunk_of(array, index) for array in arrays)


def _item(results: Lazy, number: int, dtype: DTypeLike) -> Lazy:
    """Make an array of one item of each chunk's results."""
    name, call = f"item{number}-{results.name}", partial(_item_call, results, number)
    return ChunkLayer(name, results.chunks, call, [results], is_free=True).as_array(dtype)


def _item_call(results: Lazy, number: int, index: Index) -> Call:
    return operator.getitem, chunk_of(results, index), number
