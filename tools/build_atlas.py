"""Build the atlas from SynthSeg's whole-head label maps.

    python tools/build_atlas.py FOLDER [--leave-out 01 02] [--output FILE]

FOLDER is data/training_label_maps of https://github.com/BBillot/SynthSeg. The maps are warped to
their own mean, round by round. Each mean is averaged with its mirror image, which counts every
head twice and favours neither side.
"""

import argparse
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from napari_quorum.anatomy.atlas import (
    AXES,
    CLASSES,
    COARSE_AXES,
    FILE,
    PARTS,
    VENTRICLES_ML,
    table,
)
from napari_quorum.anatomy.structures import CSF, GM, KINDS, WM, of_tissue
from napari_quorum.core.axes import Axis, node_positions
from napari_quorum.core.blas import serial_blas
from napari_quorum.registration.demons import Schedule, demons
from napari_quorum.registration.raster import Raster

FURTHER_CODES = {
    "white": (25, 57),  # lesions
    "putamen": (30, 62),  # vessels
    "ventricle": (72, 136, 163),  # the septum's cavity and the choroid plexus
    "horn": (137, 164),
    "diencephalon": (85,),  # the optic chiasm
    "vein": (514,),
    "bone": (502, 515),  # an artery is as dark
    "marrow": (516,),
    "flesh": (507, 508, 509, 511, 512, 530),
    "eye": (506,),
    "air": (0,),
}
SPINAL_CORD = 512
UNKNOWN = len(CLASSES) - len(PARTS)

LANDMARKS = [kind.codes for name, kind in KINDS.items() if name not in ("csf", "horn")]
COARSE = Schedule(25, nodes=8, fluid=8, elastic=3.2, damping=0.02, tolerance=10)
FINE = Schedule(12, nodes=4, fluid=4, elastic=1.7, damping=0.04, tolerance=10)
ROUNDS = 3

# Pictures of the classes in which neighbours differ. The warp matches all of them at once.
CHANNELS = np.array(
    [
        [0.3, 0.65, 1] @ table(*map(of_tissue, (CSF, GM, WM))),
        [1, 0.5, 0.3] @ table([*KINDS, "vein"], ["bone", "marrow"], ["flesh", "eye"]),
        [1, -1] @ table(["thalamus", "putamen", "hippocampus"], ["ventricle", "horn", "fourth"]),
        [1, -1] @ table(["caudate", "pallidum", "amygdala", "brainstem"], ["cerebellum", "third"]),
    ],
    np.float32,
)


def read(path):
    """A map's codes at 1 mm, in axes that run to superior, anterior and right."""
    return np.asarray(nib.as_closest_canonical(nib.load(path)).dataobj).astype(np.int16).T.copy()


def to_classes(codes):
    """Indices into CLASSES. Below the lowest labelled slice, the scan had ended."""
    lookup = np.full(codes.max() + 1, UNKNOWN, np.uint8)
    for index, name in enumerate(CLASSES[:UNKNOWN]):
        known = (*(KINDS[name].codes if name in KINDS else ()), *FURTHER_CODES.get(name, ()))
        lookup[[code for code in known if code < len(lookup)]] = index
    classes = lookup[codes]
    # The maps' CSF follows the cord down the neck, but the skull ends under the cerebellum.
    neck = classes[: np.isin(codes, KINDS["cerebellum"].codes).any(axis=(1, 2)).argmax()]
    neck[neck == CLASSES.index("csf")] = CLASSES.index("bone")
    lowest = np.isin(codes, (8, 16, 47)).any(axis=(1, 2)).argmax()
    classes[lowest:][codes[lowest:] == SPINAL_CORD] = CLASSES.index("brainstem")
    classes[: codes.any(axis=(1, 2)).argmax()] = UNKNOWN
    return classes


def landmarks(codes):
    """(n, 3): the centres of the structures, left before right."""
    index = np.nonzero((codes > 0) & (codes < 61))
    found = codes[index]
    centres = np.array([np.bincount(found, along) for along in index])
    wanted = [code for pair in LANDMARKS for code in pair]
    return (centres[:, wanted] / np.bincount(found)[wanted]).T


def mean_shape(shapes):
    """The symmetric mean of sets of landmarks, in their mean pose and size."""
    starts = np.cumsum([0, *map(len, LANDMARKS)])
    mirror = np.concatenate(
        [start + np.arange(len(pair))[::-1] for start, pair in zip(starts, LANDMARKS, strict=False)]
    )
    centred = [shape - shape.mean(axis=0) for shape in shapes]
    mean = np.mean(centred, axis=0)
    turns = (np.linalg.svd(shape.T @ mean) for shape in centred)
    mean = np.mean([s @ u @ v for s, (u, _, v) in zip(centred, turns, strict=True)], axis=0)
    return (mean + mean[mirror] * (1, 1, -1)) / 2


