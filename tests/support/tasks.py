"""Count the tasks that reach Dask's scheduler."""

from contextlib import contextmanager

import dask
import dask.threaded


@contextmanager
def counting_tasks():
    """Yield a list that gets the size of each graph that is computed."""
    counts = []

    def run(graph, keys, **options):
        counts.append(len(graph if isinstance(graph, dict) else graph.__dask_graph__()))
        return dask.threaded.get(graph, keys, **options)

    with dask.config.set(scheduler=run):
        yield counts
