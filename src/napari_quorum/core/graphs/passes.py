"""Collect many values in one pass over the chunks: a task for each chunk, or for each region."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import dask.core
import numpy as np
from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from napari_quorum.core.arrays import Lazy
from napari_quorum.core.boxes import Box
from napari_quorum.core.graphs.collection import CollectedLayer, Collector
from napari_quorum.core.graphs.fusion import fuse
from napari_quorum.core.graphs.layer import (
    ChunkLayer,
    Index,
    box_of,
    chunk_of,
    edges_of,
    sources_of,
    unique_name,
)

MAX_TASKS = 1024
"""A pass over more chunks than this is divided into at most as many regions. That bounds the work
of the scheduler, and still gives each core of a large cluster a few tasks."""
_MIN_REGION_WITH_HALO = 3
"""In chunks along each axis. A region reads the chunks around it again, for its halo, and a smaller
one would read more than five times its own size."""
_MERGED_AT_ONCE = 16

Parts = dict[int, tuple[Collector, Any]]
"""By the number of a value: its collector, and what that has found so far."""


class Pass:
    """Collects values from arrays that have the same chunks."""

    def __init__(self, sources: Sequence[Lazy], collectors: Sequence[Collector]) -> None:
        """Each collector reads the source at the same position."""
        self.sources, self.collectors = sources, collectors
        self.counts: Index = sources[0].numblocks
        self.edges = edges_of(sources[0].chunks)
        self.inputs = sources_of(list({source.name: source for source in sources}.values()))
        self.graph = HighLevelGraph.merge(*(each.dask for each in self.inputs))
        ends = [[(r[0], r[-1]) if r else (0, -1) for r in each.ranges] for each in collectors]
        self._first, self._last = np.array(ends, int).reshape(len(ends), -1, 2).transpose(2, 0, 1)

    def tasks(self) -> tuple[dict[Any, Any], Any]:
        """Make the tasks, which use those of the `inputs`, and name the one with the `Parts`."""
        if (size := self._region_size()) is None:
            return self._chunk_tasks([range(n) for n in self.counts])
        name, itself = unique_name("quorum-region"), unique_name("pass")
        cuts = zip(self.counts, size, strict=True)
        axes = [[range(n)[i : i + step] for i in range(0, n, step)] for n, step in cuts]
        regions = [each for each in itertools.product(*axes) if self._wanted_in(self._box(each))]
        tasks: dict[Any, Any] = {
            (name, i): Task((name, i), Pass._run_region, TaskRef(itself), region)
            for i, region in enumerate(regions)
        }
        chain, last = _chain(list(tasks))
        return {itself: DataNode(itself, self), **tasks, **chain}, last

    def _region_size(self) -> list[int] | None:
        """Choose the number of chunks along each axis of a region, or None to have no regions."""
        if math.prod(self.counts) <= MAX_TASKS or not self._is_self_contained():
            return None
        layers = self.graph.layers.values()
        has_halo = any(isinstance(each, ChunkLayer) and each.reads_neighbours for each in layers)
        counts = np.array(self.counts)
        size = np.minimum(counts, _MIN_REGION_WITH_HALO if has_halo else 1)
        while np.prod(-(-counts // size)) > MAX_TASKS:
            size[np.argmin(np.where(size < counts, size, np.inf))] += 1
        return list(map(int, size))

    def _is_self_contained(self) -> bool:
        """Tell whether a worker can make any chunk's tasks on demand, and run them by itself."""
        if not all(map(_is_on_demand, self.graph.layers.values())):
            return False
        tasks, _ = fuse(self.graph, [(each.name, *[0] * each.ndim) for each in self.inputs])
        return all(key in tasks for task in tasks.values() for key in task.dependencies)

    def _run_region(self, region: Sequence[range]) -> Parts:
        """Work through the chunks of a region, on one thread."""
        tasks, last = self._chunk_tasks(region)
        graph = HighLevelGraph.from_collections(last[0], tasks, self.inputs)
        fused, keys = fuse(graph, [last])
        parts: Parts = dask.core.get(fused, keys)[0]
        return {i: (collector, collector.compact(part)) for i, (collector, part) in parts.items()}

    def _chunk_tasks(self, region: Sequence[range]) -> tuple[dict[Any, Any], Any]:
        name, tasks = unique_name("quorum"), {}
        for index in _slab_by_slab(region):
            if wanted := self._wanted_in(box := box_of(self.edges, index)):
                by_source = defaultdict(list)
                for i in wanted:
                    by_source[self.sources[i].name].append((i, self.collectors[i]))
                chunks = (chunk_of(self.sources[own[0][0]], index) for own in by_source.values())
                key = (name, *index)
                tasks[key] = Task(key, _take, list(by_source.values()), box, *chunks)
        chain, last = _chain(list(tasks))
        return tasks | chain, last

    def _box(self, region: Sequence[range]) -> Box:
        return tuple(slice(e[r.start], e[r.stop]) for e, r in zip(self.edges, region, strict=True))

    def _wanted_in(self, box: Box) -> list[int]:
        """List the numbers of the values whose extent reaches into a box of voxels."""
        start, stop = [along.start for along in box], [along.stop for along in box]
        reaches = ((self._first < stop) & (self._last >= start)).all(axis=1)
        return list(map(int, np.flatnonzero(reaches)))


def _is_on_demand(layer: Any) -> bool:
    return isinstance(layer, ChunkLayer | Blockwise) and not isinstance(layer, CollectedLayer)


def _slab_by_slab(region: Sequence[range]) -> Iterable[Index]:
    """List a region's chunks along its longest axis, so that the slabs across it are small."""
    order = sorted(range(len(region)), key=lambda axis: -len(region[axis]))
    for chosen in itertools.product(*(region[axis] for axis in order)):
        yield tuple(chosen[order.index(axis)] for axis in range(len(region)))


def _chain(keys: Sequence[Any]) -> tuple[dict[Any, Any], Any]:
    """Make the tasks that merge the `Parts` under ``keys``, and name the last of them.

    They form a chain, which Dask follows in order. It then keeps only two slabs of chunks in memory
    for the halos. With a tree of merges it keeps most of the input.
    """
    name, n_links = unique_name("merge"), max(math.ceil(len(keys) / _MERGED_AT_ONCE), 1)
    chain = {}
    for link in range(n_links):
        earlier = [(name, link - 1)] if link else []
        own = keys[len(keys) * link // n_links : len(keys) * (link + 1) // n_links]
        chain[name, link] = Task((name, link), _merge, *map(TaskRef, [*earlier, *own]))
    return chain, (name, n_links - 1)


def _take(wanted: Sequence[Sequence[tuple[int, Collector]]], box: Box, *chunks: Any) -> Parts:
    return {
        i: (collector, collector.take(chunk, box))
        for own, chunk in zip(wanted, chunks, strict=True)
        for i, collector in own
    }


def _merge(*found: Parts) -> Parts:
    collectors, parts = {}, defaultdict(list)
    for i, (collector, part) in itertools.chain(*(each.items() for each in found)):
        collectors[i] = collector
        parts[i].append(part)
    return {i: (collector, collector.merge(parts[i])) for i, collector in collectors.items()}


def value_of(parts: Parts, number: int, collector: Collector) -> Any:
    """Finish one of the values that a pass has collected."""
    return collector.finish([parts[number][1]] if number in parts else [])
