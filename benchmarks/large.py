"""How time, memory and the task graph grow with the volume.

The volumes repeat the BrainWeb head, whose background is noise, so every voxel is labelled.
``python benchmarks/large.py 1024`` adds a cube of that side, for which it needs 25 GB of disk.
"""

import itertools
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import dask
import numpy as np
import zarr
from common import BRAINWEB_HEAD, print_table, seconds
from distributed import Client, LocalCluster

import napari_quorum as nq
from napari_quorum.core import chunks as chunking
from napari_quorum.core.graphs import passes
from napari_quorum.io import listing, ome_zarr
from napari_quorum.io.read import fingerprint
from napari_quorum.store import changes

USUAL, TENFOLD = (181, 217, 181), (362, 434, 453)
CORES = 256
TERABYTE_VOXELS, TERABYTE_CHUNKS = 5e11, 50
"""1 TB of uint16 is a cube with a little less than this many chunks along each axis."""
TINY = 8
"""The side of a chunk in the rehearsal."""


def tiled(head, box):
    return head[np.ix_(*(np.arange(s.start, s.stop) % n for s, n in zip(box, USUAL, strict=True)))]


def make_store(path, head, shape, chunks=(128, 128, 128)):
    store = zarr.create_array(path, shape=shape, chunks=chunks, dtype=np.uint16)
    for start in itertools.product(*map(range, (0, 0, 0), shape, chunks)):
        box = tuple(map(slice, start, np.minimum(np.add(start, chunks), shape).tolist()))
        store[box] = tiled(head, box)
    return path


def run_command(store, out):
    """Seconds and peak MiB of the whole process."""
    line = [sys.executable, "-m", "napari_quorum", "segment", store, "-o", out, "--quiet"]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(line).pid, 0)
    if status:
        sys.exit("The command failed.")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def growth(head, folder):
    rows = []
    for kind in ("In memory", "Zarr to OME-Zarr"):
        costs = []
        for shape in (USUAL, TENFOLD):
            if kind == "In memory":
                image = np.asfortranarray(tiled(head, [slice(0, n) for n in shape]))
                taken = seconds(lambda image=image: nq.segment(image).metrics, 3)
            else:
                store = make_store(folder / f"{shape[0]}.zarr", head, shape)
                taken = seconds(
                    lambda s=store: nq.segment(s).save(folder / "run", overwrite=True), 3
                )
            costs.append(1e9 * taken / np.prod(shape))
        rows.append((kind, *(f"{cost:.0f}" for cost in costs), f"{costs[1] / costs[0]:.2f}"))
    print_table(("Input", "ns a voxel, 7 million", "ns a voxel, 71 million", "Ratio"), rows)


class Meter:
    """Counts tasks and CPU seconds. The client and the scheduler share this process."""

    def __init__(self, client):
        self.client, self.tasks = client, 0

    def __call__(self, graph, keys, **options):
        self.tasks += len(graph.__dask_graph__())
        return self.client.get(graph, keys, **options)

    def read(self):
        workers = sum(self.client.run(time.process_time).values())
        return np.array([self.tasks, time.process_time(), workers])

    def costs(self, job):
        """The job's result, and then its tasks, its serial seconds and the workers' seconds."""
        start = self.read()
        with dask.config.set(scheduler=self):
            result = job()
        return result, self.read() - start


def segment_and_save(store, out):
    result = nq.segment(store)
    result.save(out)
    return result.labels


def visit_one_chunk_of_each_region():
    whole = passes.Pass._chunk_tasks
    passes.Pass._chunk_tasks = lambda self, region: whole(
        self, region if math.prod(self.counts) <= passes.MAX_TASKS else [r[:1] for r in region]
    )


