"""Whether spoiled copies of real heads are flagged, and clean heads are not.

``python benchmarks/quality.py SCAN...`` takes T1 scans of one protocol. Each gets every spoiling
of `spoiling.SPOILS`. A copy is missed if it has no flag, yet its GM or WM is off by over 3%.
"""

import os
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from common import print_table
from spoiling import SPOILS

import napari_quorum as nq
from napari_quorum.cohort.jobs import plan_jobs
from napari_quorum.cohort.rows import rank_rows, read_result
from napari_quorum.cohort.run import run_job


def row_of(scan, folder, mask=()):
    """The scan's row of a study's table, as the command line makes it."""
    [job] = plan_jobs([scan], mask=mask, lean=True)
    outcome = run_job(job, folder / "run", nq.Settings(), overwrite=True)
    return {"error": outcome.error} if outcome.error else read_result(folder / "run")


def rows_of(path, folder):
    """The rows of a clean scan and of its copies."""
    head = nib.as_closest_canonical(nib.load(path))
    image, spacing = head.get_fdata(dtype=np.float32).squeeze().T, head.header.get_zooms()[2::-1]

    def write(name, voxels):
        nib.save(nib.Nifti1Image(voxels.astype(np.float32).T, head.affine), folder / name)
        return folder / name

    rows = {"clean": row_of(write("scan.nii", image), folder)}
    labels = nq.load(folder / "run" / "labels.nii.gz").data.T
    for name, spoil in SPOILS.items():
        voxels, mask = spoil(image, labels, spacing)
        masks = [] if mask is None else [write("mask.nii", mask)]
        rows[name] = row_of(write("scan.nii", voxels), folder, masks)
    return rows


def error(row, clean):
    return max(abs(row.get(f"{t} mL", 0) / clean[f"{t} mL"] - 1) for t in ("GM", "WM"))


def report(heads, folder):
    """Each head has a study of its own: every clean head, with that head's spoiled copies."""
    clean = {str(i): rows["clean"] for i, rows in enumerate(heads)}
    found = {name: [] for name in heads[0]}
    for i, rows in enumerate(heads):
        study = clean | {name: rows[name] for name in SPOILS}
        flags = {row["scan"]: row["flags"] for row in rank_rows(folder, study)}
        for name, row in rows.items():
            in_study = flags[str(i) if name == "clean" else name]
            found[name].append((error(row, rows["clean"]), row.get("flags", True), in_study))
    table = []
    for name, cases in found.items():
        errors, alone, in_study = zip(*cases, strict=True)
        missed = sum(off > 0.03 and not flags for off, _, flags in cases)
        counts = sum(map(bool, alone)), sum(map(bool, in_study)), missed
        table.append((name, f"{np.median(errors):.1%}", *counts))
    header = "Median error of GM or WM", "Flagged alone", "Flagged in its study", "Missed"
    print_table((f"Of {len(heads)} heads", *header), table)


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NAPARI_QUORUM_CACHE"] = scratch
        report([rows_of(path, Path(scratch)) for path in sys.argv[1:]], Path(scratch))
