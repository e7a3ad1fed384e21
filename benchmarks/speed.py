"""Speed and memory in Python, beside one scikit-learn KMeans on BrainWeb in the same run."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import dask
import nibabel as nib
import numpy as np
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
from scipy import ndimage

import napari_quorum as nq

COLIN = DATA / "scans" / "t1_head_colin27.nii.gz"
PROCESS = """
import re, sys, napari_quorum as nq
result = nq.segment(sys.argv[1], contrast={contrast!r})
result.metrics, result.structure_volumes
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024)
"""


def finer(path, times):
    """A scan interpolated to ``times`` as many voxels, as the 16-bit integers of a scanner."""
    image, zoom = nib.load(path), times ** (1 / 3)
    data = ndimage.zoom(image.get_fdata(dtype="f4"), zoom, order=1, grid_mode=True, mode="nearest")
    affine = image.affine @ np.diag([1 / zoom] * 3 + [1])
    return nib.Nifti1Image(np.asfortranarray((10 * data).round(), np.int16), affine)


def whole_processes(half_mm):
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
            run("A 0.5 mm head", half_mm, "T1", brain),
        ]
    print_table(("A whole process", "Seconds", "Peak MiB"), rows)


def to_structures(scan):
    result = nq.segment(scan)
    assert all([result.metrics, result.structure_volumes, result.icv_ml])
    return result


def plainly(scan):
    return nq.segment(scan, contrast=None).metrics


def linearity(folder):
    rows = []
    for words, path, run in [("Plain", BRAINWEB, plainly), ("Brain", COLIN, to_structures)]:
        nib.save(finer(path, 10), folder / "ten.nii")
        scans = [real_scans.load(each) for each in (path, folder / "ten.nii")]
        times = paired_seconds(*(partial(run, scan) for scan in scans), rounds=3)
        small, large = (1e9 * t / scan.data.size for t, scan in zip(times, scans, strict=True))
        rows.append((words, f"{small:.1f}", f"{large:.1f}", f"{large / small:.2f}"))
    print_table(("Mode", "ns a voxel at 1 mm", "With ten times the voxels", "Ratio"), rows)


def in_memory():
    brain, head, colin = map(real_scans.load, (BRAINWEB, BRAINWEB_HEAD, COLIN))
    voxels, plain = brain.data[brain.data > 0], nq.segment(brain, contrast=None)

    def label(threads):
        with dask.config.set(num_workers=threads):
            plain.fitted.label(list(plain.members), {}, "majority")

    calls = {
        "KMeans": partial(kmeans, voxels),
        "Plain clustering, with maps and metrics": partial(plainly, brain),
        "Its labelling, on one thread": partial(label, 1),
        "Its labelling, on two": partial(label, 2),
        "BrainWeb's head to tissues, structures and maps": partial(to_structures, head),
        "The same with its fractions": lambda: to_structures(head).fractions,
        "Colin27's head, a real scan": partial(to_structures, colin),
    }
    times = dict(zip(calls, paired_seconds(*calls.values()), strict=True))
    times["scikit-fuzzy"] = seconds(partial(cmeans, voxels), 1, warm=False)
    rows = [(what, f"{t:.3f}", f"{t / times['KMeans']:.2f}") for what, t in times.items()]
    print_table(("In memory", "Seconds", "Times KMeans's"), rows)


if __name__ == "__main__":
    in_memory()
    with tempfile.TemporaryDirectory() as scratch:
        nib.save(finer(COLIN, 8), fine := Path(scratch, "half.nii"))
        whole_processes(fine)
        linearity(Path(scratch))
