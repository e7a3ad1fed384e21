"""Speed and memory in Python, beside one scikit-learn KMeans on BrainWeb in the same run."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import dask
import real_scans
from common import (
    BRAINWEB,
    BRAINWEB_HEAD,
    DATA,
    cmeans,
    kmeans,
    paired_seconds,
    print_table,
    seconds,
)

import napari_quorum as nq

COLIN, COLIN_FINE = (DATA / f"scans/t1_head_colin27{end}.nii.gz" for end in ("", "_0.5mm"))
PROCESS = """
import resource, sys, napari_quorum as nq
result = nq.segment(sys.argv[1], contrast={contrast!r})
result.metrics, result.structure_volumes
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def whole_processes():
    """First, while this process is small: a child inherits its parent's peak."""

    def run(words, path, contrast, cache):
        line = [sys.executable, "-c", PROCESS.format(contrast=contrast), path]
        environment, peaks = os.environ | {"NUMBA_CACHE_DIR": cache}, []
        taken = seconds(
            lambda: peaks.append(subprocess.check_output(line, env=environment)), 1, warm=False
        )
        return words, f"{taken:.1f}", f"{float(peaks[0]):.0f}"

    with tempfile.TemporaryDirectory() as plain, tempfile.TemporaryDirectory() as brain:
        rows = [
            run("Plain clustering, compiling", BRAINWEB, None, plain),
            run("Plain clustering", BRAINWEB, None, plain),
            run("A 1 mm head, compiling", BRAINWEB_HEAD, "T1", brain),
            run("A 1 mm head", BRAINWEB_HEAD, "T1", brain),
            run("A 0.5 mm head", COLIN_FINE, "T1", brain),
        ]
    print_table(("A whole process", "Seconds", "Peak MiB"), rows)


def to_structures(scan):
    result = nq.segment(scan)
    assert all([result.metrics, result.structure_volumes, result.icv_ml])
    return result


def main():
    whole_processes()
    brain, head, colin, fine = map(real_scans.load, (BRAINWEB, BRAINWEB_HEAD, COLIN, COLIN_FINE))
    voxels, plain = brain.data[brain.data > 0], nq.segment(brain, contrast=None)

    def label(threads):
        with dask.config.set(num_workers=threads):
            plain.fitted.label(list(plain.members), {}, "majority")

    calls = {
        "KMeans": partial(kmeans, voxels),
        "Plain clustering, with maps and metrics": lambda: nq.segment(brain, 3).metrics,
        "Its labelling, on one thread": partial(label, 1),
        "Its labelling, on two": partial(label, 2),
        "BrainWeb's head to tissues, structures and maps": partial(to_structures, head),
        "The same with its fractions": lambda: to_structures(head).fractions,
        "Colin27's head, a real scan": partial(to_structures, colin),
    }
    times = dict(zip(calls, paired_seconds(*calls.values()), strict=True))
    times["Colin27's head at 0.5 mm"] = seconds(partial(to_structures, fine), 3)
    times["scikit-fuzzy"] = seconds(partial(cmeans, voxels), 1, warm=False)
    rows = [(what, f"{t:.3f}", f"{t / times['KMeans']:.2f}") for what, t in times.items()]
    print_table(("In memory", "Seconds", "Times KMeans's"), rows)


if __name__ == "__main__":
    main()
