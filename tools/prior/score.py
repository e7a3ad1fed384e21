"""Score the network alone on real scans, on its own grid of 2 mm, to follow its training.

    python tools/prior/score.py WEIGHTS REAL

REAL is the folder of the benchmarks' real scans. Those that are set aside are not read.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import nibabel as nib
import numpy as np
import torch
from grid import SHAPE, VOXEL_MM, normalise
from label_maps import CODES
from materials import CLASS_OF, CLASSES, KINDS
from materials import Material as M
from network import Network, input_features
from scipy import ndimage
from train import load_weights

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from set_aside import is_set_aside

SCANS = {
    "T1": (
        "elderly/*_T1.nii.gz", "ms_visits/*/*T1W.nii.gz", "ms_1mm/*/T1.nii.gz", "kirby/MPRAGE*",
        "ms_thick/*_T1_to_FLAIR.nii.gz", "brainix/T1.nii.gz", "tumours/*/T1c*", "infants/*.nii.gz",
        "freesurfer/*_T1.mgz", "miccai/*_SS.nii.gz",
    ),
    "T2": ("ms_visits/*/*T2W.nii.gz", "ms_1mm/*/T2.nii.gz", "kirby/T2w*", "brainix/T2.nii.gz"),
    "FLAIR": (
        "elderly/*_FL.nii.gz", "ms_visits/*/*FLAIR.nii.gz", "ms_1mm/*/FLAIR.nii.gz", "kirby/FLAIR*",
        "ms_thick/*_FLAIR.nii.gz", "brainix/FLAIR.nii.gz", "tumours/*/Flair*", "ms_flair/*.nii.gz",
        "stroke_dwi/*flair.nii.gz",
    ),
}  # fmt: skip
LESIONS = {
    "elderly": ("_FL.", "_FL_DLWMLS."),
    "ms_1mm": ("FLAIR", "GOLD_STANDARD"),
    "ms_thick": ("FLAIR", "abWMHmask"),
    "tumours": ("Flair_subtrMeanDivStd", "OTMultiClass"),
}
"""By collection, the change of a FLAIR's name that gives its reference."""
MICCAI_CODES = {
    M.cortex: range(100, 208), M.cerebellum: (38, 39, 71, 72, 73), M.hippocampus: (47, 48),
    M.amygdala: (31, 32), M.accumbens: (23, 30), M.caudate: (36, 37), M.putamen: (57, 58),
    M.pallidum: (55, 56), M.thalamus: (59, 60), M.diencephalon: (61, 62, 75, 76), M.white: (44, 45),
    M.arbor: (40, 41), M.brainstem: (35,), M.ventricle: (51, 52), M.horn: (49, 50),
}  # fmt: skip
STRUCTURES = {
    "freesurfer": ("_T1", "_aseg", CODES | {M.white: (2, 41, 77, *range(251, 256))}),
    "miccai": ("_SS", "_glm", MICCAI_CODES),
}
GROUPS = {
    "intracranial": range(M.csf, len(CLASSES)),
    "GM": range(M.cortex, M.white),
    "WM": range(M.white, len(CLASSES)),
    "ventricles": (M.ventricle, M.horn),
    **{name: (M[name],) for name in CLASSES[M.hippocampus : M.diencephalon]},
}
SKULL_TOP_MM = 72
"""How far the top of a head lies above the centre of its brain."""


def resample(array, affine, grid, order):
    matrix = np.linalg.inv(affine) @ grid
    return ndimage.affine_transform(array, matrix, output_shape=SHAPE, order=order)


