"""Write the transform to MNI space as a displacement field that ANTs and ITK apply."""

from pathlib import Path

import nibabel as nib
import numpy as np

from napari_quorum.io.medical import RepeatableGzip
from napari_quorum.mni.template import GRID
from napari_quorum.registration.transform import Transform

_STEP = 4
"""In mm. The transform is linear between these nodes, so the file holds it exactly."""
_TO_LPS = (-1, -1, 1)


def write_ants_field(path: Path, transform: Transform) -> None:
    """Write a ``.nii.gz`` file with which ``antsApplyTransforms`` moves the scan to MNI space.

    As ITK expects, it holds for each point in MNI space the offset to its point in the scan, in mm
    to the left, posterior and superior. The affine part is included.
    """
    assert GRID.affine is not None
    affine = GRID.affine * [_STEP, _STEP, _STEP, 1]
    nodes = np.moveaxis(np.indices([n // _STEP + 1 for n in GRID.shape]), 0, -1)
    points = nib.affines.apply_affine(affine, nodes)
    offsets = (transform.inverse().apply(points) - points) * _TO_LPS
    image = nib.Nifti1Image(offsets[:, :, :, None].astype(np.float32), None)
    image.set_sform(affine, "scanner")
    image.set_qform(affine, "scanner")
    image.header.set_intent("vector")
    image.header.set_xyzt_units("mm")
    with path.open("wb") as file, RepeatableGzip(file) as stream:
        image.to_stream(stream)