def rehearse(meter, head, folder):
    """Run the client's and the scheduler's part of 1 TB: its chunks, tasks and pyramid levels.

    The chunks are tiny, and a worker computes only the first chunk of each region, as all others
    are empty. Returns the costs, and how often a whole store was listed.
    """
    side, step = TINY * TERABYTE_CHUNKS, TINY * 5
    path = folder / "rehearsal.zarr"
    store = zarr.create_array(path, shape=(side,) * 3, chunks=(TINY,) * 3, dtype=np.uint16)
    for start in itertools.product(range(0, side, step), repeat=3):
        box = tuple(slice(at, at + TINY) for at in start)
        store[box] = tiled(head, box)
    meter.client.run(visit_one_chunk_of_each_region)
    coarsest = ome_zarr._COARSEST * side / TERABYTE_VOXELS ** (1 / 3)
    with ExitStack() as patches:
        for module in (chunking, ome_zarr):
            patches.enter_context(patch.object(module, "CHUNK_VOXELS", TINY**3))
        patches.enter_context(patch.object(ome_zarr, "_COARSEST", coarsest))
        # The few files that are written are not listed, as `listing_costs` times all of them.
        listed = patches.enter_context(patch.object(listing, "_entries", return_value=[]))
        patches.enter_context(patch.object(changes, "_MOST_HASHED", -1))
        _, costs = meter.costs(lambda: segment_and_save(path, folder / "rehearsed"))
    roots = [call.args[0] for call in listed.call_args_list]
    # The two finest levels of a map have a file for each chunk. The others add 3% to that.
    levels = sum(2 if root.suffix == ".zarr" else root.parent.name in "01" for root in roots)
    return costs, 1.03 * levels


def listing_costs(meter, folder):
    """The costs of listing and hashing one level of 1 TB, with an empty file for each chunk."""
    path = folder / "empty.zarr"
    zarr.create_group(path)
    for z, y, x in np.ndindex((TERABYTE_CHUNKS,) * 3):
        if not x:
            (row := path / "0" / "c" / str(z) / str(y)).mkdir(parents=True)
        (row / str(x)).touch()
    return meter.costs(lambda: [fingerprint(path) for _ in range(5)])[1] / 5


def cluster_costs(head, small, large, folder):
    """CPU time on a local cluster at two sizes, and at 1 TB of uint16.

    The workers' time for 1 TB is on the line through the two sizes. The serial time does not grow
    along a line, so it is measured in a rehearsal.
    """

    def row(name, chunks, tasks, serial, workers):
        total = serial + workers / CORES
        counts = f"{chunks:,}", f"{tasks:,.0f}", f"{tasks / chunks:.2f}"
        return (
            name,
            *counts,
            *(f"{s:,.1f}" for s in (serial, workers, total)),
            f"{serial / total:.1%}",
        )

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        meter = Meter(client)
        _, (low, few), (high, many) = (  # the first warms up
            meter.costs(partial(segment_and_save, store, folder / f"clustered{i}"))
            for i, store in enumerate((small, small, large))
        )
        one_listing = listing_costs(meter, folder)
        rehearsal, n_listings = rehearse(meter, head, folder)
    workers = few[2] + (many[2] - few[2]) * (TERABYTE_VOXELS - low.size) / (high.size - low.size)
    tasks, serial, _ = rehearsal + n_listings * one_listing
    rows = [row("256³", low.npartitions, *few), row("512³", high.npartitions, *many)]
    rows.append(row("1 TB, derived", TERABYTE_CHUNKS**3, tasks, serial, workers))
    header = ("Volume", "Chunks", "Tasks", "Per chunk", "S, seconds", "W, seconds")
    print_table((*header, f"Seconds on {CORES} cores, derived", "Serial share"), rows)
    print(f"S for 1 TB: {rehearsal[1]:.1f} s rehearsed, {serial - rehearsal[1]:.1f} s of listing.")
    print(
        f"The graph of the labels has {len(high.dask) / high.npartitions:g} tasks for each chunk."
    )


def main(folder, sides):
    head = nq.load(BRAINWEB_HEAD).data
    head = (head * (4000 / head.max()) + 1).astype(np.uint16)
    rows = []
    # These come first: a child's peak memory counts that of its parent.
    for side in sides:
        store = make_store(folder / f"cube{side}.zarr", head, (side,) * 3)
        taken, peak = run_command(store, folder / "out")
        rows.append((f"{side}³", f"{taken:.0f}", f"{1e9 * taken / side**3:.0f}", f"{peak:.0f}"))
    print_table(("Command line, uint16", "Seconds", "ns a voxel", "Peak MiB"), rows)
    small = make_store(folder / "small.zarr", head, (256,) * 3)
    cluster_costs(head, small, folder / "cube512.zarr", folder)
    growth(head, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NAPARI_QUORUM_CACHE"] = scratch
        main(Path(scratch), sorted({512, *map(int, sys.argv[1:])}))
