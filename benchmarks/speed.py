"""The speed and memory targets on BrainWeb 1 mm, beside the peers in the same run."""

import os
import resource
import subprocess
import sys
import tempfile

import dask
from common import BRAINWEB, cmeans, kmeans, paired_seconds, print_table, seconds

import napari_quorum as nq

FIRST_RUN = "import sys, napari_quorum as nq; nq.segment(sys.argv[1]).metrics"
MEMORY = """
import resource, sys
import dask.threaded, nibabel, numpy as np
import napari_quorum as nq, napari_quorum.api.segmentation
peak = lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)
peak()
nq.segment(np.arange(64).reshape(4, 4, 4))  # Numba imports most of itself at its first call
peak()
nq.segment(sys.argv[1]).metrics
peak()
"""


def process(script, **environment):
    line = [sys.executable, "-c", script, BRAINWEB]
    return subprocess.check_output(line, env=os.environ | environment, text=True)


def main():
    # First, while this process is small: a child inherits its parent's peak.
    with tempfile.TemporaryDirectory() as empty:
        first = seconds(lambda: process(FIRST_RUN, NUMBA_CACHE_DIR=empty), 1, warm=False)
        later = seconds(lambda: process(FIRST_RUN, NUMBA_CACHE_DIR=empty), 3, warm=False)
        imports, started, peak = map(float, process(MEMORY, NUMBA_CACHE_DIR=empty).split())
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6 < imports

    scan = nq.load(BRAINWEB)
    voxels, result = scan.data[scan.data > 0], nq.segment(scan)
    softer = [type(member)(m=1.7) for member in result.settings.members.values()]

    def label(threads):
        with dask.config.set(num_workers=threads):
            result.fitted.label(list(result.members), {}, "majority")

    ours, peer, with_m, fcm, one, two = paired_seconds(
        lambda: nq.segment(scan).metrics,
        lambda: kmeans(voxels),
        lambda: nq.segment(scan, members=softer).metrics,
        lambda: nq.segment(scan, members=["fcm"], bias_correction=False).metrics,
        lambda: label(1),
        lambda: label(2),
    )
    fuzzy = seconds(lambda: cmeans(voxels), 3, warm=False)

    def row(what, time, other, other_time, target):
        return what, f"{time:.3f}", other, f"{other_time:.3f}", f"{other_time / time:.2f}", target

    print_table(
        ("What", "Seconds", "Against", "Seconds", "Times as fast", "Target"),
        [
            row("Default ensemble, maps and metrics", ours, "KMeans", peer, "1, goal 2"),
            row("The same", ours, "scikit-fuzzy", fuzzy, 40),
            row("FCM alone, no gain correction", fcm, "scikit-fuzzy", fuzzy, 200),
            row("Labelling on two threads", two, "one thread", one, 1.7),
            row("Default ensemble with m = 1.7", with_m, "m = 2", ours, 0.33),
            row("First process, compiling", first, "scikit-fuzzy, 3 calls", 3 * fuzzy, 1),
            row("A later process", later, "scikit-fuzzy", fuzzy, ""),
        ],
    )
    print_table(
        ("Peak memory, MB", "Above the imports, with Numba's own", "Above the import statements"),
        [(f"{peak:.0f}", f"{peak - started:.0f}", f"{peak - imports:.0f}")],
    )


if __name__ == "__main__":
    main()
