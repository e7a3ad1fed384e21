"""How time, memory and the task graph grow with the volume.

The volumes repeat the BrainWeb head, whose background is noise, so every voxel is labelled.
``python benchmarks/large.py 1024`` adds a cube of that side, for which it needs 25 GB of disk.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask
import numpy as np
import zarr
from common import BRAINWEB_HEAD, print_table, seconds
from distributed import Client, LocalCluster

import napari_quorum as nq

USUAL, TENFOLD = (181, 217, 181), (362, 434, 453)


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


def cluster_costs(small, large, folder):
    """CPU time on a local cluster at two sizes, and the line through them at 1 TB of uint16.

    The client and the scheduler share this process, so its time is the serial part.
    """

    def cpu_seconds():
        return np.array([time.process_time(), sum(client.run(time.process_time).values())])

    def costs(store):
        tasks, start = [], cpu_seconds()

        def counting(graph, keys, **options):
            tasks.append(len(graph.__dask_graph__()))
            return client.get(graph, keys, **options)

        with dask.config.set(scheduler=counting):
            result = nq.segment(store)
            result.save(folder / "clustered", overwrite=True)
        counts = result.labels.size, result.labels.npartitions, sum(tasks)
        return np.array([*counts, *(cpu_seconds() - start)])

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        _, low, high = costs(small), costs(small), costs(large)  # the first warms up
    terabyte = low + (high - low) * (5e11 - low[0]) / (high[0] - low[0])
    rows = []
    for name, row in (("256³", low), ("512³", high), ("1 TB, derived", terabyte)):
        *counts, serial, parallel = row[1:]
        seconds_taken = (serial, parallel, serial + parallel / 256)
        share = f"{serial / (serial + parallel):.1%}"
        rows.append(
            (name, *(f"{n:,.0f}" for n in counts), *(f"{s:,.1f}" for s in seconds_taken), share)
        )
    header = ("Volume", "Chunks", "Tasks", "Serial s", "Workers' s")
    print_table((*header, "Seconds on 256 cores, derived", "Serial share"), rows)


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
    cluster_costs(
        make_store(folder / "small.zarr", head, (256,) * 3), folder / "cube512.zarr", folder
    )
    growth(head, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NAPARI_QUORUM_CACHE"] = scratch
        main(Path(scratch), sorted({512, *map(int, sys.argv[1:])}))
