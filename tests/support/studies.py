"""What the tests of studies share."""

import shutil
from contextlib import contextmanager
from unittest.mock import patch

import nibabel as nib
import numpy as np
from PIL import Image
from support.released import RELEASED

QUICK = ("--members", "fcm", "--no-bias-correction")
SHAPE = (8, 9, 7)


def tiny_scan(path, seed):
    """Writes three noisy slabs in a margin of zeros. Each seed gives another subject."""
    image = np.zeros(SHAPE, np.uint8)
    noise = np.random.default_rng(seed).integers(0, 90, (6, 7, 5))
    image[1:-1, 1:-1, 1:-1] = np.repeat([40, 100, 160], 2)[:, None, None] + noise
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(image, np.diag([2.0, 2, 2, 1])), path)
    return path


def as_corrections(classes):
    """A map of corrections, from the class of some voxels of one line."""
    corrections = np.zeros(SHAPE, np.uint8)
    for position, label in classes.items():
        corrections[1 + position, 4, 3] = label
    return corrections


def study_of_version_2(folder):
    """Copies two studies that version 0.2.0 wrote, and their scans.

    "plain" is of ann/t1.nii.gz, and "bids" of the data set "raw". Each has one scan with a
    correction, a pass and a comment. Their pictures were made smaller afterwards.
    """
    return shutil.copytree(RELEASED / "study_v2", folder)


@contextmanager
def quick_pictures():
    """Draws only a slice of the labels, as the real QC image would take much of a test's time.

    The sheet of slices is real, but small.
    """

    def save_qc_image(result, planes, path):
        Image.fromarray(np.asarray(result.labels).reshape(len(result.labels), -1)).save(path)

    with (
        patch("napari_quorum.store.pictures.save_qc_image", save_qc_image),
        patch.multiple("napari_quorum.charts.slice_sheet", _TILE_PIXELS=14, _MIN_SLICES=1),
    ):
        yield
