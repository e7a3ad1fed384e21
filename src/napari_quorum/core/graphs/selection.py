"""Select, stack and rechunk Dask arrays, without making a task for each chunk beforehand."""

import itertools
import operator
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks
from dask.base import tokenize
from numpy.typing import NDArray

from napari_quorum.core.arrays import Lazy
from napari_quorum.core.boxes import Box
from napari_quorum.core.graphs.layer import (
    Call,
    ChunkLayer,
    Index,
    box_of,
    chunk_of,
    edges_of,
    own_layer,
)

_MOST_SPLITS = 2
"""A chunk that must be cut into more parts along an axis is left to Dask's own rechunking, which
cuts it before the parts travel to other workers."""


class Overlap(NamedTuple):
    """Along one axis, the part of a range of indices that lies in one chunk."""

    chunk: int
    source: slice
    """Where the part is in the chunk."""
    target: slice
    """Where the part is in the range."""


def overlap(wanted: range, start: int, stop: int) -> tuple[slice, slice]:
    """Find the `Overlap.source` and `Overlap.target` for a chunk from ``start`` to ``stop``."""
    target = slice(bisect_left(wanted, start), bisect_left(wanted, stop))
    part = wanted[target]
    return slice(part.start - start, part.stop - start, part.step), target


def overlaps(wanted: range, edges: Sequence[int]) -> list[Overlap]:
    """Divide a rising range among the chunks that hold any of it."""
    if not wanted:
        return []
    chunks = range(bisect_right(edges, wanted[0]) - 1, bisect_right(edges, wanted[-1]))
    parts = (Overlap(i, *overlap(wanted, edges[i], edges[i + 1])) for i in chunks)
    return [part for part in parts if part.target.stop > part.target.start]


def pieces_of(box: Box, edges: Sequence[Sequence[int]]) -> list[tuple[Index, Box, Box]]:
    """List each chunk that a box touches, with the common part in the chunk and in the box."""
    axes = (overlaps(range(e[-1])[along], e) for along, e in zip(box, edges, strict=True))
    return [tuple(zip(*parts, strict=True)) for parts in itertools.product(*axes)]


def assemble(places: Sequence[tuple[Box, Box]], *chunks: NDArray[Any]) -> NDArray[Any]:
    """Join a part of each chunk into one array. ``places`` says from where and to where."""
    shape = [
        max(along.stop for along in axis) for axis in zip(*(t for _, t in places), strict=True)
    ]
    joined = np.empty(shape, chunks[0].dtype)
    for (source, target), chunk in zip(places, chunks, strict=True):
        joined[target] = chunk[source]
    return joined


def detached(chunk: NDArray[Any], box: Box) -> NDArray[Any]:
    """Get a box of a chunk. A true part is copied, so that it does not keep the chunk in memory."""
    part = np.asarray(chunk)[box]
    return part.copy("K") if part.size < chunk.size else part


class Selection(NamedTuple):
    """What ``array[index].transpose(order)`` takes from an array, and how it arranges that."""

    ranges: tuple[range, ...]
    """The indices along each axis of the array, in rising order."""
    steps: tuple[int, ...]
    """For each axis of the array: 1 if it is kept, -1 if it is flipped, and 0 if it is dropped."""
    order: tuple[int, ...]

    @classmethod
    def of(cls, shape: Sequence[int], index: Sequence[int | slice], order: Sequence[int]) -> Self:
        """Axes that ``index`` lacks are taken whole, and those that ``order`` lacks come last."""
        ranges, steps = [], []
        whole = [slice(None)] * (len(shape) - len(index))
        for length, along in zip(shape, [*index, *whole], strict=True):
            if isinstance(along, slice):
                steps.append(-1 if (along.step or 1) < 0 else 1)
                ranges.append(range(length)[along][:: steps[-1]])
            else:
                steps.append(0)
                ranges.append(range(at := range(length)[along], at + 1))
        rest = (axis for axis in range(np.count_nonzero(steps)) if axis not in order)
        return cls(tuple(ranges), tuple(steps), (*order, *rest))

    @property
    def axes(self) -> list[int]:
        """For each axis of the result, the axis of the array that it comes from."""
        kept = [axis for axis, step in enumerate(self.steps) if step]
        return [kept[i] for i in self.order]

    def arrange(self, taken: NDArray[Any]) -> NDArray[Any]:
        """Flip, drop and transpose the axes of the voxels at the `ranges`."""
        index = (slice(None, None, step) if step else 0 for step in self.steps)
        return np.asarray(taken[tuple(index)]).transpose(self.order)


