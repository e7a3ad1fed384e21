"""Turn the lazy values of one computation into one small graph."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef

from napari_quorum.core.graphs.collection import CollectedLayer, Summary, cut
from napari_quorum.core.graphs.fusion import fuse
from napari_quorum.core.graphs.layer import unique_name
from napari_quorum.core.graphs.passes import Pass, value_of
from napari_quorum.core.graphs.selection import rechunk


def plan(values: Sequence[Any]) -> tuple[Delayed, Callable[[Sequence[Any]], list[Any]]]:
    """Make one Delayed for some lazy values, and the function that gets them from its result."""
    values = [cut(value) if _has_many_chunks(value) else value for value in values]
    graph, collected = _with_passes(HighLevelGraph.merge(*(v.__dask_graph__() for v in values)))
    # A collected value is finished by the caller. So it needs no task, and many cuts cost little.
    keys = list(flatten([value.__dask_keys__() for value in values]))
    wanted = list(dict.fromkeys(collected[key][0] if key in collected else key for key in keys))
    tasks, fused_keys = fuse(graph, wanted)
    name = unique_name("results")
    tasks[name] = Task(name, _listed, *map(TaskRef, fused_keys))

    def unpack(results: Sequence[Any]) -> list[Any]:
        by_key = dict(zip(wanted, results, strict=True))

        def look_up(key: Any) -> Any:
            return list(map(look_up, key)) if isinstance(key, list) else by_key[key]

        def finish(value: Any) -> Any:
            if (key := next(flatten(value.__dask_keys__()))) in collected:
                last, pick = collected[key]
                return pick(by_key[last])
            finalize, arguments = value.__dask_postcompute__()
            return finalize(look_up(value.__dask_keys__()), *arguments)

        return list(map(finish, values))

    return Delayed(name, tasks), unpack


def _has_many_chunks(value: Any) -> bool:
    is_known = isinstance(value, da.Array) and np.isfinite(value.shape).all()
    return bool(is_known and value.npartitions > 1)


def _listed(*results: Any) -> list[Any]:
    return list(results)


def _with_passes(graph: HighLevelGraph) -> tuple[HighLevelGraph, dict[Any, tuple[Any, Any]]]:
    """Replace the layers of the collected values by the passes that collect them together.

    Also returns, by the key of such a value: the last key of its pass, and the function that gets
    the value from that key's result.
    """
    layers, needs = dict(graph.layers), dict(graph.dependencies)
    collected, pass_of = {}, {}
    for group in _grouped([each for each in layers.values() if isinstance(each, CollectedLayer)]):
        sources = {layer.source.name: layer.source for layer in group}
        sources = {key: rechunk(each, group[0].source.chunks) for key, each in sources.items()}
        one = Pass([sources[each.source.name] for each in group], [e.collector for e in group])
        tasks, last = one.tasks()
        for number, layer in enumerate(group):
            pick = partial(value_of, number=number, collector=layer.collector)
            tasks[layer.key] = Task(layer.key, pick, TaskRef(last))
            collected[layer.key], pass_of[layer.name] = (last, pick), last[0]
        layers |= {**one.graph.layers, last[0]: MaterializedLayer(tasks)}
        needs |= {**one.graph.dependencies, last[0]: {each.name for each in one.inputs}}
    layers = {name: layer for name, layer in layers.items() if name not in pass_of}
    needs = {name: {pass_of.get(other, other) for other in needs[name]} for name in layers}
    return HighLevelGraph(layers, needs), collected


def _grouped(layers: Sequence[CollectedLayer]) -> list[list[CollectedLayer]]:
    """Group the values that one pass can collect. The pass has the chunks of a group's first.

    A cut can be taken from any chunks, so it joins the pass of a summary with the same shape.
    """
    summaries = [layer for layer in layers if isinstance(layer.collector, Summary)]
    cuts = [layer for layer in layers if not isinstance(layer.collector, Summary)]
    chunks_by_shape = {layer.source.shape: layer.source.chunks for layer in summaries}
    groups = defaultdict(list)
    for layer in (*summaries, *cuts):
        source = layer.source
        chunks = source.chunks
        if not isinstance(layer.collector, Summary):
            chunks = chunks_by_shape.get(source.shape, chunks)
        # An array that is made from collected values must wait for their pass.
        depth = sum(isinstance(each, CollectedLayer) for each in source.dask.layers.values())
        groups[chunks, depth].append(layer)
    return list(groups.values())
