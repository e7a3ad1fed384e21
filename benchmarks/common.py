"""Data, peers and timing for the benchmarks. A speed is a ratio to a peer timed in the same run."""

import os
import statistics
import time
from pathlib import Path

import numpy as np

DATA = Path(os.environ.get("QUORUM_DATA", Path(__file__).parents[2] / "shared" / "data"))
BRAINWEB = DATA / "brainweb" / "bw_pn3_rf20_t1_brain.nii.gz"
BRAINWEB_HEAD = DATA / "brainweb" / "bw_pn3_rf20_t1.nii.gz"
BRAINWEB_TRUTH = DATA / "brainweb" / "bw_truth.nii.gz"


def seconds(function, repeats=7, warm=True):
    """The median time of a call."""
    if warm:
        function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def paired_seconds(*functions, rounds=15):
    """The median time of each, taken in turns so that the machine's drift touches all alike.

    The pause lets OpenMP's threads stop spinning after a peer's call.
    """
    times = [[] for _ in functions]
    for _ in range(rounds):
        for function, taken in zip(functions, times, strict=True):
            time.sleep(0.1)
            taken.append(seconds(function, 1))
    return [statistics.median(taken) for taken in times]


def kmeans(voxels):
    """scikit-learn's labels for the in-mask voxels."""
    from sklearn.cluster import KMeans

    return KMeans(3, random_state=0).fit_predict(np.asarray(voxels, float)[:, None])


def cmeans(voxels):
    """scikit-fuzzy's labels for the in-mask voxels."""
    import skfuzzy

    points = np.asarray(voxels, float)[None]
    return skfuzzy.cmeans(points, 3, 2, error=0.005, maxiter=1000, seed=0)[1].argmax(axis=0)


def print_table(header, rows):
    """Print a Markdown table, ready for the docs."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
