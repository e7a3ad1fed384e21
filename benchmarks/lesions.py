"""The class Lesion against reference masks, beside the stored outputs of other tools.

    python benchmarks/lesions.py [-v]

It reads the folders of QUORUM_REAL that `patients` names. -v prints each scan's figures.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import real_scans
from common import print_table
from real_scans import REAL, dice, load
from scipy import ndimage
from set_aside import is_set_aside

import napari_quorum as nq

PEERS = {
    "LST-LPA": "lpa_wmh",
    "LST-LGA": "lga_wmh",
    "BIANCA": "bianca_output_thr09bin",
    "WMH-SynthSeg": "synthseg_wmh_mask",
}
LEAST_FOUND_ML = 0.01
"""Smaller lesions of the reference do not count in the share that is found."""
YOUNG_MICCAI = "10"
"""How the numbers of the young people of MICCAI start."""


class Patient(NamedTuple):
    group: str
    flair: Path
    t1: Path
    truth: Path
    peers: dict[str, Path] = {}  # noqa: RUF012


def patients():
    def beside(path, ending, *others):
        return [path.with_name(path.name.removesuffix(ending) + f"{o}.nii.gz") for o in others]

    for path in sorted(REAL.glob("ms_thick/*[0-9]_FLAIR.nii.gz")):
        t1, truth, *peers = beside(path, "FLAIR.nii.gz", "T1_to_FLAIR", "WMHmask", *PEERS.values())
        yield Patient("MS, 6 to 8 mm slices", path, t1, truth, dict(zip(PEERS, peers, strict=True)))
    for path in sorted(REAL.glob("ms_1mm/*/FLAIR.nii.gz")):
        yield Patient("MS, 1 mm", path, *beside(path, "FLAIR.nii.gz", "T1", "GOLD_STANDARD"))
    for path in sorted(REAL.glob("ms_mni/*_FLAIR.nii.gz")):
        yield Patient("MS, interpolated to 1 mm", path, *beside(path, "FLAIR.nii.gz", "T1", "MASK"))
    for path in sorted(REAL.glob("elderly/*_FL.nii.gz")):
        yield Patient("Elderly", path, *beside(path, "FL.nii.gz", "T1", "FL_DLWMLS"))
    for path in sorted(REAL.glob("tumours/*/Flair*")):
        others = beside(path, path.name, "T1c_subtrMeanDivStd", "OTMultiClass")
        yield Patient("Tumours", path, *others)


def score(found, truth):
    """Dice, the volume's relative error, and the share of the true lesions that is touched."""
    reference = np.asarray(truth.data) > 0.5
    parts, count = ndimage.label(reference, np.ones((3, 3, 3)))
    is_large = (
        np.bincount(parts[reference], minlength=count + 1) * truth.grid.voxel_ml >= LEAST_FOUND_ML
    )
    is_found = np.bincount(parts[found & reference], minlength=count + 1) > 0
    ml = reference.sum() * truth.grid.voxel_ml
    return dice(found, reference), found.sum() / reference.sum() - 1, is_found[is_large].mean(), ml


def on_grid_of(truth, volume, voxels):
    return truth.grid.from_canonical(volume.grid.to_canonical(voxels))


def methods(patient, truth):
    """Each method's name, and its mask on the reference's grid."""
    flair = load(patient.flair)
    for name, scans in (("Ours, FLAIR", [flair]), ("Ours, FLAIR and T1", [flair, patient.t1])):
        yield name, on_grid_of(truth, flair, nq.segment(scans).labels == 4)
    for name, path in patient.peers.items():
        yield name, on_grid_of(truth, peer := load(path), peer.data > 0.5)


def on_t1(patient):
    """Of the voxels that FLAIR shows as lesion and T1 as dark, the shares that T1 alone gives to
    Lesion, and to cortex or caudate. Dark is nearer to GM's brightness than to WM's."""
    alone, both = nq.segment(patient.t1), nq.segment([patient.t1, patient.flair])
    is_dark = (both.labels == 4) & (alone.corrected_image() < alone.class_levels[1:].mean())
    codes = alone.structures[is_dark]
    return np.mean(codes == 99), np.isin(codes, (3, 42, 11, 50)).mean()


def main():
    scores = {}
    for patient in patients():
        truth = load(patient.truth)
        part = "held out" if is_set_aside(patient.flair.relative_to(REAL)) else "others"
        for name, found in methods(patient, truth):
            scores.setdefault((patient.group, part, name), []).append(own := score(found, truth))
            if "-v" in sys.argv:
                print(patient.flair.relative_to(REAL), name, np.round(own, 3))
    rows = []
    for (group, part, name), own in sorted(scores.items(), key=lambda item: item[0][:2]):
        overlap, error, share, ml = np.mean(own, axis=0)
        cells = f"{ml:.1f}", name, f"{overlap:.2f}", f"{error:+.0%}", f"{share:.0%}"
        rows.append([f"{group}, {len(own)} {part}", *cells])
    print_table(["Scans", "Reference, mL", "Method", "Dice", "Volume error", "Lesions found"], rows)

    old = [each for each in patients() if each.group == "Elderly"]
    old = [each for each in old if is_set_aside(each.flair.relative_to(REAL))]
    shares = (f"{share:.0%}" for share in np.mean(list(map(on_t1, old)), axis=0))
    print_table(["Dark lesions on T1", "Lesion", "Cortex or caudate"], [[len(old), *shares]])

    young = [each for each in real_scans.miccai() if each.name.startswith(YOUNG_MICCAI)]
    ml = [nq.segment(each.scan).volumes["Lesion"].ml for each in young]
    row = [f"{len(ml)} of MICCAI", f"{np.median(ml):.2f}", f"{max(ml):.2f}"]
    print_table(["Healthy young heads", "Median lesion, mL", "Largest"], [row])


if __name__ == "__main__":
    main()
