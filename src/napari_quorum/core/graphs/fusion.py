"""Fuse all steps that belong to one chunk into one task.

Dask's own optimisation fuses only chains. Here a chunk fans out into many maps, which then meet
again in the task that writes them.
"""

import uuid
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

import dask.core
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

Graph = Mapping[Any, Any]


def fuse(graph: Graph, wanted: Sequence[Any]) -> tuple[dict[Any, Any], list[Any]]:
    """Fuse the tasks that the ``wanted`` keys need. Returns the new graph and their new keys.

    A task joins a group if only that group uses it. It stays apart if a task uses it together with
    other tasks of its layer, as a halo or a merge does, because those should run in parallel.
    """
    if isinstance(graph, HighLevelGraph):
        # Once Dask has found all keys, it keeps the other layers whole. It never finds this key.
        graph = graph.cull([*wanted, "no such key"]).to_dict()
    # A future stands for data that is on a cluster already, so it keeps its key.
    futures = {key: task for key, task in graph.items() if isinstance(task, TaskRef)}
    inputs, pending = {}, list(wanted)
    while pending:
        if (key := pending.pop()) in graph and key not in inputs and key not in futures:
            inputs[key] = _inputs_of(graph, key)
            pending += inputs[key]
    groups = _find_groups(inputs, set(wanted))
    # A scheduler assumes that a key always means the same task, but the groups differ by graph.
    token = uuid.uuid4().hex
    renamed = {root: (f"{_layer(root)}-{token}", i) for i, root in enumerate(groups)}
    fused: dict[Any, Any] = dict(futures)
    for root, members in groups.items():
        outside = list(set().union(*(inputs[key] for key in members)).difference(members))
        references = (TaskRef(renamed.get(key, key)) for key in outside)
        group = _Group({key: graph[key] for key in members}, root, outside)
        fused[renamed[root]] = Task(renamed[root], group, *references)
    return fused, [renamed.get(key, key) for key in wanted]


def _inputs_of(graph: Graph, key: Any) -> set[Any]:
    """A `Task` may also use a future that is not in the graph, which Dask's function leaves out."""
    if isinstance(task := graph[key], Task):
        return set(task.dependencies)
    return set(dask.core.get_dependencies(graph, key))


def _find_groups(inputs: Mapping[Any, set[Any]], wanted: set[Any]) -> dict[Any, list[Any]]:
    """List the members of each group, under the key of the member that gives its result."""
    apart = set(wanted)
    users: dict[Any, set[Any]] = defaultdict(set)
    groups = defaultdict(list)
    for key in reversed(list(TopologicalSorter(inputs).static_order())):
        if key not in inputs:
            continue
        root = next(iter(users[key])) if key not in apart and len(users[key]) == 1 else key
        groups[root].append(key)
        # The task's own layer counts too, so that the links of a chain stay apart.
        by_layer = Counter(map(_layer, [key, *inputs[key]]))
        for used in inputs[key]:
            users[used].add(root)
            if by_layer[_layer(used)] > 1:
                apart.add(used)
    return dict(reversed(groups.items()))


def _layer(key: Any) -> Any:
    return key[0] if isinstance(key, tuple) else key


class _Group:
    """Runs some tasks one after the other, and frees each result after its last use."""

    def __init__(self, tasks: Graph, root: Any, outside: Sequence[Any]) -> None:
        self.tasks, self.root, self.outside = tasks, root, outside

    def __call__(self, *values: Any) -> Any:
        known = dict(zip(self.outside, values, strict=True))
        return dask.core.get(self.tasks, [self.root], known)[0]
