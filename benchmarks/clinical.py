"""Patients and clinical protocols: the contrast, one person in two contrasts, and rescans.

    python benchmarks/clinical.py [-v]

It reads the folders of QUORUM_REAL that the patterns below name. -v prints each scan's figures.
"""

import sys
from functools import cache
from typing import NamedTuple

import numpy as np
from common import print_table
from real_scans import REAL, load
from set_aside import is_set_aside

import napari_quorum as nq
from napari_quorum.anatomy.structures import KINDS

SCANS = {
    "T1": (
        "elderly/*_T1.nii.gz", "ms_visits/*/*T1W.nii.gz", "ms_1mm/*/T1.nii.gz", "kirby/MPRAGE*",
        "ms_thick/*_T1_to_FLAIR.nii.gz", "brainix/T1.nii.gz", "tumours/*/T1c*", "infants/*.nii.gz",
        "ms_mni/*_T1.nii.gz",
    ),
    "T2": (
        "ms_visits/*/*T2W.nii.gz", "ms_1mm/*/T2.nii.gz", "kirby/T2w*", "brainix/T2.nii.gz",
        "ms_mni/*_T2.nii.gz", "stroke/T2.nii",
    ),
    "FLAIR": (
        "elderly/*_FL.nii.gz", "ms_visits/*/*FLAIR.nii.gz", "ms_1mm/*/FLAIR.nii.gz", "kirby/FLAIR*",
        "ms_thick/*[0-9]_FLAIR.nii.gz", "brainix/FLAIR.nii.gz", "tumours/*/Flair*",
        "ms_flair/*.nii.gz", "ms_mni/*_FLAIR.nii.gz", "stroke_dwi/*flair.nii.gz",
    ),
}  # fmt: skip
NOT_PAIRED = "tumours"
"""A tumour looks different in each contrast, so its scans do not measure the same tissue."""
RESCANS = {
    "MICCAI 1003 and 1023": ("miccai/1003_SS.nii.gz", "miccai/1023_SS.nii.gz"),
    "One head in three positions": ("decubitus/*.nii.gz",),
}
VOLUMES = ("Intracranial", "GM", "Ventricles", "Hippocampus")
PLAIN_DIFFERENCE = 0.3
"""What a pair counts as if one of its scans was not segmented in brain mode."""


class Found(NamedTuple):
    contrast: str | None
    ml: dict[str, float]
    is_whole: bool = True
    """Whether the field of view holds the whole brain. One of the rescans lacks a tenth."""


def structure_volumes(structures, voxel_ml):
    """The volumes in mL of the lateral ventricles and of the hippocampus, from a map of codes."""
    kinds = {"Ventricles": ("ventricle", "horn"), "Hippocampus": ("hippocampus",)}
    return {
        title: np.isin(structures, [KINDS[name].codes for name in names]).sum() * voxel_ml
        for title, names in kinds.items()
    }


@cache
def measure(path):
    result = nq.segment(load(path))
    if result.structures is None:
        return Found(None, {})
    grey, white, lesion = (result.volumes[name].ml for name in ("GM", "WM", "Lesion"))
    ml = {"Intracranial": result.icv_ml, "GM": grey, "Brain": grey + white + lesion}
    ml |= structure_volumes(result.structures, result.grid.voxel_ml)
    if "-v" in sys.argv:
        print(path.relative_to(REAL), result.contrast, *(f"{v:.1f}" for v in ml.values()))
        print(*(f"    {flag}\n" for flag in result.flags), sep="", end="")
    return Found(result.contrast, ml, result.quality["outside_fov"] < 0.05)


def files(patterns):
    return sorted(path for pattern in patterns for path in REAL.glob(pattern))


def visit_of(path):
    """What the scans of one person on one day share."""
    words = path.name.split("_")
    return path.parent, *words[: min(2 if path.parent.name == "ms_mni" else 1, len(words) - 1)]


def pairs():
    """Each T1 with each other contrast of the same visit."""
    first = {visit_of(path): path for path in files(SCANS["T1"]) if NOT_PAIRED not in path.parts}
    others = files(SCANS["T2"] + SCANS["FLAIR"])
    return [(first[visit_of(path)], path) for path in others if visit_of(path) in first]


def differences(one, other, names=VOLUMES):
    """The differences of two sets of volumes, as fractions of their means."""
    if not (one and other):
        return [PLAIN_DIFFERENCE] * len(names)
    return [2 * (other[name] - one[name]) / (other[name] + one[name]) for name in names]


def is_held_out(path):
    return is_set_aside(path.relative_to(REAL))


def main():
    rows = []
    for title, held_out in (("Held out", True), ("Others", False)):
        scans = [(p, name) for name in SCANS for p in files(SCANS[name])]
        right = [measure(p).contrast == name for p, name in scans if is_held_out(p) == held_out]
        own = [pair for pair in pairs() if is_held_out(pair[0]) == held_out]
        if not own:
            continue
        found = np.array([differences(measure(a).ml, measure(b).ml) for a, b in own]).T
        cells = [f"{abs(each).mean():.1%} ({each.mean():+.1%})" for each in found]
        rows.append([title, f"{sum(right)} of {len(right)}", len(own), *cells])
    print_table(["Scans", "Right contrast", "Pairs", *VOLUMES], rows)

    rows, names = [], ("Brain", "Hippocampus")
    for title, patterns in RESCANS.items():
        if volumes := [each.ml for each in map(measure, files(patterns)) if each.is_whole]:
            found = [differences(a, b, names) for i, a in enumerate(volumes) for b in volumes[:i]]
            rows.append(
                [
                    f"{title} ({len(volumes)})",
                    *(f"{each:.1%}" for each in np.abs(found).mean(axis=0)),
                ]
            )
    print_table(["Rescans", *names], rows)


if __name__ == "__main__":
    main()
