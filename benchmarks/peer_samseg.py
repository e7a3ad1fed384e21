"""SAMSEG beside brain mode, on the held-out scans for which a folder holds SAMSEG's result.

    run_samseg --input QUORUM_REAL/miccai/1002_SS.nii.gz --output FOLDER/miccai/1002_SS
    python benchmarks/peer_samseg.py FOLDER

SAMSEG (Puonti et al. 2016) is `pip install samseg==0.4a0`, in an environment of its own.
"""

import sys
from pathlib import Path

import clinical
import numpy as np
import real_scans
from anatomy import SCORED, structure_dice
from common import print_table
from real_scans import REAL, dice, load, tissues_of

import napari_quorum as nq


def samseg(folder, path):
    """SAMSEG's codes for a scan, in that scan's axes, or None if it was not run."""
    file = folder / path.parent.name / path.name.removesuffix(".nii.gz") / "seg.mgz"
    if not file.exists():
        return None
    codes = load(file)
    return load(path).grid.from_canonical(codes.grid.to_canonical(codes.data.astype(np.uint16)))


def overlaps(structures, subject):
    tissues = tissues_of(structures)
    seven = np.mean([structure_dice(structures, subject.structures, name) for name in SCORED])
    return [*(dice(tissues == label, subject.tissues == label) for label in (2, 3)), seven]


def volumes(folder, path):
    codes, voxel_ml = samseg(folder, path), load(path).grid.voxel_ml
    stats = folder / path.parent.name / path.name.removesuffix(".nii.gz") / "sbtiv.stats"
    return {
        "Intracranial": float(stats.read_text().split(",")[1]) / 1000,
        "GM": np.count_nonzero(tissues_of(codes) == 2) * voxel_ml,
        **clinical.structure_volumes(codes, voxel_ml),
    }


def main(folder):
    scores, pairs = {"Ours": [], "SAMSEG": []}, {"Ours": [], "SAMSEG": []}
    for subject in real_scans.miccai():
        theirs = samseg(folder, REAL / "miccai" / f"{subject.name}_SS.nii.gz")
        if subject.set_aside and theirs is not None:
            scores["Ours"].append(overlaps(nq.segment(subject.scan).structures, subject))
            scores["SAMSEG"].append(overlaps(theirs, subject))
    for pair in clinical.pairs():
        if clinical.is_held_out(pair[0]) and all(samseg(folder, p) is not None for p in pair):
            pairs["Ours"].append(clinical.differences(*(clinical.measure(p).ml for p in pair)))
            pairs["SAMSEG"].append(clinical.differences(*(volumes(folder, p) for p in pair)))
    rows = [
        [
            name,
            *(f"{mean:.3f}" for mean in np.mean(scores[name], axis=0)),
            *(f"{mean:.1%}" for mean in np.abs(pairs[name]).mean(axis=0)),
        ]
        for name in scores
    ]
    print(f"Dice on {len(scores['Ours'])} scans, and differences in {len(pairs['Ours'])} pairs:\n")
    print_table(["Method", "GM Dice", "WM Dice", "Seven structures", *clinical.VOLUMES], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