def select(array: Lazy, index: Sequence[int | slice], order: Sequence[int]) -> Lazy:
    """Get ``array[index].transpose(order)``, with one chunk for each chunk that it touches."""
    selection = Selection.of(array.shape, index, order)
    is_whole = tuple(map(len, selection.ranges)) == array.shape
    if is_whole and -1 not in selection.steps and selection.axes == list(range(array.ndim)):
        return array
    if not all(selection.ranges):
        return array[tuple(index)].transpose(selection.order)
    axes = zip(selection.ranges, edges_of(array.chunks), selection.steps, strict=True)
    parts = [overlaps(wanted, edges)[:: step or 1] for wanted, edges, step in axes]
    chunks = tuple(tuple(p.target.stop - p.target.start for p in parts[i]) for i in selection.axes)
    # Equal selections get equal names, so that the passes that use them can share their tasks.
    name = f"select-{tokenize(array.name, repr(selection))}"
    call = partial(_select_call, array, selection, parts)
    return ChunkLayer(name, chunks, call, [array], is_free=is_whole).as_array(array.dtype)


def _select_call(
    array: Lazy, selection: Selection, parts: Sequence[Sequence[Overlap]], index: Index
) -> Call:
    numbers = dict(zip(selection.axes, index, strict=True))
    chunk, box, _ = zip(*(along[numbers.get(i, 0)] for i, along in enumerate(parts)), strict=True)
    return _select_in_chunk, chunk_of(array, chunk), box, selection


def _select_in_chunk(chunk: NDArray[Any], box: Box, selection: Selection) -> NDArray[Any]:
    return selection.arrange(detached(chunk, box))


def rechunk(array: Lazy, sizes: Sequence[Any]) -> Lazy:
    """Give an array other chunks. Along each axis, ``sizes`` has one size or the size of each."""
    chunks = normalize_chunks(tuple(sizes), array.shape)
    if chunks == array.chunks:
        return array
    if any(old > _MOST_SPLITS * max(new) for old, new in zip(array.chunksize, chunks, strict=True)):
        return array.rechunk(chunks)
    name = f"rechunk-{tokenize(array.name, chunks)}"
    call = partial(_rechunk_call, array, edges_of(array.chunks), edges_of(chunks))
    return ChunkLayer(name, chunks, call, [array], reads_neighbours=True).as_array(array.dtype)


def _rechunk_call(
    array: Lazy, old: Sequence[Sequence[int]], new: Sequence[Sequence[int]], index: Index
) -> Call:
    if not (pieces := pieces_of(box := box_of(new, index), old)):
        return np.empty, [along.stop - along.start for along in box], array.dtype
    return assemble, [piece[1:] for piece in pieces], *(chunk_of(array, p[0]) for p in pieces)


class _Stack(da.Array):
    """A stack of arrays that gives a row back as it was, and so without any further task."""

    def __getitem__(self, index: Any) -> Any:
        # After an assignment to its voxels, the array has another last layer.
        if isinstance(index, int) and (layer := own_layer(self)) is not None:
            return layer.inputs[index]
        return da.Array.__getitem__(self, index)


def stack_rows(rows: Sequence[Lazy]) -> Lazy:
    """Stack arrays that have the same chunks and type, along a new first axis."""
    name, chunks = f"stack-{tokenize([row.name for row in rows])}", rows[0].chunks
    layer = ChunkLayer(name, ((1,) * len(rows), *chunks), partial(_row_call, rows), rows)
    return layer.as_array(rows[0].dtype, _Stack)


def _row_call(rows: Sequence[Lazy], index: Index) -> Call:
    return operator.getitem, chunk_of(rows[index[0]], index[1:]), None
