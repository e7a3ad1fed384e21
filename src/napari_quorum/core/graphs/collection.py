"""Small values that are collected from many chunks: a merged summary, or a cut through a volume.

Such a value is a lazy array of one chunk. `plan` finds all of them in a computation, and collects
them together, so that each chunk is visited once.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from dask.delayed import Delayed
from numpy.typing import NDArray

from napari_quorum.core.arrays import Lazy
from napari_quorum.core.boxes import Box, shift
from napari_quorum.core.graphs.layer import (
    Call,
    ChunkLayer,
    Index,
    box_of,
    chunk_of,
    edges_of,
    unique_name,
)
from napari_quorum.core.graphs.selection import Selection, assemble, detached, overlap

_Pieces = list[tuple[Box, NDArray[Any]]]
"""Parts of a cut, each after its place in the cut."""


class Collector(Protocol):
    """How one value is collected from the chunks of an array."""

    @property
    def ranges(self) -> Sequence[range]:
        """The indices that it needs along each axis."""

    def take(self, chunk: Any, box: Box) -> Any:
        """Get the part of the value that comes from one chunk, which covers ``box``."""

    def merge(self, parts: list[Any]) -> Any:
        """Combine some parts into one part."""

    def compact(self, part: Any) -> Any:
        """Make the merged part of a whole box of chunks quick to send."""

    def finish(self, parts: list[Any]) -> Any:
        """Get the value from all its parts."""


class Summary(NamedTuple):
    """Collects an array of which each chunk is a summary."""

    ranges: Sequence[range]
    combine: Callable[[list[Any]], Any]

    def take(self, chunk: Any, box: Box) -> Any:
        """The chunk is the part."""
        return chunk

    def merge(self, parts: list[Any]) -> Any:
        """Combine the summaries."""
        return self.combine(parts)

    def compact(self, part: Any) -> Any:
        """A merged summary is compact already."""
        return part

    def finish(self, parts: list[Any]) -> Any:
        """The merged summary is the value."""
        return parts[0] if len(parts) == 1 else self.combine(parts)


class Cut(NamedTuple):
    """Collects a selection of an array's voxels."""

    selection: Selection
    dtype: np.dtype[Any]

    @property
    def ranges(self) -> Sequence[range]:
        """The selected indices along each axis."""
        return self.selection.ranges

    def take(self, chunk: Any, box: Box) -> _Pieces:
        """Copy the selected voxels out of the chunk."""
        axes = (overlap(r, b.start, b.stop) for r, b in zip(self.ranges, box, strict=True))
        source, target = zip(*axes, strict=True)
        is_empty = any(along.start == along.stop for along in target)
        return [] if is_empty else [(target, detached(chunk, source))]

    def merge(self, parts: list[_Pieces]) -> _Pieces:
        """List all pieces. They are not copied yet."""
        return list(itertools.chain(*parts))

    def compact(self, part: _Pieces) -> _Pieces:
        """Join pieces that fill a box into one piece."""
        if len(part) < 2:
            return part
        targets, pieces = zip(*part, strict=True)
        corner = [min(along.start for along in axis) for axis in zip(*targets, strict=True)]
        joined = assemble([((), shift(target, corner)) for target in targets], *pieces)
        return [(tuple(map(slice, corner, np.add(corner, joined.shape).tolist())), joined)]

    def finish(self, parts: list[_Pieces]) -> NDArray[Any]:
        """Put the pieces together."""
        taken = np.zeros(tuple(map(len, self.ranges)), self.dtype)
        for target, piece in itertools.chain(*parts):
            taken[target] = piece
        return self.selection.arrange(taken)


class CollectedLayer(ChunkLayer):
    """The layer of a collected value. Its own task is used only if Dask computes it by itself."""

    def __init__(self, source: Lazy, collector: Collector, shape: Sequence[int]) -> None:
        chunks, call = tuple((n,) for n in shape), partial(_collect_call, source, collector)
        super().__init__(unique_name("collected"), chunks, call, [source])
        self.source, self.collector = source, collector
        self.key = (self.name, *[0] * len(shape))


def _collect_call(source: Lazy, collector: Collector, _: Index) -> Call:
    edges, indices = edges_of(source.chunks), list(np.ndindex(source.numblocks))
    boxes = [box_of(edges, index) for index in indices]
    return _collect, collector, boxes, *(chunk_of(source, index) for index in indices)


def _collect(collector: Collector, boxes: Sequence[Box], *chunks: Any) -> Any:
    return collector.finish([collector.merge(list(map(collector.take, chunks, boxes)))])


def merged(summaries: Lazy, merge: Callable[[list[Any]], Any]) -> Delayed:
    """Merge the summaries that are the chunks of an array, lazily."""
    layer = CollectedLayer(summaries, Summary(tuple(map(range, summaries.shape)), merge), ())
    return Delayed(layer.key, layer.as_array(object).dask, layer=layer.name)


def cut(array: Lazy, index: Sequence[int | slice] = (), order: Sequence[int] = ()) -> Lazy:
    """Get ``array[index].transpose(order)`` as a lazy array of one chunk."""
    selection = Selection.of(array.shape, index, order)
    shape = [len(selection.ranges[axis]) for axis in selection.axes]
    return CollectedLayer(array, Cut(selection, array.dtype), shape).as_array(array.dtype)