class Subject:
    """A label map, and where each node of the atlas lies in it."""

    def __init__(self, codes):
        self.classes, self.landmarks = to_classes(codes), landmarks(codes)
        self.ventricles = np.count_nonzero(self.classes == CLASSES.index("ventricle")) / 1000
        axes = [Axis(0, 1, n) for n in codes.shape]
        values = np.pad(CHANNELS[:, :UNKNOWN], [(0, 0), (0, 1)])
        halved = [Axis(0.5, 2, n // 2) for n in codes.shape]
        self.channels = [Raster(row[self.classes], axes).on(halved, 1) for row in values]

    def align(self, shape):
        design = np.c_[shape, np.ones(len(shape))]
        self.affine = np.linalg.lstsq(design, self.landmarks)[0].T
        self.shift = Raster(np.zeros((3, *(axis.size for axis in AXES)), np.float32), AXES)

    def points(self, axes):
        return node_positions(axes, self.affine) + self.shift.on(axes).values

    def seen(self):
        points = self.points(AXES)
        return np.stack([channel.at(points)[0] for channel in self.channels])

    def register(self, mean, levels):
        total = 0
        for axes, sigma, schedule in levels:
            fixed = mean.on(axes, sigma)
            blurred = [channel.blurred(sigma).values for channel in self.channels]
            moving = Raster(np.stack(blurred), self.channels[0].axes)
            start = node_positions(axes, self.affine) + (total and total.on(axes).values)
            shift = demons(fixed, np.float32(1), moving, start, schedule).on(AXES).values
            total = Raster(shift + (total and total.values), AXES)
        self.shift = total


def symmetric(array):
    return (array + array[..., ::-1]) / 2


def weights_for(subjects, ventricles):
    """How much each subject counts towards a head whose ventricles hold this many mL."""
    apart = np.log([subject.ventricles / ventricles for subject in subjects])
    weights = np.exp(-0.5 * (apart / 0.5) ** 2)
    return (weights / weights.sum()).tolist()


def recentre(subjects, weights):
    """Move the atlas's nodes until it has the subjects' weighted mean shape."""
    nodes = node_positions(AXES)
    for _ in range(3):
        drift = sum(
            np.tensordot(np.float32(weight * np.linalg.inv(s.affine[:, :3])), s.shift.values, 1)
            for s, weight in zip(subjects, weights, strict=True)
        )
        drift = (drift + drift[..., ::-1] * np.float32([1, 1, -1]).reshape(3, 1, 1, 1)) / 2
        drift = 0.8 * Raster(drift, AXES).blurred(2).values
        for s in subjects:
            moved = np.stack([Raster(row, AXES).at(nodes - drift)[0] for row in s.shift.values])
            s.shift = Raster(moved - np.tensordot(np.float32(s.affine[:, :3]), drift, 1), AXES)


def align(subjects):
    """Warp the subjects to their mean."""
    shape = mean_shape([subject.landmarks for subject in subjects])
    for subject in subjects:
        subject.align(shape)
    for done in range(ROUNDS):
        mean = Raster(symmetric(sum(s.seen() for s in subjects) / len(subjects)), AXES)
        for subject in subjects:
            subject.register(mean, [(COARSE_AXES, 2, COARSE), (AXES, 0, FINE)][: done + 1])
        recentre(subjects, weights_for(subjects, VENTRICLES_ML[1]))
        print(f"Round {done + 1} of {ROUNDS}", flush=True)


def with_parts(shares, axes):
    """Split off the `PARTS`, which the maps do not label, by what they lie next to."""
    groups = table(["white", "pallidum", "diencephalon"], of_tissue(CSF), ["putamen"])
    beside = Raster(np.tensordot(groups[:, :UNKNOWN], shares, 1), axes).blurred(4).values
    white, fluid, putamen = beside
    y = node_positions(axes)[1]
    cuts = {
        "thalamus": white / (white + 2 * fluid + 0.03),
        "putamen": (np.average(y, weights=putamen) - y) / 30 + 0.4,
    }
    parts = [shares[CLASSES.index(name)] * cuts[name].clip(0, 1) for name in PARTS]
    shares[[CLASSES.index(name) for name in PARTS]] -= parts
    return np.concatenate([shares, parts])


def average(subjects, weights):
    """The arrays of an `Atlas`, from the labels at every mm."""
    axes = [Axis(axis.first, 1, 2 * axis.size - 1) for axis in AXES]
    size = np.prod([axis.size for axis in axes])
    counts = np.zeros((UNKNOWN + 1, size), np.float32)
    for subject, weight in zip(subjects, weights, strict=True):
        labels = ndimage.map_coordinates(
            subject.classes, subject.points(axes), order=0, mode="nearest"
        )
        counts[labels.ravel(), np.arange(size)] += weight + 0.6 / len(subjects)
    counts = counts[:UNKNOWN].reshape(-1, *(axis.size for axis in axes))
    arrays = {}
    for name, nodes, sigma in (("fine", AXES, 0.6), ("coarse", COARSE_AXES, 1.6)):
        shares = symmetric(np.stack([Raster(c, axes).on(nodes, sigma).values for c in counts]))
        shares[CLASSES.index("flesh")] += 1e-5  # where no map reaches
        shares = with_parts(shares, nodes)
        half = (255 * shares / shares.sum(axis=0))[..., nodes[2].size // 2 :]
        arrays[name] = np.moveaxis(half.round().astype(np.uint8), 0, -1).copy()
    return arrays


def atlases(subjects):
    """The file's arrays: an atlas for each size of ventricles."""
    arrays, shifts = {}, [subject.shift for subject in subjects]
    for ventricles in VENTRICLES_ML:
        for subject, shift in zip(subjects, shifts, strict=True):
            subject.shift = shift
        weights = weights_for(subjects, ventricles)
        recentre(subjects, weights)
        arrays |= {f"{name}_{ventricles}": a for name, a in average(subjects, weights).items()}
    return arrays


@serial_blas()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--leave-out", nargs="*", default=[], metavar="NN", help="maps' numbers")
    parser.add_argument("--output", type=Path, default=FILE)
    options = parser.parse_args()
    paths = sorted(options.folder.glob("training_seg_*.nii.gz"))
    kept = [path for path in paths if path.name.split(".")[0][-2:] not in options.leave_out]
    if not kept:
        parser.error(f"{options.folder} holds no training_seg_NN.nii.gz")
    subjects = [Subject(read(path)) for path in kept]
    align(subjects)
    np.savez_compressed(options.output, **atlases(subjects))
    print(f"{len(kept)} maps, {options.output.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
