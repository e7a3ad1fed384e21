"""One painted patient with a large and a small lesion, in several contrasts."""

import numpy as np
from scipy import ndimage
from support.heads import LEVELS
from support.synthetic_dicom import write_series

import napari_quorum as nq

SCAN, TRUTH, _ = nq.samples.brain(2)
TISSUES = TRUTH.data
LESION_LEVELS = {"T1": 0.6, "T2": 0.75, "FLAIR": 1.7}


def ball(side, radius):
    """The ball, with a radius in voxels, that lies deepest in one hemisphere's white matter."""
    index = np.indices(TISSUES.shape)
    is_on_side = side * (index[-1] - TISSUES.shape[-1] / 2) > 0
    depth = ndimage.gaussian_filter((TISSUES == 3).astype(float), 3) * is_on_side
    centre = np.unravel_index(depth.argmax(), depth.shape)
    return radius**2 >= np.square(index.T - centre).sum(axis=-1).T


LARGE, SMALL = ball(1, 8), ball(-1, 3)


def painted(contrast, healthy=False, thickness=1, lesions=LARGE | SMALL):
    """A stripped scan, whose slices are ``thickness`` voxels apart."""
    image = np.take(LEVELS[contrast], TISSUES)
    if not healthy:
        image[lesions] = LESION_LEVELS[contrast]
    image = nq.samples.add_rician_noise(ndimage.gaussian_filter(image, 0.4), 0.02, mask=TISSUES > 0)
    data, affine = (image * (TISSUES > 0))[::thickness], SCAN.affine @ np.diag([thickness, 1, 1, 1])
    return nq.Volume(data, nq.Grid(data.shape, (2 * thickness, 2, 2), affine), contrast)


def write_exam(folder):
    """A DICOM folder with a thick FLAIR, a T2 and a T1."""
    for number, (contrast, thickness) in enumerate({"FLAIR": 2, "T2": 2, "T1": 1}.items(), 1):
        scan = painted(contrast, thickness=thickness)
        voxels, affine = (1000 * scan.data.T).astype(np.uint16), scan.affine[:, [2, 1, 0, 3]]
        write_series(
            folder / str(number), voxels, affine, number, SeriesDescription=contrast.lower()
        )
    return folder
