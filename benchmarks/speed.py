"""Speed and memory in Python, beside one scikit-learn KMeans on BrainWeb in the same run."""

import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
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
for folder in sys.argv[2:]:
    result.save(folder, overwrite=True)
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024)
"""


def finer(path, times):
    """A scan interpolated to ``times`` as many voxels, as the 16-bit integers of a scanner."""
    image, zoom = nib.load(path), times ** (1 / 3)
    data = ndimage.zoom(image.get_fdata(dtype="f4"), zoom, order=1, grid_mode=True, mode="nearest")
    affine = image.affine @ np.diag([1 / zoom] * 3 + [1])
    return nib.Nifti1Image(np.asfortranarray((10 * data).round(), np.int16), affine)


def process(path, contrast, cache, *folder):
    """The seconds and the peak MiB of a new process. With a ``folder``, it saves its result."""
    line = [sys.executable, "-c", PROCESS.format(contrast=contrast), path, *folder]
    start = time.perf_counter()
    peak = subprocess.check_output(line, env=os.environ | {"NUMBA_CACHE_DIR": cache})
    return time.perf_counter() - start, float(peak)


def whole_processes(half_mm, run):
    rows = []
    for words, path, contrast, *folder in [
        ("Plain clustering", BRAINWEB, None),
        ("A 1 mm head", COLIN, "T1"),
        ("The same, saved with its parcels", COLIN, "T1", run),
    ]:
        with tempfile.TemporaryDirectory() as cache:
            first, _ = process(path, contrast, cache, *folder)
            later, peak = np.median(
                [process(path, contrast, cache, *folder) for _ in "abc"], axis=0
            )
            rows.append((words, f"{later:.1f}", f"{first / later:.1f}", f"{peak:.0f}"))
            if folder:
                large, large_peak = process(half_mm, contrast, cache, run)
    rows.append(("The same at 0.5 mm", f"{large:.1f}", "", f"{large_peak:.0f}"))
    print_table(("A whole process", "Seconds", "The first, as a multiple", "Peak MiB"), rows)
    voxels = math.prod(nib.load(half_mm).shape) - math.prod(nib.load(COLIN).shape)
    print(f"Peak memory of a saved run: {(large_peak - peak) * 2**20 / voxels:.1f} bytes a voxel\n")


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
        "The same with its parcels and the transform": lambda: to_structures(colin).parcel_volumes,
    }
    times = dict(zip(calls, paired_seconds(*calls.values()), strict=True))
    times["scikit-fuzzy"] = seconds(partial(cmeans, voxels), 1, warm=False)
    times["Labelling on one thread, beside a process that does the same"] = beside_a_twin(
        partial(label, 1)
    )
    start = time.process_time()
    to_structures(colin)
    times["Colin27's head, in CPU time"] = time.process_time() - start
    rows = [(what, f"{t:.3f}", f"{t / times['KMeans']:.2f}") for what, t in times.items()]
    print_table(("In memory", "Seconds", "Times KMeans's"), rows)


def beside_a_twin(function):
    """Two processes share no interpreter, so this shows how far the hardware lets threads scale."""
    twin = multiprocessing.get_context("fork").Process(target=seconds, args=(function, 1000))
    twin.start()
    taken = seconds(function, 15)
    twin.kill()
    return taken


if __name__ == "__main__":
    in_memory()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NAPARI_QUORUM_CACHE"] = scratch
        nib.save(finer(COLIN, 8), fine := Path(scratch, "half.nii"))
        whole_processes(fine, Path(scratch, "run"))
        linearity(Path(scratch))
