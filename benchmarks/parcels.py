"""The cortical parcels and the transform to MNI space, on real scans.

    python benchmarks/parcels.py [freesurfer] [miccai] [ixi]

See `real_scans.py` for the data. Each of FreeSurfer's heads also needs its aparc.DKTatlas+aseg.mgz.
"""

import itertools
import sys

import numpy as np
from real_scans import NUCLEI, REAL, dice, labelled, load
from set_aside import is_set_aside

import napari_quorum as nq
from napari_quorum.anatomy.parcels import CODES, LOBES, lobe_names

MUSE_LOBES = {
    "Frontal": "104 112 118 120 124 126 130 136 140 142 146 150 152 158 162 164 178 182 186 190 "
    "192 204",
    "Parietal": "106 148 168 174 176 194 198",
    "Temporal": "116 122 132 154 170 180 184 200 202 206",
    "Occipital": "108 114 128 134 144 156 160 188 196",
    "Cingulate": "100 110 138 166",
    "Insula": "102 172",
}
"""The codes of the right side in the MICCAI protocol. Those of the left side are one higher."""


def muse_codes(lobe):
    side, name = lobe.split("-")
    return [int(code) + (side == "Left") for code in MUSE_LOBES[name].split()]


def against_freesurfer():
    print("| Head | Parcels, mean Dice | Lobes | Least Jacobian | Round trip, mm | Modulated GM |")
    nuclei = {}
    for path in sorted(REAL.glob("freesurfer/*_T1.mgz")):
        result, name = nq.segment(path), path.name[:2]
        name += ", set aside" * is_set_aside(path.relative_to(REAL))
        truth = load(path.with_name(path.name.replace("T1", "aparc.DKTatlas+aseg")))
        ours, theirs = result.parcels, truth.data
        near = (ours > 0) | (theirs > 1000)
        ours, theirs = ours[near], theirs[near]
        parcels = np.mean([dice(ours == code, theirs == code) for code in CODES])
        groups = {}
        for code, lobe in lobe_names().items():
            groups.setdefault(lobe, []).append(code)
        lobes = np.mean([dice(np.isin(ours, own), np.isin(theirs, own)) for own in groups.values()])
        jacobian = result.to_mni(np.ones(result.grid.shape), modulate=True).data
        points = (
            np.argwhere(result.labels) @ result.grid.affine[:3, :3].T + result.grid.affine[:3, 3]
        )
        trip = result.transform.inverse().apply(result.transform.apply(points)) - points
        grey = result.to_mni(result.fractions[1], modulate=True).data.sum(dtype=float) / 1000
        print(
            f"| {name} | {parcels:.3f} | {lobes:.3f} | {jacobian[jacobian != 0].min():.2f} | "
            f"{np.linalg.norm(trip, axis=1).max():.4f} | "
            f"{grey / result.fraction_volumes['GM'] - 1:+.2%} by fraction, "
            f"{grey / result.volumes['GM'].ml - 1:+.2%} by label |"
        )
        nuclei[name] = result.to_mni(truth, labels=True).data
    for (a, first), (b, second) in itertools.combinations(nuclei.items(), 2):
        overlap = np.mean([dice(first == code, second == code) for code in NUCLEI])
        print(f"Nuclei of {a} and {b} in MNI space: Dice {overlap:.3f}")


def against_muse(title, *files):
    """Compare each lobe's volume, with both sides summed. Dice is the mean of the two sides."""
    groups = {}
    for _, scan, truth, set_aside in labelled(*files):
        result, rows = nq.segment(scan), []
        near = (result.parcels > 0) | (truth >= 100)
        parcels, truth = result.parcels[near], truth[near]
        for lobe, volume in result.lobe_volumes.items():
            theirs = np.isin(truth, muse_codes(lobe))
            ours = np.isin(parcels, [code for code, own in lobe_names().items() if own == lobe])
            rows.append((volume.ml, theirs.sum() * scan.grid.voxel_ml, dice(ours, theirs)))
        for group in ("all", "set aside")[: 1 + set_aside]:
            groups.setdefault(group, []).append(np.reshape(rows, (2, -1, 3)).mean(axis=0))
    for group, found in groups.items():
        print(f"\n{title}, {group} ({len(found)})\n| Lobe | r | Bias | Dice |")
        for lobe, (ours, theirs, overlap) in zip(LOBES, np.moveaxis(found, 0, -1), strict=True):
            r, bias = np.corrcoef(ours, theirs)[0, 1], ours.sum() / theirs.sum() - 1
            print(f"| {lobe} | {r:.2f} | {bias:+.0%} | {overlap.mean():.2f} |")


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["freesurfer", "miccai", "ixi"]
    if "freesurfer" in wanted:
        against_freesurfer()
    if "miccai" in wanted:
        against_muse("MICCAI", "miccai/*", "_SS.nii.gz", "_glm.nii.gz")
    if "ixi" in wanted:
        against_muse("IXI", "ixi/*", "_T1.nii.gz", "_T1_DLMUSE.nii.gz")
