"""Compute Dask arrays, and choose their chunks. The package `graphs` builds their tasks."""

import os
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from napari_quorum.core.arrays import Array, Lazy, is_lazy

CHUNK_VOXELS = 2**22
"""The size of a Dask chunk. Its work outweighs the scheduler's, and its outputs take 80 MB."""

_SLAB = 64
"""The most slices in a chunk of an image that is stored slice by slice."""


def thread_pool() -> ThreadPoolExecutor:
    """Make a pool with as many threads as Dask would use. Use it in a ``with`` statement."""
    import dask.system

    return ThreadPoolExecutor(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)


def _compute_in_new_threads(graph: Any, keys: Any, **options: Any) -> Any:
    """Run Dask's threaded scheduler with threads that end with the call."""
    import dask.threaded

    with thread_pool() as pool:
        options.setdefault("pool", dask.config.get("pool", pool))
        return dask.threaded.get(graph, keys, **options)


def _after_fork() -> None:
    """Keep Dask working in a forked process, as when a user converts a lazy map to NumPy.

    Dask's threaded scheduler keeps its thread pool between calls. A forked process inherits the
    pool without its threads, and would wait for them forever.
    """
    if "dask.threaded" in sys.modules:
        import dask.config

        if dask.config.get("scheduler", None) in (None, "threads", "threading"):
            # Another thread of the parent may have held Dask's own lock during the fork.
            dask.config.set(scheduler=_compute_in_new_threads, lock=threading.Lock())


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def compute(*values: Any) -> tuple[Any, ...]:
    """Compute the lazy ones among ``values`` in one graph, so that no chunk is read twice."""
    if not any(map(is_lazy, values)):
        return values
    import dask.base
    from dask.cache import Cache
    from dask.callbacks import Callback

    from napari_quorum.core.graphs.plan import plan

    # napari registers a cache while it slices a layer. That cache is not thread-safe, so skip it.
    callbacks = [
        hooks
        for hooks in Callback.active.copy()
        if not isinstance(getattr(hooks[0], "__self__", None), Cache)
    ]
    graph, unpack = plan([value for value in values if is_lazy(value)])
    with thread_pool() as pool:
        options = {"optimize_graph": False, "callbacks": callbacks}  # `plan` has optimised it
        [results] = dask.base.compute(graph, pool=dask.config.get("pool", pool), **options)
    computed = iter(unpack(results))
    return tuple(next(computed) if is_lazy(value) else value for value in values)


def tidy_chunks(arrays: Sequence[Lazy]) -> list[Array]:
    """Rechunk the lazy ones among some 3-D arrays, to suit a pass with a halo.

    A thin chunk would be mostly halo, and a small one would cost more to schedule than to compute.
    The new chunks are multiples or fractions of the old ones, rounded up to the even size that a
    pyramid needs. They stay short along an axis that is stored slice by slice.
    """
    template = next(filter(is_lazy, arrays), None)
    if template is None:
        return list(arrays)
    from napari_quorum.core.graphs.selection import rechunk

    chunks, remaining = list(template.chunksize), CHUNK_VOXELS
    for rank, axis in enumerate(sorted(range(3), key=lambda i: (template.shape[i] > 1, chunks[i]))):
        old, wanted = chunks[axis], max(round(remaining ** (1 / (3 - rank))), 1)
        wanted = min(wanted, _SLAB) if rank == 0 and old < _SLAB / 4 else wanted
        new = old * round(wanted / old) if old < wanted else -(-old // round(old / wanted))
        chunks[axis] = min(new + new % 2, template.shape[axis])
        remaining //= chunks[axis]
    return [rechunk(array, chunks) if is_lazy(array) else array for array in arrays]
