"""A layer of a Dask graph that makes the task of a chunk only when that chunk is needed."""

import itertools
import math
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.task_spec import Task, TaskRef
from numpy.typing import DTypeLike

from napari_quorum.core.arrays import Lazy
from napari_quorum.core.boxes import Box

Index = tuple[int, ...]
"""The number of a chunk along each axis."""
Chunks = tuple[tuple[int, ...], ...]
"""The sizes of the chunks along each axis."""
Call = tuple[Any, ...]
"""A function, and then its arguments. An argument may come from `chunk_of`."""


class ChunkLayer(Layer):
    """The tasks of one array. Its size in memory does not depend on the number of chunks."""

    has_legacy_tasks = False  # Dask would otherwise make every task to find this out

    def __init__(
        self,
        name: str,
        chunks: Chunks,
        call: Callable[[Index], Call],
        inputs: Sequence[Lazy] = (),
        *,
        is_free: bool = False,
        reads_neighbours: bool = False,
    ) -> None:
        """Describe an array whose chunks ``call`` computes from chunks of the ``inputs``.

        A layer ``is_free`` if it only gives views of its inputs. The tasks that use it then make
        those views themselves. With ``reads_neighbours``, its tasks share chunks of the inputs.
        """
        super().__init__()
        self.name, self.chunks, self.call, self.inputs = name, chunks, call, inputs
        self.is_free, self.reads_neighbours = is_free, reads_neighbours

    def as_array(self, dtype: DTypeLike, kind: type = da.Array) -> Lazy:
        """Make the Dask array whose chunks are the tasks of this layer."""
        graph = HighLevelGraph.from_collections(self.name, self, sources_of(self.inputs))
        return kind(graph, self.name, self.chunks, meta=np.empty((0,) * len(self.chunks), dtype))

    def __contains__(self, key: Any) -> bool:
        return isinstance(key, tuple) and key[0] == self.name

    def __getitem__(self, key: Any) -> Task:
        if key not in self:
            raise KeyError(key)
        return Task(key, *self.call(key[1:]))

    def __iter__(self) -> Iterator[Any]:
        return itertools.product([self.name], *(range(len(sizes)) for sizes in self.chunks))

    def __len__(self) -> int:
        return math.prod(map(len, self.chunks))

    def is_materialized(self) -> bool:
        """Tell Dask that the tasks do not exist yet."""
        return False

    def get_output_keys(self) -> set[Any]:
        """List the keys of all chunks."""
        return set(self)

    def cull(self, keys: set[Any], all_hlg_keys: Collection[Any]) -> tuple[Layer, dict[Any, Any]]:
        """Make the tasks of those ``keys`` that belong to this layer, with their dependencies."""
        tasks = {key: self[key] for key in keys if key in self}
        dependencies = {key: set(task.dependencies) for key, task in tasks.items()}
        return MaterializedLayer(tasks, self.annotations), dependencies


def own_layer(array: Lazy) -> ChunkLayer | None:
    """Get the last layer of an array's graph, if it is a `ChunkLayer`."""
    layer = array.dask.layers.get(array.name)
    return layer if isinstance(layer, ChunkLayer) else None


def chunk_of(array: Lazy, index: Index) -> Task | TaskRef:
    """Refer to one chunk of an array, as an argument of a task."""
    if (layer := own_layer(array)) is not None and layer.is_free:
        return layer[array.name, *index]
    return TaskRef((array.name, *index))


def sources_of(arrays: Sequence[Lazy]) -> list[Lazy]:
    """List the arrays to whose tasks `chunk_of` refers. A free layer is replaced by its inputs."""
    found: dict[str, Lazy] = {}
    for array in arrays:
        layer = own_layer(array)
        sources = sources_of(layer.inputs) if layer is not None and layer.is_free else [array]
        found |= {source.name: source for source in sources}
    return list(found.values())


def edges_of(chunks: Chunks) -> list[list[int]]:
    """Along each axis, list the indices at which the chunks start, and then the length."""
    return [list(itertools.accumulate(sizes, initial=0)) for sizes in chunks]


def box_of(edges: Sequence[Sequence[int]], index: Index) -> Box:
    """Get the voxels that a chunk covers."""
    return tuple(slice(along[i], along[i + 1]) for along, i in zip(edges, index, strict=True))


def from_boxes(read: Callable[[Box], Any], chunks: Chunks, dtype: DTypeLike) -> Lazy:
    """Make an array of which ``read`` gives each chunk, as from a file that any worker can open."""
    call = partial(_read_call, read, edges_of(chunks))
    return ChunkLayer(unique_name("read"), chunks, call).as_array(dtype)


def _read_call(read: Callable[[Box], Any], edges: Sequence[Sequence[int]], index: Index) -> Call:
    return read, box_of(edges, index)


def unique_name(job: str) -> str:
    """Name a layer without hashing its tasks, which may hold large fields or read a file."""
    return f"{job}-{uuid.uuid4().hex}"