def predict(network, path):
    """The classes' probabilities, the image's kind, and the affine of the grid."""
    scan = nib.load(path)
    image, mm = np.nan_to_num(np.squeeze(scan.get_fdata(dtype="f4"))), scan.header.get_zooms()[:3]
    image = (image - min(image.flat[0], 0)).clip(0)
    sigma = np.sqrt(np.clip(VOXEL_MM**2 - np.square(mm), 0, None) / 12) / mm
    image = ndimage.gaussian_filter(image, sigma, truncate=2)
    bright = 2 * np.argwhere(image[::2, ::2, ::2] > image.mean())
    head = nib.affines.apply_affine(scan.affine, bright)
    top = np.percentile(head[:, 2], 99.5)
    centre = np.append(head[head[:, 2] > top - 90, :2].mean(axis=0), top - SKULL_TOP_MM)
    for is_last in (False, True):
        corner = centre - (np.array(SHAPE) - 1) / 2 * VOXEL_MM
        grid = nib.affines.from_matvec(VOXEL_MM * np.eye(3), corner)
        seen = torch.from_numpy(normalise(resample(image, scan.affine, grid, 1)))
        if not is_last:
            coarse = network.context(input_features(seen))[1][0].softmax(0).numpy()
            if len(cells := np.argwhere(coarse[M.cortex :].sum(axis=0) > 0.4)):
                middle = 4 * np.percentile(cells, (0.5, 99.5), axis=0).mean(axis=0) + 1.5
                centre = nib.affines.apply_affine(grid, middle)
    outputs, kind = network(seen)
    return outputs[:-1].softmax(0).numpy(), KINDS[kind.argmax()], grid


def reference(path, old, new, grid):
    labels = nib.load(path.with_name(path.name.replace(old, new)))
    return resample(np.squeeze(labels.dataobj).astype(np.int16), labels.affine, grid, 0)


def dice(one, other):
    return 2 * np.count_nonzero(one & other) / max(one.sum() + other.sum(), 1)


def visit_of(name):
    """What the scans of one person on one day share."""
    return name.parent, name.name.split("_")[0] if "_" in name.name else ""


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("weights", type=Path)
    parser.add_argument("real", type=Path)
    options = parser.parse_args()
    network = Network().eval()
    print("Steps:", load_weights(network, options.weights))
    kinds = {}
    for kind, patterns in SCANS.items():
        for path in sorted(path for pattern in patterns for path in options.real.glob(pattern)):
            if not is_set_aside(name := path.relative_to(options.real)):
                kinds.setdefault(name, kind)
    figures, t1_volumes = defaultdict(list), {}
    for name, kind in kinds.items():
        path, collection = options.real / name, name.parts[0]
        shares, found, grid = predict(network, path)
        classes = shares.argmax(axis=0)
        figures["Share with the right contrast"].append(found == kind)
        if found != kind:
            print(f"{name} is taken for {found}.")
        ml = {group: shares[list(own)].sum() * VOXEL_MM**3 / 1000 for group, own in GROUPS.items()}
        if kind == "T1":
            t1_volumes[visit_of(name)] = ml
        elif t1 := t1_volumes.get(visit_of(name)):
            for group in ("intracranial", "GM", "ventricles", "hippocampus"):
                difference = 2 * abs(ml[group] - t1[group]) / (ml[group] + t1[group])
                figures[f"T1 against another contrast: difference in {group}"].append(difference)
        if kind == "FLAIR" and collection in LESIONS:
            lesions = reference(path, *LESIONS[collection], grid) > 0
            figures[f"{collection}: lesion Dice"].append(dice(classes == M.lesion, lesions))
        if collection in ("infants", "kirby", "miccai"):
            lesion_ml = np.count_nonzero(classes == M.lesion) * VOXEL_MM**3 / 1000
            figures[f"{collection}: lesion mL"].append(lesion_ml)
        if collection in STRUCTURES:
            old, new, codes = STRUCTURES[collection]
            table = np.zeros(2**15, np.uint8)
            for material, own in codes.items():
                table[list(own)] = CLASS_OF[material]
            truth = table[reference(path, old, new, grid)]
            for group, own in list(GROUPS.items())[1:]:
                overlap = dice(np.isin(classes, own), np.isin(truth, own))
                figures[f"{collection}: Dice of {group}"].append(overlap)
    for title, values in sorted(figures.items()):
        print(f"{title}: {np.mean(values):.3f} (n = {len(values)})")


if __name__ == "__main__":
    main()
